"""The front end, as one HTML page that needs nothing else."""

import base64
import hashlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path

_STATIC = Path(__file__).with_name("static")
_SCRIPTS = (
    *(
        "vendor/uPlot.iife.min.js",
        "vendor/markdown-it.umd.min.js",
        "dom.js",
        "source.js",
        "charts.js",
        "runs.js",
        "study.js",
    ),
    *("run.js", "groups.js", "group.js", "trajectory.js", "answers.js", "judge.js", "router.js"),
)
TITLE = "· tgrpo report"


@cache
def _joined(*names: str) -> str:
    return "\n".join((_STATIC / name).read_text(encoding="utf-8") for name in names)


def content_policy(*, is_live: bool) -> str:
    """Lets one script run, by its hash, and nothing load. So even a slip in escaping stays text."""
    digest = base64.b64encode(hashlib.sha256(_joined(*_SCRIPTS).encode()).digest()).decode()
    policy = "default-src 'none'; base-uri 'none'; form-action 'none'; style-src 'unsafe-inline'; img-src data:"
    return f"{policy}; script-src 'sha256-{digest}'" + "; connect-src 'self'" * is_live


def page(packed: Mapping[str, str] | None = None) -> bytes:
    """With `packed`, which is base64 text by name, it is a report. Without, it asks the server that sent it."""
    blocks = "".join(
        f'<script type="text/plain" id="{name}">{text}</script>\n' for name, text in (packed or {}).items()
    )
    parts = {
        "policy": content_policy(is_live=packed is None),
        "title": "tgrpo" if packed is None else f"Runs {TITLE}",
        "style": _joined("vendor/uPlot.min.css", "style.css"),
        "packed": blocks,
        "script": _joined(*_SCRIPTS),
    }
    return _joined("page.html").format_map(parts).encode()
