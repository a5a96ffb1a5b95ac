"""A user's Python function as a tool. Its signature gives the arguments, and its docstring the description."""

import inspect
import json
from collections.abc import Callable
from typing import Any

from pydantic import ConfigDict, create_model

from tgrpo.services.threads import in_thread
from tgrpo.tasks.observations import Observation, show_text
from tgrpo.tools.base import Tool, ToolContext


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

    async def call(context: ToolContext, arguments: Any) -> Observation:
        result = await in_thread(lambda: function(**dict(arguments)))
        result = await result if inspect.isawaitable(result) else result
        text = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=str)
        return show_text(text, context.settings.max_result_chars)

    arguments = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
    return Tool(name, " ".join((inspect.getdoc(function) or "").split()), arguments, call)
