"""What a client may ask of /v1/chat/completions, and the errors that it is answered with."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tgrpo.data.conversations import messages_from
from tgrpo.errors import InputError
from tgrpo.records import Message, Question
from tgrpo.scrubbing import scrub

MAX_REQUEST_BYTES = 2**20


class Refusal(Exception):
    """An error in OpenAI's form."""

    def __init__(self, status: int, message: str, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        kind = "server_error" if status >= 500 else "invalid_request_error"
        self.status, self.body = (
            status,
            {"error": {"message": scrub(message), "type": kind, "param": param, "code": code}},
        )


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatCompletionRequest(BaseModel):
    """The fields that are honoured. Others, such as penalties, are passed over."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    messages: Annotated[list[dict[str, Any]], Field(min_length=1)]
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    max_tokens: Annotated[int, Field(ge=1)] | None = None
    max_completion_tokens: Annotated[int, Field(ge=1)] | None = None
    seed: int | None = None
    stop: str | Annotated[list[str], Field(max_length=16)] | None = None
    n: Literal[1] | None = None
    tools: list[Any] | None = None
    response_format: dict[str, Any] | None = None


def read_request(body: bytes) -> tuple[ChatCompletionRequest, Question]:
    try:
        request = ChatCompletionRequest.model_validate_json(body)
        messages = messages_from(request.messages, "messages")
    except ValidationError as error:
        problem = error.errors()[0]
        param = str(problem["loc"][0]) if problem["loc"] else None
        raise Refusal(400, f"{param or 'The body'}: {problem['msg']}.", param=param) from None
    except InputError as error:
        raise Refusal(400, str(error), param="messages") from None
    if messages[-1].role != "user" or not messages[-1].content.strip():
        raise Refusal(400, "The last message must be the user's, and hold some text.", param="messages")
    if request.tools:
        raise Refusal(400, "This agent calls its own tools, and takes no others. Remove `tools`.", param="tools")
    if (request.response_format or {}).get("type", "text") != "text":
        raise Refusal(400, "This agent answers in text alone. Remove `response_format`.", param="response_format")
    system = "\n\n".join(message.content for message in messages if message.role == "system")
    turns = [Message(role="system", content=system)] * bool(system) + [m for m in messages if m.role != "system"]
    return request, Question(id="", query=messages[-1].content, messages=turns)
