"""What a client may ask of /v1/chat/completions, and the errors that it is answered with."""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tgrpo.core.errors import InputError
from tgrpo.core.records import Message, Question
from tgrpo.core.scrubbing import scrub
from tgrpo.core.values import dig
from tgrpo.data.conversations import messages_from, text_of

MAX_REQUEST_BYTES = 2**20
_LEAST_TEMPERATURE = 1e-5  # dividing logits by less can overflow
_TokenLimit = Annotated[int, Field(ge=-1)] | None  # clients made for local servers write "no limit" as -1 or 0


class Refusal(Exception):
    """An error in OpenAI's form."""

    def __init__(self, status: int, message: str, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        kind = "server_error" if status >= 500 else "invalid_request_error"
        self.status = status
        self.body = {"error": {"message": scrub(message), "type": kind, "param": param, "code": code}}


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatCompletionRequest(BaseModel):
    """The fields that are honoured. Others, such as penalties and the client's own `tools`, are passed over."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    messages: Annotated[list[dict[str, Any]], Field(min_length=1)]
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    max_tokens: _TokenLimit = None
    max_completion_tokens: _TokenLimit = None
    seed: int | None = None
    stop: str | Annotated[list[str], Field(max_length=16)] | None = None
    n: Literal[1] | None = None
    tool_choice: str | dict[str, Any] | None = None
    function_call: str | dict[str, Any] | None = None  # the older name of tool_choice
    response_format: dict[str, Any] | None = None

    @property
    def sampling(self) -> dict[str, float]:
        """The rollout's settings. A top_p of 0 leaves only the likeliest token, so it means greedy."""
        is_greedy = self.top_p == 0 or (self.temperature or 0) < _LEAST_TEMPERATURE
        return {"temperature": 0 if is_greedy else self.temperature or 0, "top_p": self.top_p or 1}

    @property
    def token_limit(self) -> int | None:
        return next((limit for limit in (self.max_completion_tokens, self.max_tokens) if limit and limit > 0), None)


def read_request(body: bytes) -> tuple[ChatCompletionRequest, Question]:
    try:
        request = ChatCompletionRequest.model_validate_json(body)
        messages = messages_from(list(map(_as_text, request.messages)), "messages")
    except ValidationError as error:
        problem = error.errors()[0]
        param = str(problem["loc"][0]) if problem["loc"] else None
        raise Refusal(400, f"{param or 'The body'}: {problem['msg']}.", param=param) from None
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


def _as_text(message: dict[str, Any]) -> dict[str, Any]:
    """Puts each part of a message on its own line."""
    if not isinstance(content := message.get("content"), list):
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
