"""OpenAI's Responses API."""

import itertools
import time
import uuid
from collections.abc import Iterator, MutableMapping
from typing import Any

from tgrpo.agents.endpoint.requests import Body, ModelReply, ModelRequest, Refusal, TokenLimit, model_request
from tgrpo.core.files import json_line
from tgrpo.core.values import dig
from tgrpo.data.conversations import in_chat_form

Conversations = MutableMapping[str, list[dict[str, Any]]]
"""The messages up to and with each response, by its id."""


class ResponsesBody(Body):
    """A request to /responses."""

    input: str | list[Any]
    instructions: str | None = None
    previous_response_id: str | None = None
    max_output_tokens: TokenLimit = None
    text: dict[str, Any] | None = None

    def conversation(self, earlier: Conversations) -> list[dict[str, Any]]:
        """Returns its messages in the chat API's form, without the instructions, which no later request inherits."""
        if self.previous_response_id and self.previous_response_id not in earlier:
            raise Refusal(400, "That response is not kept. Send the whole conversation.", param="previous_response_id")
        items = [{"role": "user", "content": self.input}] if isinstance(self.input, str) else self.input
        for kind in (item.get("type", "message") if isinstance(item, dict) else None for item in items):
            if kind not in ("message", "reasoning", "function_call", "function_call_output"):
                problem = f"An item of the type {kind} is not supported. Send messages and function calls."
                raise Refusal(400, problem, param="input")
        return in_chat_form([*earlier.get(self.previous_response_id or "", ()), *items])

    def request(self, conversation: list[dict[str, Any]]) -> ModelRequest:
        system = [{"role": "system", "content": self.instructions}] if self.instructions else []
        form = dig(self.text, "format")
        return model_request(
            self, system + conversation, form if isinstance(form, dict) else None, self.max_output_tokens, []
        )


def _items(reply: ModelReply, name: str) -> Iterator[dict[str, Any]]:
    said, status = reply.message, {"status": "completed"}
    if said.reasoning:
        yield {
            "type": "reasoning",
            "id": f"rs_{name}",
            "summary": [],
            "content": [{"type": "reasoning_text", "text": said.reasoning}],
        }
    if said.content or not said.tool_calls:
        text = {"type": "output_text", "text": said.content, "annotations": [], "logprobs": []}
        yield {"type": "message", "id": f"msg_{name}", "role": "assistant", "content": [text], **status}
    for call in said.tool_calls:
        named = {"call_id": call.id, "name": call.tool, "arguments": call.argument}
        yield {"type": "function_call", "id": f"fc_{call.id}", **named, **status}


def response(model: str, body: ResponsesBody, reply: ModelReply) -> dict[str, Any]:
    name = uuid.uuid4().hex
    return {
        "id": f"resp_{name}",
        "object": "response",
        "created_at": int(time.time()),
        "model": model,
        "status": "incomplete" if reply.was_cut else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if reply.was_cut else None,
        "error": None,
        "output": list(_items(reply, name)),
        "parallel_tool_calls": body.parallel_tool_calls is not False,
        "tool_choice": body.tool_choice or "auto",
        "tools": body.tools or [],
        "usage": {
            "input_tokens": reply.prompt_tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": reply.completion_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": reply.prompt_tokens + reply.completion_tokens,
        },
    }


def events(whole: dict[str, Any]) -> Iterator[bytes]:
    """Yields a whole response as a stream's events."""
    numbers = itertools.count()

    def event(name: str, /, **fields: object) -> bytes:
        data = json_line({"type": f"response.{name}", "sequence_number": next(numbers), **fields})
        return f"event: response.{name}\ndata: ".encode() + data + b"\n"

    begun: dict[str, Any] = whole | {"status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
    yield event("created", response=begun)
    yield event("in_progress", response=begun)
    for index, item in enumerate(whole["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        empty: dict[str, Any] = {"arguments": ""} if item["type"] == "function_call" else {"content": []}
        yield event("output_item.added", output_index=index, item=item | empty | {"status": "in_progress"})
        if item["type"] == "function_call":
            yield event("function_call_arguments.delta", **at, delta=item["arguments"])
            yield event("function_call_arguments.done", **at, name=item["name"], arguments=item["arguments"])
        for part in item.get("content", []):
            yield event("content_part.added", **at, content_index=0, part=part | {"text": ""})
            yield event(f"{part['type']}.delta", **at, content_index=0, delta=part["text"], logprobs=[])
            yield event(f"{part['type']}.done", **at, content_index=0, text=part["text"], logprobs=[])
            yield event("content_part.done", **at, content_index=0, part=part)
        yield event("output_item.done", output_index=index, item=item)
    yield event(whole["status"], response=whole)
