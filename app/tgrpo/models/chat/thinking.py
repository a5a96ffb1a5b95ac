"""The field of a request by which each vendor's models are made to think less."""

import re
from collections.abc import Set
from urllib.parse import urlsplit

from tgrpo.core.values import dig
from tgrpo.models.chat.requests import ChatModel, ChatRequest

_LOW_EFFORT, _NO_EFFORT, _DISABLED = "reasoning_effort=low", "reasoning_effort=none", "thinking.type=disabled"
_NESTED_EFFORT, _IN_THE_TEMPLATE = "reasoning.effort=low", "chat_template_kwargs.enable_thinking=false"
_BY_HOST = {
    r"openrouter\.ai": _NESTED_EFFORT,
    r"deepseek\.com|\bz\.ai|bigmodel\.cn|moonshot\.|anthropic\.com": _DISABLED,
    r"aliyuncs\.com": "enable_thinking=false",
}
_BY_MODEL = {  # most of these cannot stop thinking, and "low" is the one level that they all take
    r"gemini-2\.5-flash": _NO_EFFORT,
    r"gemini|gpt-|\bo\d\b": _LOW_EFFORT,
}
_OLLAMA = ":11434"
_NEVER_THINKS = re.compile(r"gpt-[34]|gemini-(?:1|2\.0)")  # and refuses to be told to think less
_USUAL = {"OpenAI and Gemini": _LOW_EFFORT, "DeepSeek": _DISABLED, "vLLM and llama.cpp": _IN_THE_TEMPLATE}


def how_to_think_less(model: ChatModel, section: str, changes: Set[str]) -> str:
    """Returns a sentence of advice, or nothing if the model does not think or has been told not to."""
    flag, name = f"--set {section}.extra_body.", model.name.lower()
    if _NEVER_THINKS.search(name):
        return ""
    by_host = (field for host, field in _BY_HOST.items() if re.search(host, urlsplit(model.url).netloc))
    by_model = (field for family, field in _BY_MODEL.items() if re.search(family, name))
    field = next(by_host, None) or next(by_model, None) or (_NO_EFFORT if _OLLAMA in model.url else None)
    if not (field := _NESTED_EFFORT if model.uses_responses else field):
        ways = "; ".join(f"{flag}{field} for {vendors}" for vendors, field in _USUAL.items())
        return f" If the model thinks, it can be told to think less: {ways}."
    sent = dig(model.body(ChatRequest("", "", 1), changes), *field.partition("=")[0].split("."))
    is_told = sent in ("none", "minimal", "low", "disabled", False)
    return "" if is_told else f" Or have it think less, with {flag}{field}."
