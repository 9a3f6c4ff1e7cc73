"""Records on disk. A file either appears whole, or grows by whole lines."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from agent_r.core.errors import AgentRError

_TAIL_BYTES = 1024
_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


def as_json(value: object) -> Any:
    return _adapter(type(value)).dump_python(value, mode="json")


@contextmanager
def appearing(path: Path) -> Iterator[Path]:
    """A place to build a file or a folder, which becomes `path` only if all goes well."""
    partial = path.with_name(f".{path.name}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove(partial)
    try:
        yield partial
        partial.replace(path)
    finally:
        _remove(partial)


def write_record(path: Path, value: object) -> None:
    with appearing(path) as partial:
        partial.write_bytes(_adapter(type(value)).dump_json(value, indent=2) + b"\n")


def read_record[T](path: Path, record: type[T]) -> T | None:
    return _parse(path.read_bytes(), record, str(path)) if path.exists() else None


def write_lines(path: Path, values: Iterable[object]) -> None:
    with appearing(path) as partial:
        partial.write_bytes(b"".join(map(_line, values)))


def append_lines(path: Path, values: Iterable[object]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        if size := file.tell():
            file.seek(size - 1)
            if file.read(1) != b"\n":  # a writer was killed in the middle of a line
                file.truncate(path.read_bytes().rfind(b"\n") + 1)
        file.write(b"".join(map(_line, values)))


def read_lines[T](path: Path, record: type[T]) -> Iterator[T]:
    """A last line without its newline is still being written, or never will be."""
    if path.exists():
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if line.endswith(b"\n"):
                    yield _parse(line, record, f"{path}, line {number}")


def read_last_line[T](path: Path, record: type[T], prefix: bytes) -> T | None:
    """The last line, if it is whole, short and begins with `prefix`."""
    if not path.exists():
        return None
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        *whole, _ = file.read().split(b"\n")
    return _parse(whole[-1], record, str(path)) if whole and whole[-1].startswith(prefix) else None


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def damaged(place: str) -> AgentRError:
    return AgentRError(f"{place} is damaged. Remove the file to have it made again.")


def _line(value: object) -> bytes:
    return _adapter(type(value)).dump_json(value, exclude_defaults=True) + b"\n"


def _parse[T](data: bytes, record: type[T], place: str) -> T:
    try:
        return _adapter(record).validate_json(data)  # type: ignore[no-any-return]
    except ValidationError:
        raise damaged(place) from None


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
