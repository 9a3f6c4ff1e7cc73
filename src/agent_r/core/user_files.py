"""Reading the files that users bring."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from agent_r.core.errors import AgentRError
from agent_r.core.section import explain

MAX_DATA_BYTES = 2**30
_BETWEEN_ROWS = re.compile(r"[\s,]*")


def read_text(path: Path, max_bytes: int = MAX_DATA_BYTES) -> str:
    try:
        if path.expanduser().stat().st_size > max_bytes:
            raise AgentRError(f"{path} is over the limit of {max_bytes // 2**20} MiB.")
        return path.expanduser().read_text(encoding="utf-8-sig")
    except OSError as error:
        raise AgentRError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise AgentRError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_rows(path: Path) -> Iterator[tuple[str, Any]]:
    """The values in a JSON array or in JSON Lines, each after its place: "FILE, line N"."""
    text = read_text(path).rstrip()
    position, end = len(text) - len(text.lstrip()), len(text)
    if text.startswith("[", position):
        if not text.endswith("]"):
            raise AgentRError(f"{path} opens a JSON array that does not close at its end.")
        position, end = position + 1, end - 1
    decoder, line, counted = json.JSONDecoder(), 1, 0
    while (position := _BETWEEN_ROWS.match(text, position).end()) < end:  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, position), position
        try:
            row, position = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            raise AgentRError(f"{path}, line {line}: not valid JSON ({error}).") from None
        yield f"{path}, line {line}", row


def parse_row[Record: BaseModel](record: type[Record], place: str, row: object) -> Record:
    try:
        return record.model_validate(row)
    except ValidationError as error:
        raise AgentRError(f"{place}: {explain(error)}.") from None
