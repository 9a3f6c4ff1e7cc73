"""The page: its styles and scripts inline, under a policy that lets nothing else run or load."""

import base64
import gzip
import hashlib
import html
from importlib.resources import files
from string import Template

_ASSETS = files("agent_r.report") / "assets"
_STYLES = ("theme", "layout", "figures", "turns")
# In one scope, each after those that it uses.
_SCRIPTS = (
    *("dom", "source", "route", "charts", "turns", "browser"),
    *("overview", "tree-layout", "tree-painter", "tree-canvas"),
    *("trees", "examples", "episodes", "app"),
)


def page(title: str, documents: str = "") -> bytes:
    """With no `documents` inside it, the page asks its server for them."""
    style = "\n".join((_ASSETS / f"{name}.css").read_text("utf-8") for name in _STYLES)
    script = "\n".join((_ASSETS / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)
    policy = (
        f"default-src 'none'; script-src {_source(script)}; style-src {_source(style)}; "
        f"""img-src data:; base-uri 'none'; connect-src '{"none" if documents else "self"}'"""
    )
    template = Template((_ASSETS / "page.html").read_text("utf-8"))
    parts = {"policy": policy, "style": style, "script": script, "documents": documents}
    return template.substitute(parts, title=html.escape(title)).encode()


def embedded(key: str, document: bytes) -> str:
    """Packed, so that more fits, and so that no text in it can be read as markup."""
    packed = base64.b64encode(gzip.compress(document, 6, mtime=0)).decode()
    return f'<script type="text/plain" data-key="{html.escape(key)}">{packed}</script>\n'


def _source(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
