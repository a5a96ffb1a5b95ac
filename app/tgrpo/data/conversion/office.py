"""Word and PowerPoint files. anydoc reads their structure, once what it would lose has been written into the text."""

import io
import re
import zipfile
from collections.abc import Iterable
from itertools import groupby
from typing import Any, Literal

import anydoc
from lxml import etree

from tgrpo.data.conversion.archives import open_archive
from tgrpo.data.conversion.converted import Converted, Unreadable, first_title, lowered, raised
from tgrpo.data.conversion.office_markdown import as_markdown

_BODY = re.compile(r"word/(document\d*|footnotes|endnotes)\.xml|ppt/(slides|notesSlides)/[^/]+\.xml")
_MARGINS = re.compile(r"word/(header|footer|comments)\d*\.xml|ppt/comments/[^/]+\.xml|\w+/diagrams/data\d*\.xml")
_EMBEDDED = re.compile(r"\w+/embeddings/(?!Microsoft_Excel).+|word/afchunk.*", re.IGNORECASE)
_NEEDS_WORK = re.compile(rb"vertAlign|vanish|baseline=|:sld\b")
_PARSER = etree.XMLParser(resolve_entities=False, huge_tree=True)
_UNTITLED = (
    '<p:sp xmlns:p="{p}" xmlns:a="{a}"><p:nvSpPr><p:cNvPr id="0" name=""/><p:cNvSpPr/><p:nvPr><p:ph type="title"/>'
    "</p:nvPr></p:nvSpPr><p:spPr/><p:txBody><a:p><a:r><a:t>Untitled slide</a:t></a:r></a:p></p:txBody></p:sp>"
)


def convert_docx(raw: bytes) -> Converted:
    return _convert(raw, "docx")


def convert_pptx(raw: bytes) -> Converted:
    return _convert(raw, "pptx")


def _convert(raw: bytes, kind: Literal["docx", "pptx"]) -> Converted:
    prepared = io.BytesIO()
    with open_archive(raw) as archive, zipfile.ZipFile(prepared, "w") as copy:
        names = archive.namelist()
        styles = _character_styles(archive.read("word/styles.xml")) if "word/styles.xml" in names else {}
        for name in names:
            content = b"" if "/media/" in name else archive.read(name)
            needs_work = _BODY.fullmatch(name) and (_NEEDS_WORK.search(content) or b"rStyle" in content)
            copy.writestr(name, _prepared(content, styles) if needs_work else content)
        margins = [line for name in sorted(names) if _MARGINS.fullmatch(name) for line in _lines(archive.read(name))]
        named = _parse(archive.read("docProps/core.xml")).findtext("{*}title") if "docProps/core.xml" in names else ""
    try:
        text = as_markdown(anydoc.to_document(prepared.getvalue(), kind))
    except anydoc.ResourceLimitError as error:
        raise Unreadable(f"it is too large or too deeply nested ({error.limit}). Split it") from None
    rest = [line for line in dict.fromkeys(margins) if line not in text and not line.isdigit()]
    heading = re.search(r"^# (.+)" if kind == "docx" else r"\A#+ (.+)", text, re.MULTILINE)
    embedded = sum(bool(_EMBEDDED.fullmatch(name)) for name in names)
    return Converted(
        first_title(heading[1] if heading and heading.start() == 0 else "", named or "", heading[1] if heading else ""),
        "\n\n".join([text, *rest]).strip(),
        [f"{embedded:,} embedded files, such as equations of the old editor, are left out"] if embedded else [],
    )


def _parse(xml: bytes) -> Any:
    return etree.fromstring(xml, _PARSER)


def _lines(xml: bytes) -> Iterable[str]:
    paragraphs = _parse(xml).iter("{*}p", "{*}cm")
    return filter(None, ("".join(t.text or "" for t in each.iter("{*}t", "{*}text")).strip() for each in paragraphs))


def _attribute(element: Any, name: str) -> str:
    return next((str(value) for key, value in element.items() if key.rpartition("}")[2] == name), "")


def _character_styles(xml: bytes) -> dict[str, str]:
    styles = _parse(xml).iterfind("{*}style") if _NEEDS_WORK.search(xml) else ()
    return {_attribute(style, "styleId"): _look(style, {}) for style in styles}


def _look(run: Any, styles: dict[str, str]) -> str:
    """Returns superscript, subscript, hidden or nothing."""
    if (properties := run.find("{*}rPr")) is None:
        return ""
    if (hidden := properties.find("{*}vanish")) is not None and _attribute(hidden, "val") not in ("0", "false", "off"):
        return "hidden"
    if (position := properties.find("{*}vertAlign")) is not None:
        return _attribute(position, "val").replace("baseline", "")
    if shift := float(properties.get("baseline", "0").rstrip("%")):
        return "superscript" if shift > 0 else "subscript"
    return "" if (style := properties.find("{*}rStyle")) is None else styles.get(_attribute(style, "val"), "")


def _prepared(xml: bytes, styles: dict[str, str]) -> bytes:
    """Drops hidden text, marks superscripts and subscripts, and gives each slide a title."""
    root, before = _parse(xml), ""
    runs = [run for run in root.iter("{*}r") if "/math" not in run.tag and run.find("{*}t") is not None]
    for (_, look), group in groupby(runs, lambda run: (run.getparent(), _look(run, styles))):
        pieces = [piece for run in group for piece in run.iterfind("{*}t")]
        text = "".join(piece.text or "" for piece in pieces)
        if look:
            for piece in pieces:
                piece.text = ""
            pieces[0].text = "" if look == "hidden" else (raised if look == "superscript" else lowered)(text, before)
        before = text
    if root.tag.endswith("}sld") and {"p", "a"} <= root.nsmap.keys():
        title = "//p:sp[.//p:ph[@type='title' or @type='ctrTitle']]//a:t[normalize-space()]"
        if not root.xpath(title, namespaces={prefix: root.nsmap[prefix] for prefix in "pa"}):
            root.find(".//{*}spTree").insert(0, _parse(_UNTITLED.format(p=root.nsmap["p"], a=root.nsmap["a"]).encode()))
    return bytes(etree.tostring(root, encoding="utf-8"))
