"""Tables whose cells stay text: in a terminal, in Markdown and in a spreadsheet."""

import csv
import os
import re
import sys
from collections.abc import Iterable, Sequence

from agent_r.cli.text import printable

_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$@#!]|:(?=//)|(?<=www)\.")
_FORMULA = ("=", "+", "-", "@")


def print_text(rows: Iterable[Sequence[str]]) -> None:
    for row in _padded([[_one_line(cell) for cell in row] for row in rows]):
        print("  ".join(row).rstrip())


def print_markdown(rows: Iterable[Sequence[str]]) -> None:
    heads, *body = _padded([[_MARKUP.sub(r"\\\g<0>", _one_line(c)) for c in row] for row in rows])
    for row in (heads, ["-" * len(head) for head in heads], *body):
        print(f"| {' | '.join(row)} |")


def print_csv(rows: Iterable[Sequence[str | float]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([_inert(c) if isinstance(c, str) else c for c in row] for row in rows)


def _inert(text: str) -> str:
    return "'" * text.lstrip().startswith(_FORMULA) + _one_line(text)


def _one_line(text: str) -> str:
    text = os.fsencode(text).decode(errors="replace")  # a path need not be UTF-8
    return printable(text).replace("\n", r"\n").replace("\t", r"\t")


def _padded(cells: list[list[str]]) -> list[list[str]]:
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [list(map(str.ljust, row, widths, strict=True)) for row in cells]
