"""HTML, parsed and decoded as a browser does it.

All that a reader would see is kept but the menus, since a guess at the main text may lose what is asked for.
"""

import re

import turbohtml
from turbohtml import Document, Element, Markdown, Node, Text
from turbohtml.cssom import computed_style

from tgrpo.data.conversion.converted import Converted, first_title, item_number, lowered, pipe_table, raised
from tgrpo.data.conversion.mathml import formula

_NOT_CONTENT = (
    "head, script, style, noscript, template, nav, iframe, rp, datalist, svg title, svg desc, svg metadata,"
    " [hidden]:not([hidden=until-found]), .katex-html, a.headerlink"
)
_HEADINGS = "h1, h2, h3, h4, h5, h6"
_MAY_HIDE = re.compile(r"display\s*:\s*none|visibility\s*:\s*(hidden|collapse)|vertical-align\s*:\s*su", re.IGNORECASE)
_STYLE = Markdown(
    escaping=Markdown.Escaping(mode="none", asterisks=False, underscores=False),
    inline=Markdown.Inline(ignore_emphasis=True),
    links=Markdown.Links(ignore=True),
    images=Markdown.Images(mode="alt"),
)


def convert_html(markup: bytes | str) -> Converted:
    page = turbohtml.parse(markup, detect_encoding=True) if isinstance(markup, bytes) else turbohtml.parse(markup)
    named = _text_of(page.select_one("head > title"))
    frames = len(page.select("iframe, frame, embed, object"))
    _apply_styles(page)
    for script in page.select('script[type^="math/tex"]'):
        script.replace_with(Text(f"${script.text}$"))
    page.remove(_NOT_CONTENT)
    _mark_inline_meaning(page)
    heading = _text_of(page.select_one("h1"))
    for numbered in page.select("ol[type], ol[reversed]"):
        _write_numbers(numbered)
    for table in reversed(page.select("table")):
        _write_table(table)
    text = re.sub(r"[ \t]+$", "", page.to_markdown(_STYLE), flags=re.MULTILINE).replace("\xad", "")
    losses = [f"{frames:,} frames or embedded objects are left out"] if frames else []
    return Converted(first_title(named, heading), text, losses)


def _text_of(node: Node | None) -> str:
    return "" if node is None else node.text


def _apply_styles(page: Document) -> None:
    """Removes what the page's own CSS hides, and makes elements of what it raises or lowers."""
    has_rules = any(_MAY_HIDE.search(sheet.text) for sheet in page.select("style"))
    elements = page.select("body *" if has_rules else "body [style]")  # a script may reveal the body itself
    body = page.select_one("body")
    is_visible = body is not None and computed_style(body).get("visibility") == "visible"
    styles = ((element, computed_style(element)) for element in elements)
    found = [(each, css.get("display"), css.get("visibility"), css.get("vertical-align")) for each, css in styles]
    for element, display, visibility, position in found:
        if display == "none" or (is_visible and visibility in ("hidden", "collapse")):
            element.clear() if element.tag in ("td", "th") and display != "none" else element.extract()
        elif element.tag == "span" and position in ("super", "sub"):
            element.tag = position[:3]


def _mark_inline_meaning(page: Document) -> None:
    for math in [element for element in page.iter_elements() if element.tag.rpartition(":")[2] == "math"]:
        math.replace_with(Text(formula(math)))
    for element in reversed(page.select("sup, sub, del, s, strike, rt")):
        text, before = element.text, _text_of(element.previous_sibling)
        if element.tag in ("sup", "sub"):
            element.replace_with(Text((raised if element.tag == "sup" else lowered)(text, before)))
        elif text.strip():
            element.replace_with(Text(f"({text})" if element.tag == "rt" else f" ~~{text.strip()}~~ "))
    for field in page.select("input"):
        kind, value = (field.attr("type") or "").lower(), field.attr("value") or ""
        value = ("[x]" if field.checked else "[ ]") if kind in ("checkbox", "radio") else value
        field.replace_with(Text("" if kind in ("hidden", "password") else f" {value} "))
    for element in page.select("option, button, textarea, label, img, svg text"):
        element.insert_before(Text(" "))
        element.insert_after(Text(" "))
    for drawing in page.select("svg"):
        drawing.replace_with(Text(drawing.text))


def _children(element: Element, tag: str) -> list[Element]:
    return [child for child in element if isinstance(child, Element) and child.tag == tag]


def _whole_number(text: str | None, default: int) -> int:
    return int(text) if text and re.fullmatch(r"\s*-?[0-9]{1,9}\s*", text) else default


def _write_numbers(numbered: Element) -> None:
    """Markdown has no letters, Roman numerals or counting down, so such items become paragraphs."""
    items, step = _children(numbered, "li"), -1 if "reversed" in numbered.attrs else 1
    number = _whole_number(numbered.attr("start"), 1 if step == 1 else len(items))
    for item in items:
        number = _whole_number(item.attr("value"), number)
        first = next((node for node in item if node.text.strip()), None)
        holder = first if isinstance(first, Element) and first.tag == "p" else item
        holder.insert(0, Text(f"{item_number(number, numbered.attr('type') or '1')}. "))
        item.tag, number = "div", number + step
    numbered.tag = "div"


def _write_table(table: Element) -> None:
    """A cell that spans is repeated in each place that it covers. A table that only lays out the page is dissolved."""
    cells, written = table.select("td, th"), Element("div", {"data-table": ""})
    holds_blocks = table.select_one(f"{_HEADINGS}, pre, [data-table]") and not table.select_one("th")
    if holds_blocks or len(cells) < 2 or table.attr("role") == "presentation":
        for element in (*table.select("caption, thead, tbody, tfoot, tr, td, th"), table):
            element.tag = "div"
        return
    for block in table.select(f"{_HEADINGS}, pre"):
        block.tag = "p"
    for cell in cells:
        cell.tag, kind = "div", cell.tag
        cell.text = re.sub(r"\|( --- \|)+", "", cell.to_markdown(_STYLE))
        cell.tag = kind
    for line in pipe_table(table.rows()).splitlines():
        written.extend([Text(line), Element("br")])
    for caption in _children(table, "caption"):
        caption.tag = "p"
        table.insert_before(caption)
    table.replace_with(written)
