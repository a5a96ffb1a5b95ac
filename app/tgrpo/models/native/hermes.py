"""Tools for a model whose chat template ignores them, in the Hermes form.

The result is itself a chat template, so an export can carry it to any server.
"""

import json

_TOOLS_OPENING = "You can call these tools:\n<tools>\n"
_TOOLS_CLOSING = '</tools>\nTo call one, write <tool_call>{"name": ..., "arguments": {...}}</tool_call>'
_PRELUDE = """\
{#- Rewrites tools, calls and results as plain turns, for the model's own template below. -#}
{%- set hermes = namespace(turns=[], shown=[], text="") -%}
{%- for message in messages -%}
  {%- set hermes.text = message.content if message.content is string
        else (message.content or []) | map(attribute="text") | join("\\n") -%}
  {%- for call in message.tool_calls or [] -%}
    {%- set arguments = call.function.arguments -%}
    {%- set hermes.text = hermes.text ~ ("\\n" if hermes.text else "") ~ '<tool_call>{"name": '
          ~ call.function.name | tojson ~ ', "arguments": '
          ~ (arguments if arguments is string else arguments | tojson) ~ "}</tool_call>" -%}
  {%- endfor -%}
  {%- if message.role != "tool" -%}
    {%- set hermes.turns = hermes.turns + [[message.role, hermes.text]] -%}
  {%- elif loop.previtem is defined and loop.previtem.role == "tool" -%}
    {%- set joined = hermes.turns[-1][1] ~ "\\n<tool_response>" ~ hermes.text ~ "</tool_response>" -%}
    {%- set hermes.turns = hermes.turns[:-1] + [["user", joined]] -%}
  {%- else -%}
    {%- set hermes.turns = hermes.turns + [["user", "<tool_response>" ~ hermes.text ~ "</tool_response>"]] -%}
  {%- endif -%}
{%- endfor -%}
{%- if tools -%}
  {%- set hermes.text = OPENING -%}
  {%- for tool in tools -%}{%- set hermes.text = hermes.text ~ tool.function | tojson ~ "\\n" -%}{%- endfor -%}
  {%- set hermes.text = hermes.text ~ CLOSING -%}
  {%- if hermes.turns[0][0] == "system" -%}
    {%- set hermes.turns = [["system", hermes.turns[0][1] ~ "\\n\\n" ~ hermes.text]] + hermes.turns[1:] -%}
  {%- else -%}
    {%- set hermes.turns = WITHOUT_SYSTEM -%}
  {%- endif -%}
{%- endif -%}
{%- for role, text in hermes.turns -%}
  {%- set hermes.shown = hermes.shown + [{"role": role, "content": CONTENT}] -%}
{%- endfor -%}
{%- set messages = hermes.shown -%}
{%- set tools = none %}
"""


def with_hermes_tools(source: str, *, takes_system: bool, wants_parts: bool) -> str:
    """Returns a chat template that writes tools, calls and results, and otherwise renders as `source` does."""
    as_system = '[["system", hermes.text]] + hermes.turns'
    in_the_first = '[[hermes.turns[0][0], hermes.text ~ "\\n\\n" ~ hermes.turns[0][1]]] + hermes.turns[1:]'
    return (
        _PRELUDE.replace("OPENING", json.dumps(_TOOLS_OPENING))
        .replace("CLOSING", json.dumps(_TOOLS_CLOSING))
        .replace("WITHOUT_SYSTEM", as_system if takes_system else in_the_first)
        .replace("CONTENT", '[{"type": "text", "text": text}]' if wants_parts else "text")
    ) + source
