import re
import shlex
from pathlib import Path

from support.checks import read_jsonl

PROJECT = Path(__file__).parents[1]
README = PROJECT / "README.md"


def test_every_link_leads_to_a_file_and_a_heading():
    for page in [README, *PROJECT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                slugs = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
                assert anchor in slugs, (page.name, file, anchor)


def test_the_readmes_commands_for_a_server_make_rows(serve, cli, tmp_path):
    text = README.read_text().replace("http://127.0.0.1:8000/v1", serve().url)
    for command in re.findall(r"^    agent-r (.*runs/data.*)", text, re.M):
        cli(*shlex.split(command))
    assert {"prompt", "completion"} <= set(read_jsonl(tmp_path / "rows.jsonl")[0])
