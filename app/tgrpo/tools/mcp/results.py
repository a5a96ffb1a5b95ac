"""An MCP tool's result, as text for the policy."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from tgrpo.core.values import dig, text_at


def text_of_result(result: Mapping[str, Any]) -> str:
    """Returns each part of a result, and then its structured data unless the parts already say the same."""
    content, data = result.get("content") or [], result.get("structuredContent")
    texts = [_text_of_part(part) for part in (content if isinstance(content, list) else [content])]
    if data is not None and not _repeats(data, texts):
        texts.append(json.dumps(data, ensure_ascii=False))
    return "\n".join(filter(None, texts))


def _text_of_part(part: Any) -> str:
    if isinstance(part, str):
        return part
    kind = text_at(part, "type") or "content"
    if kind == "resource_link":
        names = ", ".join(dict.fromkeys(filter(None, (text_at(part, "title"), text_at(part, "name")))))
        link = f"{names} ({text_at(part, 'uri')})" if names else text_at(part, "uri")
        return ": ".join(filter(None, (link, text_at(part, "description"))))
    if kind == "resource":
        text = dig(part, "resource", "text")
        if not isinstance(text, str):
            text = f"[{text_at(part, 'resource', 'mimeType') or 'file'} left out]"
        return f"{text_at(part, 'resource', 'uri')}\n{text}".strip()
    return text if isinstance(text := dig(part, "text"), str) else f"[{kind} left out]"


def _repeats(data: object, texts: Sequence[str]) -> bool:
    """Servers send their data as text too, a list with a part for each item. SDKs wrap a bare value in an object."""
    values = [_parsed(text) for text in texts]
    said = [list(texts), values, *texts, *values]
    return data in said or any(data == {wrapper: value} for wrapper in ("result", "content") for value in said)


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except (RecursionError, ValueError):
        return text
