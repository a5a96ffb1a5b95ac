"""What a client may ask of the served agent. The client's own `tools` are passed over."""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any

from tgrpo.agents.endpoint.chat_api import ChatBody
from tgrpo.agents.endpoint.requests import Refusal, read_body
from tgrpo.core.errors import InputError
from tgrpo.core.records import Message, Question
from tgrpo.core.values import dig
from tgrpo.data.conversations import messages_from, text_of

MAX_REQUEST_BYTES = 2**20


def read_request(body: bytes) -> tuple[ChatBody, Question]:
    request = read_body(ChatBody, body)
    try:
        messages = messages_from(list(map(_as_text, request.messages)), "messages")
    except InputError as error:
        raise Refusal(400, str(error), param="messages") from None
    turns = _turns(messages)
    query = next((turn.content for turn in reversed(turns) if turn.role == "user"), "")
    if not query.strip() or turns[-1].role == "assistant":
        raise Refusal(400, "The last message must be the user's, with some text, or a tool's result.", param="messages")
    for name, choice in (("tool_choice", request.tool_choice), ("function_call", request.function_call)):
        if (dig(choice, "allowed_tools", "mode") or choice) not in (None, "auto", "none"):
            raise Refusal(400, f"This agent calls its own tools, and never the client's. Remove `{name}`.", param=name)
    if (request.response_format or {}).get("type", "text") != "text":
        raise Refusal(400, "This agent answers in text alone. Remove `response_format`.", param="response_format")
    system = "\n\n".join(message.content for message in messages if message.role == "system")
    turns = [Message(role="system", content=system)] * bool(system) + turns
    return request, Question(id="", query=query, messages=turns)


def _as_text(message: Any) -> Any:
    """Puts each part of a message on its own line."""
    if not isinstance(content := dig(message, "content"), list):
        return message
    return message | {"content": "\n".join(text_of({"content": [part]}, "messages") for part in content)}


def _turns(messages: Sequence[Message]) -> list[Message]:
    """Returns the dialogue. The assistant's messages in a row become one, as many templates require."""
    turns: list[Message] = []
    for role, run in groupby((message for message in messages if message.role != "system"), attrgetter("role")):
        if role != "assistant":
            turns += run
        else:
            said = list(run)
            text, calls = "\n\n".join(m.content for m in said if m.content), [c for m in said for c in m.tool_calls]
            turns.append(Message(role="assistant", content=text, tool_calls=calls))
    is_placeholder = turns and turns[-1].role == "assistant" and not turns[-1].content.strip()  # for the coming reply
    return turns[:-1] if is_placeholder else turns
