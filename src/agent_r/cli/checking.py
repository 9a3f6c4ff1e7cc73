"""The command that tests an environment."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from agent_r.cli import options as o
from agent_r.cli.text import printable
from agent_r.core.errors import AgentRError

if TYPE_CHECKING:
    from agent_r.envs.checks import Finding

commands = typer.Typer()


@commands.command("check-env")
def check_env(
    env: o.Envs = None,
    env_url: o.EnvUrls = None,
    tasks: Annotated[str, typer.Option(help="The tasks to try.")] = "train:5",
    actions: Annotated[
        list[str] | None,
        typer.Option("--action", help="An action to try in each task; may be repeated."),
    ] = None,
    assignments: o.Assignments = None,
    as_json: o.Json = False,
) -> None:
    """Test that an environment repeats itself and keeps its rewards in range."""
    given = o.given(locals())
    import asyncio

    from agent_r.core.simulator import closing
    from agent_r.core.tasks import select_tasks
    from agent_r.envs import load_environments
    from agent_r.envs.checks import ALL_CHECKS, PLAIN_ROLLOUTS, Checks
    from agent_r.settings import chosen_values, resolve

    settings = resolve({}, chosen_values(None, given))
    envs = load_environments(settings, approve=lambda setting: None)
    findings: dict[str, list[Finding]] = {}

    async def check_all() -> None:
        async with closing(envs.values()):
            chosen = select_tasks(envs.values(), settings.tasks)
            for name in dict.fromkeys(task.env for task in chosen):
                ids = [task.id for task in chosen if task.env == name]
                checks = Checks(envs[name], ids, actions or ())
                findings[name] = [await checks.run(check) for check in ALL_CHECKS]

    asyncio.run(check_all())
    failed = [f for each in findings.values() for f in each if f.result in ("failed", "error")]
    _show(findings, not failed, as_json)
    if failed:
        unrepeatable = any(f.result == "failed" and f.check in ("resets", "replay") for f in failed)
        names = ", ".join(dict.fromkeys(finding.check for finding in failed))
        raise AgentRError(f"These checks failed: {names}." + f" {PLAIN_ROLLOUTS}" * unrepeatable)


def _show(findings: dict[str, list[Finding]], passed: bool, as_json: bool) -> None:
    if as_json:
        envs = {name: list(map(asdict, each)) for name, each in findings.items()}
        print(json.dumps({"passed": passed, "envs": envs}))
        return
    for name, each in findings.items():
        print(name)
        for finding in each:
            print(printable(f"  {finding.check:<11}{finding.result:<9}{finding.detail}"))
