"""Jupyter notebooks: prose, code and what the code printed."""

import json
import re
from typing import Any

from tgrpo.data.conversion.converted import Converted, fenced
from tgrpo.data.conversion.markdown import convert_markdown
from tgrpo.data.conversion.web_pages import convert_html

_COLOURS = re.compile(r"\x1b\[[\d;]*[A-Za-z]")


def convert_notebook(source: str) -> Converted:
    notebook = json.loads(source)
    about = notebook.get("metadata", {})
    language = about.get("language_info", {}).get("name") or about.get("kernelspec", {}).get("language", "")
    cells = notebook["cells"] if "cells" in notebook else [c for s in notebook["worksheets"] for c in s["cells"]]
    title, blocks, pictures = about.get("title", ""), [], 0
    for cell in cells:
        text = _joined(cell.get("source", cell.get("input", "")))
        if cell["cell_type"] == "code":
            outputs = [_output(output) for output in cell.get("outputs", [])]
            blocks += [text.strip() and fenced(text, language), *filter(None, outputs)]
            pictures += outputs.count(None)
        else:
            prose = convert_markdown(f"{'#' * cell['level']} {text}" if "level" in cell else text)
            title = title or prose.title
            blocks.append(prose.text)
    losses = [f"{pictures:,} of its outputs are pictures or widgets, without text"] if pictures else []
    return Converted(title, "\n\n".join(filter(None, blocks)), losses)


def _joined(text: str | list[str]) -> str:
    return "".join(text)


def _output(output: dict[str, Any]) -> str | None:
    """Returns None for a picture or a widget."""
    forms = output.get("data", {})
    if "text/markdown" in forms:
        return convert_markdown(_joined(forms["text/markdown"])).text
    if "text/html" in forms and (text := convert_html(_joined(forms["text/html"])).text):
        return text
    if "text/latex" in forms:
        return _joined(forms["text/latex"])
    if any(kind.startswith(("image/", "application/vnd.")) for kind in forms):
        return None
    failure = f"{output['ename']}: {output.get('evalue', '')}" if "ename" in output else ""
    text = _COLOURS.sub("", failure or _joined(forms.get("text/plain", output.get("text", ""))))
    return text.strip() and fenced(re.sub(r"(?m)^.*\r(?!\n)", "", text))  # a progress bar redraws its line
