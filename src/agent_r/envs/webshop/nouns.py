"""The nouns in titles, by which the reward tells what kind of thing was bought."""

import json
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from agent_r.core.errors import AgentRError
from agent_r.core.seeds import digest

_SCRIPT = Path(__file__).with_name("tagging.py")


def tagged_nouns(titles: Sequence[str], tagger: str) -> dict[str, list[str]]:
    """By title. Each catalogue is tagged once, and the result is kept in the user's cache."""
    try:
        key = digest(tagger, version(tagger), version("spacy"), titles)
    except PackageNotFoundError:
        raise AgentRError(
            f"env_options.webshop.tagger needs spaCy and its model {tagger}. "
            f"Run `pip install spacy`, then `python -m spacy download {tagger}`."
        ) from None
    path = user_cache_path("agent-r", ensure_exists=True) / f"webshop-nouns-{key}.json"
    with FileLock(path.with_suffix(".lock")):
        with suppress(FileNotFoundError, ValueError):  # not made yet, or cut short
            return dict(json.loads(path.read_text()))
        done = subprocess.run(
            [sys.executable, "-P", _SCRIPT, tagger],
            input=json.dumps(titles),
            capture_output=True,
            text=True,
        )
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
            raise AgentRError(f"The tagger {tagger} failed ({cause}). Install it again.")
        path.write_text(done.stdout)
        return dict(json.loads(done.stdout))
