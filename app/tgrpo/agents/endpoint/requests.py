"""A request to the model and its reply, whichever API they travel in."""

import json
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeVar

import orjson
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tgrpo.core.records import Message
from tgrpo.core.scrubbing import scrub
from tgrpo.core.text import excerpt, valid_text
from tgrpo.core.values import dig

_LEAST_TEMPERATURE = 1e-5  # dividing logits by less can overflow
TokenLimit = Annotated[int, Field(ge=-1)] | None  # clients made for local servers write "no limit" as -1 or 0


class Refusal(Exception):
    """An error in OpenAI's form."""

    def __init__(self, status: int, message: str, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        kind = "server_error" if status >= 500 else "invalid_request_error"
        self.status = status
        self.body = {"error": {"message": scrub(message), "type": kind, "param": param, "code": code}}


class Body(BaseModel):
    """The fields that both APIs have. A field that is not declared, such as a penalty, is passed over."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    stream: bool | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    seed: int | None = None
    tools: list[dict[str, Any]] | None = None
    tool_choice: str | dict[str, Any] | None = None
    parallel_tool_calls: bool | None = None

    @property
    def sampling(self) -> dict[str, float]:
        """The rollout's settings. A top_p of 0 leaves only the likeliest token, so it means greedy."""
        is_greedy = self.top_p == 0 or (self.temperature or 0) < _LEAST_TEMPERATURE
        return {"temperature": 0 if is_greedy else self.temperature or 0, "top_p": self.top_p or 1}


AnyBody = TypeVar("AnyBody", bound=Body)


def read_body(kind: type[AnyBody], body: bytes) -> AnyBody:
    try:
        return kind.model_validate(_json_in(body))
    except ValidationError as error:
        problem = error.errors()[0]
        param = str(problem["loc"][0]) if problem["loc"] else None
        raise Refusal(400, f"{param or 'The body'}: {problem['msg']}.", param=param) from None
    except (RecursionError, ValueError):
        raise Refusal(400, "The body is not JSON.") from None


def _json_in(body: bytes) -> Any:
    try:
        return orjson.loads(body)
    except ValueError:  # JavaScript cuts strings in the middle of an emoji, and orjson refuses the half
        return orjson.loads(valid_text(json.dumps(json.loads(body), ensure_ascii=False)))


@dataclass(frozen=True)
class ModelRequest:
    """What an agent asks of the model. Messages and tools are in the chat API's form."""

    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]] = field(default_factory=list)
    tool_choice: Literal["auto", "none", "required"] = "auto"
    required_tool: str = ""
    one_call: bool = False  # at most, in the reply
    stop: tuple[str, ...] = ()
    json_schema: dict[str, Any] | None = None  # that the reply must fit. Any object fits an empty one.
    max_tokens: int | None = None


def model_request(
    body: Body, messages: list[dict[str, Any]], form: dict[str, Any] | None, limit: int | None, stop: list[str]
) -> ModelRequest:
    """`form` is the response's format, as either API writes it."""
    tools, (choice, name) = list(map(function_tool, body.tools or [])), _choice_of(body.tool_choice)
    names = [tool["function"]["name"] for tool in tools]
    if (choice == "required" and not tools) or (name and name not in names):
        raise Refusal(400, "tool_choice asks for a tool that is not among `tools`.", param="tool_choice")
    name = name or (names[0] if choice == "required" and not names[1:] else "")
    kind = (form := form or {}).get("type", "text")
    schema = (form.get("json_schema") or form) if kind == "json_schema" else {"schema": {}}
    if kind not in ("text", "json_object", "json_schema") or not isinstance(dig(schema, "schema"), dict):
        raise Refusal(400, "The response's format must be text, json_object, or json_schema with a schema.")
    return ModelRequest(
        messages,
        tools,
        choice,
        name,
        one_call=body.parallel_tool_calls is False,
        stop=tuple(filter(None, stop)),
        json_schema=None if kind == "text" else schema["schema"],
        max_tokens=limit if limit and limit > 0 else None,
    )


def function_tool(tool: dict[str, Any]) -> dict[str, Any]:
    """Returns a tool of either API in the one form that a chat template gets, as it would from vLLM."""
    function = tool.get("function", tool)
    if tool.get("type", "function") != "function" or not isinstance(dig(function, "name"), str):
        raise Refusal(400, f"A tool must be a function with a name, and one is {excerpt(str(tool))}.", param="tools")
    described = {"name": function["name"], "description": function.get("description") or ""}
    return {"type": "function", "function": described | {"parameters": function.get("parameters") or {}}}


def _choice_of(given: str | dict[str, Any] | None) -> tuple[Literal["auto", "none", "required"], str]:
    if isinstance(name := dig(given, "function", "name") or dig(given, "name"), str):
        return "required", name
    mode = dig(given, "allowed_tools", "mode") or dig(given, "mode") or given or "auto"
    if mode not in ("auto", "none", "required"):
        raise Refusal(400, "tool_choice must be auto, none, required, or a function.", param="tool_choice")
    return mode, ""  # type: ignore[return-value]


@dataclass(frozen=True)
class ModelReply:
    """What the model answered."""

    message: Message
    was_cut: bool
    prompt_tokens: int
    completion_tokens: int
