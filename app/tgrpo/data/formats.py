"""The title and text of a PDF, a web page or a Word file."""

import io
import re
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

from tgrpo.core.files import MAX_DATA_BYTES, MEGABYTE
from tgrpo.data.tables import WORKBOOK_MARKS, unpacked_size

_NO_TITLE = re.compile(
    r"|untitled.*|(word )?document\d*|slide \d+|microsoft \w+ - .*|.*\.(docx?|pdf|dvi|tex|indd)", re.I
)
_NOT_CONTENT = "head, script, style, noscript, template, svg, nav, [hidden]"
_BLOCKS = re.compile(
    r"^(address|article|aside|blockquote|br|caption|dd|div|dt|figcaption|footer|h[1-6]|header|hr|li|main|ol|option|p"
    r"|pre|section|summary|table|tr|ul)$"
)


class Unreadable(Exception):
    """A file gives no text. The message says why, and what would mend it."""


@dataclass(frozen=True)
class Extracted:
    """What a file holds."""

    title: str  # empty if it names none
    text: str
    lost: str = ""  # what part of it could not be read


def read_pdf(raw: bytes) -> Extracted:
    import pypdfium2

    try:
        with closing(pypdfium2.PdfDocument(raw)) as pdf:
            title, pages, scans = pdf.get_metadata_value("Title"), [], 0
            for page in pdf:
                with closing(page):
                    pages.append(page.get_textpage().get_text_range().strip())
                    scans += not pages[-1] and any(page.get_objects([pypdfium2.raw.FPDF_PAGEOBJ_IMAGE]))
    except pypdfium2.PdfiumError as error:
        if "password" in str(error).lower():
            raise Unreadable("it has a password. Save a copy without one") from None
        raise Unreadable("it is damaged, or is no PDF") from None
    if not any(pages):
        raise Unreadable("it has no text, so it is probably a scan. Run OCR on it, for example with ocrmypdf")
    # PDFium marks where it has joined a word that a hyphen broke.
    text = re.sub("[\x02\ufffe]", "", "\n\n".join(filter(None, pages))).replace("\r\n", "\n")
    return Extracted(_real(title), text, f"{scans} of its {len(pages)} pages are scans, without text" if scans else "")


def read_html(markup: bytes | str) -> Extracted:
    """Keeps all that a reader would see but the menus, since a guess at the main text may lose what is asked for."""
    from bs4 import BeautifulSoup

    page = BeautifulSoup(io.BytesIO(markup) if isinstance(markup, bytes) else io.StringIO(markup), "lxml")
    titles = [tag.get_text() for tag in (page.select_one("head > title"), page.h1) if tag]
    for tag in page.select(_NOT_CONTENT):
        tag.extract()
    for tag in page("pre"):  # \0 marks where a line ends on screen, unlike the source's own line breaks
        tag.string = tag.get_text().replace("\n", "\0")
    for tag in page(("td", "th")):
        tag.insert(0, " | ")
    for tag in page(_BLOCKS):
        is_in_a_cell = tag.parent and tag.parent.name in ("td", "th")
        tag.insert(0, "" if is_in_a_cell else "\0")
        tag.append(" " if is_in_a_cell else "\0")
    lines = (" ".join(line.split()).removeprefix("| ") for line in page.get_text().split("\0"))
    return Extracted(next(filter(None, map(_real, titles)), ""), "\n".join(filter(None, lines)))


def read_docx(raw: bytes) -> Extracted:
    import mammoth

    if raw.startswith(WORKBOOK_MARKS[1]):
        raise Unreadable("it has a password, or is in Word's old format. Save it as a plain docx file")
    if unpacked_size(raw) > MAX_DATA_BYTES:
        raise Unreadable(f"it unpacks to over {MAX_DATA_BYTES // MEGABYTE} MB")
    no_images = mammoth.images.img_element(lambda _: {})
    converted = mammoth.convert_to_html(io.BytesIO(raw), style_map="p.Title => h1:fresh", convert_image=no_images)
    return read_html(converted.value)


def _real(title: str) -> str:
    """Returns a title, unless it is one that a program fills in by itself."""
    return "" if _NO_TITLE.fullmatch(title := " ".join(title.split())) else title


FORMATS: dict[str, Callable[[bytes], Extracted]] = {
    ".pdf": read_pdf,
    ".docx": read_docx,
    **dict.fromkeys((".html", ".htm", ".xhtml"), read_html),
}
