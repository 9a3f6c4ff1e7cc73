import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.players import TEXTCRAFT

from agent_r import AgentRError, Run
from agent_r.core.scripts import read_scripts
from agent_r.core.tasks import select_tasks
from agent_r.core.user_files import read_rows
from agent_r.envs.textcraft import TextCraft


@given(
    rows=st.lists(st.dictionaries(st.text(), st.text()), min_size=1, max_size=4),
    layout=st.sampled_from(["lines", "array", "indented"]),
    newline=st.sampled_from(["\n", "\r\n", "\n\n", "\r\n \r\n"]),
    start=st.sampled_from(["", "\ufeff", "\ufeff\n"]),
)
def test_rows_read_the_same_however_they_were_saved(tmp_path_factory, rows, layout, newline, start):
    if layout == "lines":
        text = "\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    else:
        text = json.dumps(rows, ensure_ascii=False, indent=2 if layout == "indented" else None)
    path = tmp_path_factory.getbasetemp() / "rows.json"
    path.write_bytes((start + (text + "\n").replace("\n", newline)).encode())
    assert [row for _, row in read_rows(path)] == rows


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"task": 40, "replies": ["a"]}\n\n{"task": 40', "line 3: not valid JSON"),
        (
            '[\n{"task": 40, "replies": ["a"]},\n{"replies": ["a"]}\n]',
            "line 3: task: Field required",
        ),
        ('{"task": 40}', "line 1: give the agent's turns"),
        ('{"task": 999, "replies": ["a"]}', "line 1: textcraft has no task 999"),
        ('[{"task": 40, "replies": ["a"]}', "does not close"),
        ("\n", "holds no rows"),
    ],
)
def test_a_bad_row_is_named_by_file_and_line(text, message, tmp_path):
    (path := tmp_path / "shown.json").write_text(text)
    with pytest.raises(AgentRError, match=f"shown.json.*{message}"):
        read_scripts(path, {"textcraft": TEXTCRAFT})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("ids.txt", "\ufeff40\r\n\r\n58-59 # easy\r\n"),
        ("ids.json", "[40, 58, 59]"),
        ("ids.jsonl", "40\n58\n59"),
    ],
)
def test_a_task_list_may_be_a_file(name, text, tmp_path):
    (tmp_path / name).write_bytes(text.encode())
    assert [task.id for task in select_tasks([TEXTCRAFT], f"@{tmp_path / name}")] == [40, 58, 59]


def test_a_larger_sample_of_tasks_holds_a_smaller_one():
    small, large = (set(select_tasks([TEXTCRAFT], f"train:{count}")) for count in (10, 50))
    assert (len(small), len(large)) == (10, 50)
    assert small < large


def test_oversized_input_is_refused_unread(tmp_path):
    with (huge := tmp_path / "huge.json").open("wb") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(AgentRError, match="limit of 1024 MiB"):
        next(read_rows(huge))
    with pytest.raises(AgentRError, match="limit of 1 MiB"):
        Run(tmp_path / "run", config=huge)
    with pytest.raises(AgentRError, match="no task 544"):
        select_tasks([TEXTCRAFT], "0-999999999999")


def test_an_upper_case_extension_and_a_no_break_space_read_like_the_usual(tmp_path):
    (path := tmp_path / "TASKS.JSON").write_text("[40, 58]")
    assert [task.id for task in select_tasks([TextCraft()], f"@{path}")] == [40, 58]
    assert TextCraft().read("Action: get\xa01\xa0sand").action == "get 1 sand"
