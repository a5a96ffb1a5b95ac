"""Markdown and MDX. The author's text is kept as it is, but for front matter, links, escapes and HTML."""

import html
import re
from contextlib import suppress
from functools import cache
from typing import Any

import yaml
from markdown_it import MarkdownIt
from markdown_it.common.utils import normalizeReference
from markdown_it.token import Token

from tgrpo.data.conversion.converted import Converted, fenced, lowered, raised
from tgrpo.data.conversion.web_pages import convert_html

_FRONT_MATTER = re.compile(
    r"\A(?:---|\+\+\+)[ \t]*\n((?:#.*\n|\n)*[\w\"-]+ *[:=](?s:.*?))\n(?:---|\+\+\+|\.\.\.)[ \t]*(?:\n|\Z)"
)
_TITLE_FIELD = re.compile(r"^title *[:=] *(.*(?:\n[ \t]+.*)*)\n?", re.MULTILINE | re.IGNORECASE)
_TITLE_WITHIN = 500  # characters, unless it is a heading of the first level
_LABEL = r"(?:[^\[\]]|\[[^\[\]]*\])*+"
_TAGS = "a|b|i|u|em|strong|span|div|p|img|br|kbd|code|small|mark|ins|font|center|abbr|details|summary|picture|source"
_INLINE = re.compile(
    r"(?P<literal>(?P<ticks>`++)(?s:.+?)(?<!`)(?P=ticks)(?!`)|\$\$(?s:.+?)\$\$|\$[^\s$][^$\n]*(?<!\s)\$(?!\d))"
    r"|\\(?P<escaped>[!#$%&*+.<>@_`~\[\]-])"
    rf"|!?\[(?P<label>{_LABEL})\](?:\((?:[^()]|\([^()]*\))*+\)|\[(?P<reference>[^\[\]]*)\])"
    r"|<(?P<tag>sup|sub|del|s)>(?P<inner>.*?)</(?P=tag)>"
    r"|(?P<entity>&#?\w+;)"
    rf"|(?P<markup><!--(?s:.*?)-->|</?(?:{_TAGS})(?:\s[^<>]*)?/?>)"
)
_JSX = re.compile(r"(?P<code>`+[^`]*`+)|\{/\*(?s:.*?)\*/\}|</?[A-Z][\w.]*(?P<props>\s(?:[^<>{}]|\{.*?\})*+)?/?>")
_SHOWN_PROP = re.compile(r"\b(?:title|label|caption|description|alt)=\"([^\"]*)\"")


@cache
def _parser(is_mdx: bool) -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"inline_definitions": True}).enable("table").disable("inline")
    return parser.disable(["code", "html_block"]) if is_mdx else parser


def convert_markdown(source: str, *, is_mdx: bool = False) -> Converted:
    title, fields, body = _front_matter(source.lstrip("\n"))
    lines, found = body.split("\n"), dict[str, Any]()
    tokens = _parser(is_mdx).parse(body, found)
    references, pieces, done = found.get("references", {}), list[str](), 0
    for index, token in enumerate(tokens):
        if token.map is None or token.map[0] < done:
            continue
        own = "\n".join(lines[token.map[0] : token.map[1]])
        if token.type == "heading_open" and not token.level:
            words = " ".join(_inline(tokens[index + 1].content, references, is_mdx).split())
            words = re.sub(r" *\{#[\w-]+\}$", "", words)
            if not title and (token.tag == "h1" or sum(map(len, pieces)) < _TITLE_WITHIN):
                title = re.sub(r"\*\*|`", "", words)
            text: str | None = f"{'#' * int(token.tag[1])} {words}" if words else ""
        else:
            text = _block(token, own, references, is_mdx)
            if not title and token.type == "html_block" and (heading := re.search(r"(?m)^# (.+)", text or "")):
                title = heading[1]
        if text is not None:
            pieces += [*lines[done : token.map[0]], *([text] if text else [])]
            done = token.map[1]
            while not text and done < len(lines) and not lines[done].strip() and not "".join(pieces[-1:]):
                done += 1
    text = "\n".join([*pieces, *lines[done:]]).strip()
    return Converted(title, f"{fields}\n\n{text}".strip() or title)


def convert_mdx(source: str) -> Converted:
    return convert_markdown(source, is_mdx=True)


def _front_matter(source: str) -> tuple[str, str, str]:
    """Returns the title, the other fields as they are written, and the rest of the file."""
    if not (found := _FRONT_MATTER.match(source)):
        return "", "", source
    title = field[1] if (field := _TITLE_FIELD.search(found[1])) else ""
    with suppress(yaml.YAMLError):
        title = parsed if isinstance(parsed := yaml.load(title, yaml.BaseLoader), str) else title
    fields = re.sub(r"(?m)^#.*\n?", "", _TITLE_FIELD.sub("", found[1], count=1))
    return title.strip(), fields.strip(), source[found.end() :]


def _block(token: Token, own: str, references: dict[str, Any], is_mdx: bool) -> str | None:
    """Returns what takes the place of a block's lines, or None to leave them."""
    match token.type:
        case "fence" | "code_block" if not token.level:
            return fenced(token.content, token.info.strip().replace("`", ""))
        case "html_block" if not token.level:
            return convert_html(own).text
        case "definition":
            return own if own.lstrip().startswith("[^") else ""
        case "paragraph_open" if is_mdx and re.match(r"import .*['\"{]|export (const|default|function|\{)", own):
            return ""
        case "inline" | "table_open":
            return _inline(own, references, is_mdx).rstrip()
    return None


def _inline(text: str, references: dict[str, Any], is_mdx: bool) -> str:
    def plain(found: re.Match[str]) -> str:
        if found["label"] is not None:
            name = found["reference"]
            is_link = name is None or normalizeReference(name or found["label"]) in references
            return _INLINE.sub(plain, found["label"]) if is_link else found[0]
        if found["tag"]:
            inner, before = _INLINE.sub(plain, found["inner"]), found.string[found.start() - 1 : found.start()]
            write = {"sup": raised, "sub": lowered}.get(found["tag"])
            return write(inner, before) if write else f"~~{inner}~~ "
        if found["markup"]:
            alt = re.search(r'\balt="([^"]*)"', found[0])
            return alt[1] if alt else " " * found[0].startswith("<br")
        return html.unescape(found[0]) if found["entity"] else found["escaped"] or found[0]

    if is_mdx:
        text = _JSX.sub(lambda tag: tag["code"] or "".join(f"{p} " for p in _SHOWN_PROP.findall(tag[0])), text)
    return _INLINE.sub(plain, text)
