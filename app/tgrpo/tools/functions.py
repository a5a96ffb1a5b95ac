"""A user's Python function as a tool. Its signature gives the arguments, and its docstring the description."""

import asyncio
import inspect
import json
from collections.abc import Callable
from typing import Any

from pydantic import ConfigDict, ValidationError, create_model

from tgrpo.core.errors import Fault, ServiceError
from tgrpo.core.records import Observation
from tgrpo.core.scrubbing import scrub
from tgrpo.core.text import excerpt
from tgrpo.core.threads import in_thread
from tgrpo.tools.base import Tool, ToolContext, WrongArguments
from tgrpo.tools.crashes import too_slow
from tgrpo.tools.observations import show_text


def tool_from(name: str, function: Callable[..., Any]) -> Tool:
    """Wraps a plain or an async function. What it returns is shown as text, or else as JSON."""
    fields: dict[str, Any] = {
        parameter.name: (
            str if parameter.annotation is parameter.empty else parameter.annotation,
            ... if parameter.default is parameter.empty else parameter.default,
        )
        for parameter in inspect.signature(function, eval_str=True).parameters.values()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }

    model = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)

    async def call(context: ToolContext, given: dict[str, Any]) -> Observation:
        try:
            arguments = model.model_validate(given)
        except ValidationError as error:
            raise WrongArguments(*[": ".join([*map(str, p["loc"]), p["msg"]]) for p in error.errors()]) from None
        deadline = asyncio.timeout(seconds := context.settings.timeout_seconds)
        try:
            async with deadline:
                result = await in_thread(lambda: function(**dict(arguments)))
                result = await result if inspect.isawaitable(result) else result
        except (ConnectionError, TimeoutError) as error:
            if deadline.expired():
                raise too_slow(seconds) from None
            cause = scrub(str(error)) or type(error).__name__
            raise ServiceError(Fault.TRANSIENT, f"The tool {name} failed: {excerpt(cause)}.") from None
        text = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=str)
        return show_text(scrub(text), context.settings.max_result_chars)

    return Tool(name, " ".join((inspect.getdoc(function) or "").split()), model.model_json_schema(), call)
