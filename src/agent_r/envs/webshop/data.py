"""Where the data files are, and how to get them."""

import hashlib
import os
import shlex
import shutil
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import urlopen

from platformdirs import user_data_path

from agent_r.core.errors import AgentRError
from agent_r.envs.webshop.catalogue import ATTRIBUTES, PRODUCTS, read_products

VARIABLE = "AGENT_R_WEBSHOP_DATA"
SOURCE = (
    "https://raw.githubusercontent.com/WooooDyy/AgentGym/"
    "3ef9235d23e68e7c2920c5422ad957dc8ced5c6c/agentenv-webshop/webshop/data"
)
GIT_HASHES = {
    PRODUCTS: "08dfda9a1c896e0f69d50e3437dd3fe94419b7d7",
    ATTRIBUTES: "22837ad99f3173712fc9cb1cce7de6b75fe90595",
}
MAX_FILE_BYTES = 2**27
_TIMEOUT = 60


def default_folder() -> Path:
    return Path(os.environ.get(VARIABLE) or user_data_path("agent-r") / "webshop").expanduser()


def find_data(named: str | None) -> Path:
    folder = Path(named).expanduser() if named else default_folder()
    if missing := _missing(folder):
        command = "agent-r fetch webshop" + f" --to {shlex.quote(str(folder))}" * bool(named)
        raise AgentRError(
            f"WebShop's data is missing: {folder} has no {' and no '.join(missing)}. Run "
            f"`{command}`, or download the files from {SOURCE}/ and name their folder in "
            f"env_options.webshop.data or {VARIABLE}."
        )
    return folder


def fetch_data(folder: Path, mirror: str | None = None) -> list[str]:
    """Download the files that `folder` lacks, and name them. It gets sound files or none."""
    if mirror and not mirror.startswith(("http://", "https://")):
        raise AgentRError(f"--from takes an http or https address, not {mirror!r}.")
    source, missing = (mirror or SOURCE).rstrip("/"), _missing(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder, prefix=".fetching-") as name:
        scratch = Path(name)
        for file, expected in GIT_HASHES.items():
            if file not in missing:
                shutil.copyfile(folder / file, scratch / file)
                continue
            content = _download(f"{source}/{file}")
            if not mirror and _git_hash(content) != expected:
                raise AgentRError(f"{source}/{file} is not the published file. Try again later.")
            (scratch / file).write_bytes(content)
        try:
            read_products(scratch)
        except AgentRError as error:
            cause = str(error).replace(f"{scratch}{os.sep}", "")
            raise AgentRError(
                f"This is not WebShop's data, so nothing was saved. {cause} Remove any damaged "
                f"file from {folder}, or name another address in --from."
            ) from None
        for file in missing:
            (scratch / file).replace(folder / file)
    return missing


def _missing(folder: Path) -> list[str]:
    return [file for file in GIT_HASHES if not (folder / file).is_file()]


def _download(url: str) -> bytes:
    try:
        with urlopen(url, timeout=_TIMEOUT) as answer:
            content: bytes = answer.read(MAX_FILE_BYTES + 1)
    except (OSError, HTTPException, ValueError) as error:
        raise AgentRError(
            f"Cannot download {url}: {error}. Try again, or name another address in --from."
        ) from None
    if len(content) > MAX_FILE_BYTES:
        raise AgentRError(f"{url} is far too large for WebShop's data. Check the address.")
    return content


def _git_hash(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()
