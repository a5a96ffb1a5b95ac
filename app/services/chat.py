"""A client for OpenAI-compatible chat endpoints."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import urlsplit

from app.records import Usage
from app.services.calls import paid_call, record
from app.services.http import Endpoint, Reply, count_at, dig, text_at

T = TypeVar("T")


@dataclass(frozen=True)
class ChatReply:
    text: str
    logprobs: list[Any]
    usage: Usage


class Chat:
    def __init__(self, service: str, endpoint: Endpoint, url: str, model: str) -> None:
        """`url` is the full address, or a base such as https://host/v1."""
        self._service, self._endpoint, self._model = service, endpoint, model
        is_base = re.fullmatch(r"(.*/v\d+)?/?", urlsplit(url).path)
        self._url = f"{url.rstrip('/')}/chat/completions" if is_base else url
        self._refused: set[str] = set()  # optional parameters that this server has turned down

    async def ask(
        self, system: str, user: str, parse: Callable[[ChatReply], T], *, max_tokens: int, logprobs: bool = False
    ) -> T:
        """A reply that `parse` refuses with ValueError is billed, and asked for again."""
        messages = [{"role": role, "content": text} for role, text in (("system", system), ("user", user)) if text]

        async def attempt() -> T:
            reply = self._endpoint.check(await self._post(messages, max_tokens, logprobs))
            usage = Usage(
                calls=1,
                input_tokens=count_at(reply.json, "usage", "prompt_tokens"),
                output_tokens=count_at(reply.json, "usage", "completion_tokens"),
            )
            record(self._service, usage)
            choice = dig(reply.json, "choices", 0)
            text = text_at(choice, "message", "content")
            if dig(choice, "finish_reason") == "length":
                raise self._endpoint.malformed(f"a reply cut off at {max_tokens} output tokens", text)
            tokens = dig(choice, "logprobs", "content")
            try:
                return parse(ChatReply(text, tokens if isinstance(tokens, list) else [], usage))
            except ValueError as error:
                raise self._endpoint.malformed(str(error), text or reply.text) from None

        return await paid_call(self._service, attempt)

    async def _post(self, messages: list[dict[str, str]], max_tokens: int, logprobs: bool) -> Reply:
        """Reasoning models and some gateways refuse optional parameters by name. Those are dropped for good."""
        while True:
            body: dict[str, Any] = {"model": self._model, "messages": messages}
            body["max_completion_tokens" if "max_tokens" in self._refused else "max_tokens"] = max_tokens
            if "temperature" not in self._refused:
                body["temperature"] = 0
            if logprobs and "logprobs" not in self._refused:
                body |= {"logprobs": True, "top_logprobs": 5}
            reply = await self._endpoint.send(self._url, body=body)
            signs = {"logprobs": "logprobs", "temperature": "temperature", "max_tokens": "max_completion_tokens"}
            refused = {name for name, sign in signs.items() if name in body and sign in reply.text}
            if reply.status not in (400, 403, 422) or not refused:
                return reply
            self._refused |= refused


def json_object(text: str, key: str) -> dict[str, Any]:
    """The last JSON object with `key` in a model's reply, fenced or not. Its reasoning is passed over."""
    text = text.rpartition("</think>")[2]
    decoder, found, position = json.JSONDecoder(strict=False), None, 0
    while (start := text.find("{", position)) >= 0:
        try:
            value, position = decoder.raw_decode(text, start)
        except (RecursionError, ValueError):
            position = start + 1
            continue
        found = value if key in value else found
    if found is None:
        raise ValueError(f'no JSON object with "{key}"')
    return dict(found)
