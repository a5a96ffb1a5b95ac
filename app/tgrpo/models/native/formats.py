"""How each family of models writes a reply, as response templates for transformers' parser.

A model's format is not looked up by its name. The renderer has the chat template write a call, and takes the format
that reads it back.
"""

import re
from dataclasses import dataclass, field
from typing import Any

Fields = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class ToolFormat:
    """One way of writing tool calls."""

    name: str
    fields: Fields
    call_opening: str  # a pattern that shows that a reply has begun a call
    call_closing: str = ""  # a text that ends each call, if there is one
    vllm_parser: str = ""
    vllm_reasoning_parser: str = ""  # for a model of this format that reasons
    anchor: dict[str, str] = field(default_factory=lambda: {"start_anchor": "\0"})  # ours are given the reply alone

    def response_template(self, *, with_calls: bool) -> dict[str, Any]:
        fields = {name: each for name, each in self.fields.items() if with_calls or name != "tool_calls"}
        return self.anchor | {"fields": fields}


def _call(name: str = "{name}", arguments: str = "{content}") -> dict[str, Any]:
    return {"repeats": True, "transform": {"type": "function", "function": {"name": name, "arguments": arguments}}}


def _tags(pattern: str) -> dict[str, Any]:
    return {"content": "xml-inline", "content_args": {"tag_pattern": pattern}}


_TEXT = {"repeats": True, "join": "\n"}
_THINK_THEN_TEXT: Fields = {
    "reasoning_content": {"open_pattern": r"\A\s*<think>", "close": "</think>"},
    "content": _TEXT,
}
_JSON_CALL = {"content": "json", **_call("{content.name}", "{content.arguments}")}
_LLAMA_CALL = r"\A\s*(?:<\|python_tag\|>)?(?=\{\s*(?:\"type\":\s*\"function\",\s*)?\"name\"\s*:)"
_HARMONY_CALL = r"to=functions\.(?P<name>[\w.-]+)(?:[^<]|<\|(?:channel|constrain)\|>){0,80}<\|message\|>"
_LLAMA_END, _HARMONY_END = ["<|eot_id|>", "<|eom_id|>"], ["<|end|>", "<|return|>", "<|call|>"]

HERMES = ToolFormat(
    "Hermes",
    _THINK_THEN_TEXT | {"tool_calls": {"open": "<tool_call>", "close": "</tool_call>", **_JSON_CALL}},
    "<tool_call>",
    "</tool_call>",
    "hermes",
    "qwen3",
)
FORMATS = (
    HERMES,
    ToolFormat(
        "Qwen's XML",
        _THINK_THEN_TEXT
        | {
            "tool_calls": {
                "open_pattern": r"<tool_call>\s*<function=(?P<name>[^<>\s]+)>",
                "close_pattern": r"</function>\s*</tool_call>",
                **_tags(r"<parameter=(?P<key>[^<>\n]+)>\n?(?P<value>.*?)\n?</parameter>"),
                **_call(),
            }
        },
        "<tool_call>",
        "</tool_call>",
        "qwen3_coder",
        "qwen3",
    ),
    ToolFormat(
        "GLM",
        _THINK_THEN_TEXT
        | {
            "tool_calls": {
                "open_pattern": r"<tool_call>\s*(?P<name>[\w.-]+)(?=[\s<])",
                "close": "</tool_call>",
                **_tags(r"<arg_key>(?P<key>[^<>]+)</arg_key>\s*<arg_value>(?P<value>.*?)</arg_value>"),
                **_call(),
            }
        },
        "<tool_call>",
        "</tool_call>",
        "glm45",
        "glm45",
    ),
    ToolFormat(
        "Llama 3",
        {
            "tool_calls": {
                "open_pattern": _LLAMA_CALL,
                "close": _LLAMA_END,
                "content": "json",
                **_call("{content.name}", "{content.parameters}"),
            },
            "content": {"close": _LLAMA_END, **_TEXT},
        },
        _LLAMA_CALL,
        vllm_parser="llama3_json",
    ),
    ToolFormat(
        "Harmony",
        {
            "reasoning_content": {"open": "<|channel|>analysis<|message|>", "close": _HARMONY_END, **_TEXT},
            "tool_calls": {
                "open_pattern": _HARMONY_CALL,
                "close": _HARMONY_END,
                "content": "json",
                **_call(),
            },
            "content": {
                "open_pattern": r"<\|channel\|>(?:final|commentary(?=<))(?:[^<]|<\|constrain\|>){0,40}<\|message\|>",
                "close": _HARMONY_END,
                **_TEXT,
            },
        },
        r"to=functions\.",
        vllm_parser="openai",
    ),
)


def own_format(response_template: dict[str, Any]) -> ToolFormat:
    """Returns the format that a tokenizer describes itself."""
    call = response_template.get("fields", {}).get("tool_calls", {})
    literals = [call["open"]] if isinstance(call.get("open"), str) else call.get("open", [])
    opening = call.get("open_pattern") or "|".join(f"(?:{re.escape(text)})" for text in literals) or "(?!)"
    anchor = {name: value for name, value in response_template.items() if name.startswith("start_anchor")}
    return ToolFormat("its own response template", response_template.get("fields", {}), opening, anchor=anchor)
