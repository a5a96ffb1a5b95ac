"""OpenAI's Chat Completions API."""

import time
import uuid
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from tgrpo.agents.endpoint.requests import Body, ModelReply, ModelRequest, Refusal, TokenLimit, model_request
from tgrpo.core.files import json_line
from tgrpo.core.values import list_from


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatBody(Body):
    """A request to /chat/completions."""

    messages: Annotated[list[Any], Field(min_length=1)]
    stream_options: _StreamOptions | None = None
    max_tokens: TokenLimit = None
    max_completion_tokens: TokenLimit = None
    stop: str | Annotated[list[str], Field(max_length=16)] | None = None
    n: Literal[1] | None = None
    response_format: dict[str, Any] | None = None
    functions: list[Any] | None = None  # these two are the older names of tools and tool_choice
    function_call: str | dict[str, Any] | None = None

    @property
    def token_limit(self) -> int | None:
        return next((limit for limit in (self.max_completion_tokens, self.max_tokens) if limit and limit > 0), None)

    def request(self) -> ModelRequest:
        if self.functions:
            raise Refusal(400, "`functions` is not supported. Give them as `tools`.", param="functions")
        return model_request(self, self.messages, self.response_format, self.token_limit, list_from(self.stop))


def head_for(model: str) -> dict[str, Any]:
    """Returns the fields that a completion and all its chunks share."""
    return {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": model}


def _message(reply: ModelReply) -> dict[str, Any]:
    said = reply.message
    content = {"content": said.content or (None if said.tool_calls else "")}
    return said.in_openai_form() | content | ({"reasoning_content": said.reasoning} if said.reasoning else {})


def _finish_reason(reply: ModelReply) -> str:
    return "length" if reply.was_cut else "tool_calls" if reply.message.tool_calls else "stop"


def _usage(reply: ModelReply) -> dict[str, int]:
    counts = {"prompt_tokens": reply.prompt_tokens, "completion_tokens": reply.completion_tokens}
    return counts | {"total_tokens": sum(counts.values())}


def completion(head: dict[str, Any], reply: ModelReply) -> dict[str, Any]:
    choice = {"index": 0, "message": _message(reply), "finish_reason": _finish_reason(reply), "logprobs": None}
    return head | {"object": "chat.completion", "choices": [choice], "usage": _usage(reply)}


def _event(head: dict[str, Any], **fields: object) -> bytes:
    return b"data: " + json_line({**head, "object": "chat.completion.chunk", **fields}) + b"\n"


def chunk(head: dict[str, Any], finish: str | None = None, **delta: object) -> bytes:
    return _event(head, choices=[{"index": 0, "delta": delta, "finish_reason": finish}])


def chunks(head: dict[str, Any], body: ChatBody, reply: ModelReply) -> Iterator[bytes]:
    """Yields a whole reply as the events that follow a stream's first chunk."""
    said = _message(reply)
    if "reasoning_content" in said:
        yield chunk(head, reasoning_content=said["reasoning_content"])
    for piece in reply.message.content.splitlines(keepends=True):
        yield chunk(head, content=piece)
    for index, call in enumerate(said.get("tool_calls", [])):
        yield chunk(head, tool_calls=[{"index": index, **call}])
    yield chunk(head, _finish_reason(reply))
    if body.stream_options and body.stream_options.include_usage:
        yield _event(head, choices=[], usage=_usage(reply))
    yield b"data: [DONE]\n\n"
