"""PDF files: each page's text, filled-in fields and notes, with a form feed between pages."""

import ctypes
import re
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

import pypdfium2
from pypdfium2 import raw as pdfium

from tgrpo.data.conversion.converted import Converted, Unreadable, first_title
from tgrpo.data.conversion.pdf_text import join_broken_words, text_of

_NO_CHARACTER = re.compile("[\x00\x01\x03-\x08\x0e-\x1f\ue000-\uf8ff\ufffd]")
_MOST_GARBLED = 0.2  # of a page's characters
_STAMP_CHARS = 40  # a scanner may print a date or a page number on its picture


def convert_pdf(raw: bytes) -> Converted:
    try:
        with closing(pypdfium2.PdfDocument(raw)) as pdf:
            pdf.init_forms()
            title, attached, pages, scans = pdf.get_metadata_value("Title"), pdf.count_attachments(), [], 0
            is_xfa = pdf.get_formtype() == pdfium.FORMTYPE_XFA_FULL
            for page in pdf:
                with closing(page):
                    pages.append("\n".join([text_of(page.get_textpage()), *_annotations(pdf, page)]).strip())
                    scans += _is_a_scan(page, pages[-1])
    except pypdfium2.PdfiumError as error:
        if "password" in str(error).lower():
            raise Unreadable("it has a password. Save a copy without one") from None
        raise Unreadable("it is damaged, or is no PDF") from None
    if not any(pages):
        raise Unreadable("it has no text, so it is probably a scan. Run OCR on it, for example with ocrmypdf")
    garbled = sum(len(_NO_CHARACTER.findall(page)) > _MOST_GARBLED * len(page) for page in pages)
    losses = {
        f"{scans} of its {len(pages)} pages are scans, without text": scans,
        f"{garbled} of its {len(pages)} pages have fonts that name no letters. Run OCR on it": garbled,
        f"its {attached} attached files are left out": attached,
        "its XFA form is left out. Print it to a new PDF": is_xfa,
    }
    text = _NO_CHARACTER.sub(" ", join_broken_words("\f".join(page.replace("\f", " ") for page in pages)))
    return Converted(first_title(title), text, [loss for loss, count in losses.items() if count])


def _is_a_scan(page: Any, text: str) -> bool:
    if len(text) > _STAMP_CHARS:
        return False
    boxes = [image.get_bounds() for image in page.get_objects([pdfium.FPDF_PAGEOBJ_IMAGE])]
    covered = sum((right - left) * (top - bottom) for left, bottom, right, top in boxes)
    return bool(boxes) and (not text or covered > 0.8 * page.get_width() * page.get_height())


def _annotations(pdf: Any, page: Any) -> Iterator[str]:
    """Yields each filled field as "name: value", and the text of each note."""
    for index in range(pdfium.FPDFPage_GetAnnotCount(page)):
        note = pdfium.FPDFPage_GetAnnot(page, index)
        kind = pdfium.FPDFAnnot_GetSubtype(note)
        if pdfium.FPDFAnnot_GetFlags(note) & pdfium.FPDF_ANNOT_FLAG_HIDDEN:
            text = ""
        elif kind == pdfium.FPDF_ANNOT_WIDGET:
            text = _field(pdf.formenv, note) if pdf.formenv else ""
        else:
            is_a_note = kind not in (pdfium.FPDF_ANNOT_LINK, pdfium.FPDF_ANNOT_POPUP)
            text = _string(pdfium.FPDFAnnot_GetStringValue, note, b"Contents") if is_a_note else ""
        pdfium.FPDFPage_CloseAnnot(note)
        if text:
            yield text


def _field(form: Any, widget: Any) -> str:
    kind = pdfium.FPDFAnnot_GetFormFieldType(form, widget)
    is_a_box = kind in (pdfium.FPDF_FORMFIELD_CHECKBOX, pdfium.FPDF_FORMFIELD_RADIOBUTTON)
    value = _string(pdfium.FPDFAnnot_GetFormFieldValue, form, widget)
    if not value or (is_a_box and not pdfium.FPDFAnnot_IsChecked(form, widget)):
        return ""
    label = _string(pdfium.FPDFAnnot_GetFormFieldAlternateName, form, widget)
    return f"{(label or _string(pdfium.FPDFAnnot_GetFormFieldName, form, widget)).rstrip(':')}: {value}"


def _string(read: Callable[..., int], *arguments: object) -> str:
    size = read(*arguments, None, 0)
    buffer = ctypes.create_string_buffer(size)
    read(*arguments, ctypes.cast(buffer, ctypes.POINTER(pdfium.FPDF_WCHAR)), size)
    return re.sub(r"\r\n?", "\n", buffer.raw.decode("utf-16-le", "replace")).strip("\0").strip()
