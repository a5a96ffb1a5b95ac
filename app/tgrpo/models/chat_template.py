"""A model's chat template, rendered as transformers renders it."""

import copy
import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import product
from typing import Any, NoReturn

import jinja2.ext
import jinja2.sandbox

from tgrpo.core.errors import InputError
from tgrpo.core.records import Message
from tgrpo.core.text import excerpt
from tgrpo.data.values import unquoted
from tgrpo.models.tags import THINKING_SWITCHES, opening_of

_GENERATION_TAG = re.compile(r"({%-?\s*)(end)?generation(\s*-?%})")  # marks spans for other trainers; renders nothing
_TEMPLATE_ERRORS = (jinja2.TemplateError, AttributeError, LookupError, TypeError, ValueError)
_SYSTEM, _QUESTION, _REPLY = "Probe one", 'Probe "two"\nand more', "Probe three"


class ChatTemplate:
    """Templates differ in whether they take a system message, and content as text or as parts. A probe finds out."""

    def __init__(self, source: str, variables: Mapping[str, Any], *, thinks: bool = False) -> None:
        """With `thinks`, a switch that would close the model's reasoning before it began is turned on."""
        self.source = source
        self._template, self._variables = _compile(source), {"tools": None, "documents": None, **variables}
        self._find_layout()
        for switch in THINKING_SWITCHES if thinks and not set(THINKING_SWITCHES) & set(variables) else ():
            if "</think>" in opening_of(self.render("", [Message(role="user", content=_QUESTION)])):
                self._variables[switch] = True

    def _find_layout(self) -> None:
        cause = "it leaves the question out"
        for self.wants_parts, self.takes_system in product((False, True), (True, False)):
            try:
                prompt = self.render(_SYSTEM, [Message(role="user", content=_QUESTION)])
            except InputError as error:
                cause = str(error.__cause__)
            else:
                if _SYSTEM in prompt and any(form in prompt for form in (_QUESTION, json.dumps(_QUESTION)[1:-1])):
                    return
        raise _refusal(cause)

    def with_source(self, source: str) -> "ChatTemplate":
        """Returns another template with this one's variables and layout."""
        changed = copy.copy(self)
        changed.source, changed._template = source, _compile(source)
        return changed

    def with_its_options(self, source: str | None = None) -> str:
        """Returns its source, or another, with the options that it is rendered with as the defaults."""
        options = {name: value for name, value in self._variables.items() if value is not None and name.isidentifier()}
        lines = (
            f"{{% set {name} = {name} | default({value!r}) %}}\n"
            for name, value in options.items()
            if not name.endswith("_token")
        )
        return "".join(lines) + (source or self.source)

    def render(
        self, system: str, conversation: Sequence[Message], tools: Sequence[object] = (), *, is_finished: bool = False
    ) -> str:
        """Returns the prompt up to where the assistant begins, or a whole conversation if it `is_finished`."""
        turns = list(conversation)
        if turns[0].role == "system":
            system = f"{system}\n\n{turns.pop(0).content}".strip()
        if system and self.takes_system:
            turns.insert(0, Message(role="system", content=system))
        elif system:
            turns[0] = turns[0].with_content(f"{system}\n\n{turns[0].content}")
        given = {"messages": list(map(self._as_dict, turns)), **({"tools": list(tools)} if tools else {})}
        try:
            return self._template.render(self._variables | given, add_generation_prompt=not is_finished)
        except _TEMPLATE_ERRORS as error:
            raise _refusal(str(error)) from error

    def _as_dict(self, message: Message) -> dict[str, Any]:
        """Templates take a call's arguments decoded, and its reasoning under either of two names."""
        text, turn = message.content, message.in_openai_form()
        for call in turn.get("tool_calls", ()):
            arguments = unquoted(call["function"]["arguments"])
            call["function"]["arguments"] = arguments if isinstance(arguments, dict) else {"input": arguments}
        turn |= {"reasoning_content": message.reasoning} if message.reasoning else {}
        turn |= {"thinking": message.reasoning} if message.reasoning and not (text and message.tool_calls) else {}
        turn |= {"name": message.tool} if message.tool else {}
        return turn | {"content": [{"type": "text", "text": text}] if self.wants_parts else text}

    def after_a_reply(self) -> str:
        """Returns what the template writes after the assistant's last message, such as its end token."""
        chat = [Message(role="user", content=_QUESTION), Message(role="assistant", content=_REPLY)]
        try:
            return self.render("", chat, is_finished=True).partition(_REPLY)[2].strip()
        except InputError:
            return ""


def _refusal(cause: str) -> InputError:
    advice = "Check policy.template_options, or point policy.tokenizer at a folder with another template."
    return InputError(f"The model's chat template cannot be used: {excerpt(cause)}. {advice}")


def _compile(source: str) -> jinja2.Template:
    def refuse(message: str) -> NoReturn:
        raise jinja2.TemplateError(message)

    sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[jinja2.ext.loopcontrols]
    )
    sandbox.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False} | options)
    sandbox.globals.update(raise_exception=refuse, strftime_now=lambda form: datetime.now().astimezone().strftime(form))
    return sandbox.from_string(
        _GENERATION_TAG.sub(lambda tag: tag[1] + ("endif" if tag[2] else "if true") + tag[3], source)
    )
