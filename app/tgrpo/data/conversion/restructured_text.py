"""reStructuredText, by way of docutils' HTML. The directives and roles of Sphinx give their text."""

import re
from typing import Any

from docutils import nodes
from docutils.core import publish_parts
from docutils.parsers.rst import Directive, directives, roles
from docutils.parsers.rst.languages import en
from docutils.transforms import Transform
from docutils.writers.html5_polyglot import Writer

from tgrpo.data.conversion.converted import Converted, first_title
from tgrpo.data.conversion.web_pages import convert_html

_DIRECTIVE = re.compile(r"\.\. +(?:\|[^|\n]+\| +)?([\w:.+-]+?) ?::")
_ROLE = re.compile(r":([\w.+-]+(?::[\w.+-]+)*):`")
_CODE = ("code", "code-block", "sourcecode", "doctest", "testcode", "testoutput", "ipython", "productionlist")
_INCLUDE = re.compile(r"^ *\.\. +(?:literal)?include::", re.MULTILINE)
_SETTINGS = {
    "_disable_config": True,
    "file_insertion_enabled": False,
    "report_level": 5,
    "halt_level": 5,
    "doctitle_xform": False,
    "docinfo_xform": False,
    "initial_header_level": 1,
    "embed_stylesheet": False,
    "footnote_backlinks": False,
    "math_output": "MathJax none",
    "line_length_limit": 10**9,
}


class _AnyDirective(Directive):
    """Shows its arguments and its content, as code if it is known to hold code."""

    has_content = True

    def run(self) -> list[nodes.Node]:
        if self.name.lower() in _CODE:
            language = self.block_text.partition("::")[2].partition("\n")[0].strip()
            code = re.sub(r"\A( *:[\w-]+:.*\n)*\n*", "", "\n".join(list(self.content)[bool(language) :]))
            return [nodes.literal_block(code, code)]
        holder = nodes.container()
        self.state.nested_parse(self.content, self.content_offset, holder)
        return [holder]


class _KeepUnparsed(Transform):
    """Keeps, as it was written, each block that could not be parsed."""

    default_priority = 1

    def apply(self) -> None:
        for message in list(self.document.findall(nodes.system_message)):
            blocks = [child for child in message.children if isinstance(child, nodes.literal_block)]
            if message["level"] > 2 and blocks:
                message.parent.replace(message, blocks)


class _Writer(Writer):
    def get_transforms(self) -> list[type[Transform]]:
        return [*super().get_transforms(), _KeepUnparsed]


def _any_role(name: str, raw: str, text: str, *_: Any, **__: Any) -> tuple[list[nodes.Node], list[nodes.Node]]:
    return [nodes.Text(re.sub(r"(?s)(?<=\S)\s*<[^<>]*>\Z|\A[~!]", "", nodes.unescape(text)))], []


def convert_rst(source: str) -> Converted:
    for name in {name.lower() for name in _DIRECTIVE.findall(source)}:
        if name in _CODE or name not in en.directives:
            directives.register_directive(name, _AnyDirective)
    for name in {name.lower() for name in _ROLE.findall(source)} - en.roles.keys():
        roles.register_local_role(name, _any_role)  # type: ignore[arg-type]
    body = publish_parts(source, writer=_Writer(), settings_overrides=_SETTINGS)["body"]
    page, included = convert_html(body), len(_INCLUDE.findall(source))
    losses = [f"the {included:,} files that it includes are not part of it"] if included else []
    return Converted(first_title(page.title), page.text, losses)
