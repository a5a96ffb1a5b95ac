"""A client for OpenAI-compatible endpoints: chat completions, or Responses."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import urlsplit

from tgrpo.log import log
from tgrpo.schema import Usage
from tgrpo.services.calls import paid_call, record
from tgrpo.services.http import Endpoint, Reply, count_at, dig, list_at, text_at
from tgrpo.text import excerpt

T = TypeVar("T")


@dataclass(frozen=True)
class ChatReply:
    text: str
    logprobs: list[Any]
    usage: Usage


class Chat:
    def __init__(self, service: str, endpoint: Endpoint, url: str, model: str, *, thinking: bool = True) -> None:
        """`url` is the full address, or a base such as https://host/v1 for chat completions."""
        self._service, self._endpoint, self._model, self._thinking = service, endpoint, model, thinking
        path = urlsplit(url).path.rstrip("/")
        self._url = f"{url.rstrip('/')}/chat/completions" if re.fullmatch(r"(.*/v\d+)?", path) else url
        self._responses = path.endswith("/responses")
        self._refused: set[str] = set()  # optional parameters that this server has turned down

    async def ask(
        self,
        system: str,
        user: str,
        parse: Callable[[ChatReply], T],
        *,
        max_tokens: int,
        logprobs: bool = False,
        may_be_cut: bool = False,
    ) -> T:
        """A reply that `parse` refuses with ValueError is billed, and asked for again."""

        async def attempt() -> T:
            reply = self._endpoint.check(await self._post(system, user, max_tokens, logprobs))
            answer, whole = (_read_response if self._responses else _read_completion)(reply.json)
            record(self._service, answer.usage)
            if not whole and not may_be_cut:
                raise self._endpoint.malformed(f"an unfinished reply (the limit is {max_tokens} tokens)", answer.text)
            try:
                return parse(answer)
            except ValueError as error:
                raise self._endpoint.malformed(excerpt(str(error)), answer.text or reply.text) from None

        return await paid_call(self._service, attempt)

    async def _post(self, system: str, user: str, max_tokens: int, logprobs: bool) -> Reply:
        """Some models and gateways refuse optional parameters by name. If doing without works, that is kept."""
        optional: dict[str, dict[str, Any]] = {"temperature": {"temperature": 0}}
        required: dict[str, Any] = {"model": self._model}
        if self._responses:
            required |= {"input": f"{system}\n\n{user}".strip(), "max_output_tokens": max_tokens}
            optional["top_p"] = {"top_p": 0.95}
            optional |= {} if self._thinking else {"reasoning": {"reasoning": {"effort": "none"}}}
        else:
            roles = (("system", system), ("user", user))
            required["messages"] = [{"role": role, "content": text} for role, text in roles if text]
            optional["max_completion_tokens"] = {"max_tokens": max_tokens}  # its refusal names the newer parameter
            optional |= {"logprobs": {"logprobs": True, "top_logprobs": 5}} if logprobs else {}
            optional |= {} if self._thinking else {"thinking": {"thinking": {"type": "disabled"}}}
        refused = set(self._refused)
        while True:
            sent = {name: fields for name, fields in optional.items() if name not in refused}
            body = required | {key: value for fields in sent.values() for key, value in fields.items()}
            if "max_completion_tokens" in refused:
                body["max_completion_tokens"] = max_tokens
            reply = await self._endpoint.send(self._url, body=body)
            if reply.status == 200 and (new := refused - self._refused):
                log.warning(f"{self._endpoint.name} objects to some parameters, so requests change", about=sorted(new))
                self._refused |= new
            named = [name for name in sent if name in reply.text[:600]]
            if reply.status not in (400, 403, 422) or not named:
                return reply
            refused.add(min(named, key=reply.text.index))  # an error may echo the whole request after its cause


def _usage(body: dict[str, Any], read: str, written: str) -> Usage:
    return Usage(calls=1, input_tokens=count_at(body, "usage", read), output_tokens=count_at(body, "usage", written))


def _read_completion(body: dict[str, Any]) -> tuple[ChatReply, bool]:
    choice = dig(body, "choices", 0)
    usage = _usage(body, "prompt_tokens", "completion_tokens")
    reply = ChatReply(text_at(choice, "message", "content"), list_at(choice, "logprobs", "content"), usage)
    return reply, dig(choice, "finish_reason") != "length"


def _read_response(body: dict[str, Any]) -> tuple[ChatReply, bool]:
    messages = [item for item in list_at(body, "output") if dig(item, "type") == "message"]
    parts = [part for message in messages for part in list_at(message, "content") if dig(part, "type") == "output_text"]
    text = "".join(text_at(part, "text") for part in parts)
    return ChatReply(text, [], _usage(body, "input_tokens", "output_tokens")), body.get("status") == "completed"
