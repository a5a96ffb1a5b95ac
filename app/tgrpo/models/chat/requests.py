"""Requests to OpenAI-compatible servers, and how they are adapted for a server that rejects a field."""

import re
from collections.abc import Mapping, Set
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from tgrpo.runtime.http import Reply

_NO_SYSTEM_ROLE = (
    r"system.{0,20}(role|message|prompt|instruction)|role.{0,60}system|developer instruction|must alternate"
)
_REJECTIONS = {  # each change that can be made, by the words of the error that calls for it
    "system role": _NO_SYSTEM_ROLE,
    "max_tokens": "max_completion_tokens",
    "enable_thinking": "enable_thinking",
    "thinking": r"\bthinking\b",
    **{name: name for name in ("temperature", "top_p", "logprobs", "reasoning")},
}
_REMEDIES = {
    "address": "has nothing at this address; adding /chat/completions",
    "system role": "rejected the system message; putting its text in the user's message",
    "max_tokens": "rejected `max_tokens`; sending `max_completion_tokens`",
    "enable_thinking": "requires `enable_thinking`; sending false",
}
_BASE_PATH = re.compile(r"|.*/(v\d\w*|openai|api|compat)")


@dataclass(frozen=True)
class ChatRequest:
    """One prompt, and what is asked of the reply."""

    system: str
    user: str
    max_tokens: int
    logprobs: bool = False
    later: tuple[tuple[str, str], ...] = ()  # the role and text of each further turn, after the user's first
    verbatim: Mapping[str, Any] | None = None  # messages and tools that are sent as they are, in place of those

    @property
    def whole(self) -> str:
        return "".join([self.system, self.user, *(text for _, text in self.later)])


@dataclass(frozen=True)
class ChatModel:
    """A model at an address. `url` is the full address, or a base such as https://host/v1."""

    url: str
    name: str
    thinking: bool = True
    extra_body: Mapping[str, Any] | None = None  # these fields win over ours, and a null removes one

    @property
    def uses_responses(self) -> bool:
        return urlsplit(self.url).path.rstrip("/").endswith("/responses")

    def address(self, changes: Set[str]) -> str:
        parts = urlsplit(self.url)
        path = parts.path.rstrip("/")
        is_base = _BASE_PATH.fullmatch(path) or (
            "address" in changes and not path.endswith(("/completions", "/responses"))
        )
        return parts._replace(path=f"{path}/chat/completions").geturl() if is_base else self.url

    def body(self, request: ChatRequest, changes: Set[str]) -> dict[str, Any]:
        optional: dict[str, Any] = {"temperature": 0}  # each is left out if the server rejects it
        body: dict[str, Any] = {"model": self.name}
        folded = f"{request.system}\n\n{request.user}".strip()
        later = [{"role": role, "content": text} for role, text in request.later]
        if self.uses_responses:
            body["input"] = [{"role": "user", "content": folded}, *later] if later else folded
            body["max_output_tokens"] = request.max_tokens
            optional["top_p"] = 0.95
            optional |= {} if self.thinking else {"reasoning": {"effort": "none"}}
        else:
            texts = {"user": folded} if "system role" in changes else {"system": request.system, "user": request.user}
            body["messages"] = [{"role": role, "content": text} for role, text in texts.items() if text] + later
            body["max_completion_tokens" if "max_tokens" in changes else "max_tokens"] = request.max_tokens
            optional |= {"logprobs": True, "top_logprobs": 5} if request.logprobs and "logprobs" not in changes else {}
            optional |= {} if self.thinking else {"thinking": {"type": "disabled"}}
        body |= request.verbatim or {}
        body |= {name: value for name, value in optional.items() if name not in changes}
        body |= {"enable_thinking": False} if "enable_thinking" in changes else {}
        return {key: value for key, value in (body | dict(self.extra_body or {})).items() if value is not None}


def describe_change(name: str) -> str:
    return _REMEDIES.get(name, f"rejected `{name}`; leaving it out")


def changes_for(reply: Reply) -> list[str]:
    """Returns the changes that an error may call for, the one that it names first at the front."""
    if reply.status in (404, 405):
        return ["address"]
    if reply.status not in (400, 403, 422, 500):
        return []
    found = {name: re.search(words, reply.complaint, re.IGNORECASE) for name, words in _REJECTIONS.items()}
    places = {name: match.start() for name, match in found.items() if match}
    return sorted(places, key=places.__getitem__)
