"""From a template and its content to one HTML file that needs nothing else."""

import base64
import hashlib
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import jinja2

from tgrpo.core.ownership import check_replaceable, write_output

_HERE = Path(__file__).parent


def write_page(template: str, content: dict[str, Any], file: Path) -> Path:
    """The page's policy lets one script run, by its hash, and nothing load: even a slip in escaping stays text."""
    script, style = ((_HERE / name).read_text(encoding="utf-8") for name in ("report.js", "report.css"))
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = templates.get_template(template).render(
        content,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        style=style,
        written=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
    )
    check_replaceable(file, lambda earlier: "· tgrpo report</title>".encode() in earlier.read_bytes())
    write_output(file, page.encode())
    return file
