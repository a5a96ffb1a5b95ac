"""Which converter reads which kind of file. Each is imported when it is first needed."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from tgrpo.core.errors import InputError
from tgrpo.core.files import read_bytes, read_text
from tgrpo.core.text import excerpt
from tgrpo.data.conversion.converted import Converted, Unreadable
from tgrpo.data.workbooks.sheets import WORKBOOK_MARKS, Sheet, read_sheets


@dataclass(frozen=True)
class Format:
    """How one kind of file is converted."""

    converter: str  # module:function, within this package
    takes_text: bool = False  # or else bytes
    needs_extra: bool = False


FORMATS = {
    ".pdf": Format("pdf:convert_pdf", needs_extra=True),
    **dict.fromkeys((".docx", ".docm"), Format("office:convert_docx", needs_extra=True)),
    **dict.fromkeys((".pptx", ".pptm", ".ppsx"), Format("office:convert_pptx", needs_extra=True)),
    **dict.fromkeys((".html", ".htm"), Format("web_pages:convert_html")),
    ".xhtml": Format("ebooks:convert_xhtml"),
    ".epub": Format("ebooks:convert_epub"),
    **dict.fromkeys((".md", ".markdown"), Format("markdown:convert_markdown", takes_text=True)),
    ".mdx": Format("markdown:convert_mdx", takes_text=True),
    ".rst": Format("restructured_text:convert_rst", takes_text=True),
    ".ipynb": Format("notebooks:convert_notebook", takes_text=True),
}
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")

Outcome = Converted | list[Sheet] | Unreadable | InputError


def convert(file: Path) -> Outcome:
    """Returns what a file holds, or the error that says why it cannot be read."""
    try:
        if (known := FORMATS.get(file.suffix.lower())) is None:
            return read_sheets(read_bytes(file), file)
        module, _, name = known.converter.partition(":")
        converter = getattr(import_module(f"{__package__}.{module}"), name)
        converted: Converted = converter(read_text(file) if known.takes_text else read_bytes(file))
    except (Unreadable, InputError) as error:
        return error
    except Exception as error:  # the libraries raise all kinds for a damaged file
        return damaged(error)
    return converted


def damaged(error: Exception) -> Unreadable:
    return Unreadable(f"it is damaged ({excerpt(str(error), 100) or type(error).__name__})")


def is_workbook(file: Path) -> bool:
    """Some programs give a workbook's name to a file of separated text."""
    if file.suffix.lower() not in WORKBOOK_SUFFIXES:
        return False
    with file.open("rb") as opened:
        return opened.read(4) in WORKBOOK_MARKS
