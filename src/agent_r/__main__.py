from agent_r.cli.app import main

main()
