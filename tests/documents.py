"""Documents as other programs write them."""

import docx
from fpdf import FPDF
from PIL import Image


def write_pdf(path, *pages, title="", password=None):
    """A page of None is a scan."""
    pdf = FPDF()
    pdf.set_font("Helvetica")
    pdf.set_title(title)
    if password:
        pdf.set_encryption(owner_password=password, user_password=password)
    for text in pages:
        pdf.add_page()
        pdf.image(Image.new("L", (8, 8))) if text is None else pdf.multi_cell(0, 6, text)
    pdf.output(str(path))


def write_docx(path, title, text, table=()):
    document = docx.Document()
    document.add_heading(title, 0)
    document.add_paragraph(text)
    if table:
        for cell, content in zip(document.add_table(1, len(table)).rows[0].cells, table, strict=True):
            cell.text = content
    document.save(path)


def write_html(path, title, text):
    path.write_text(f"<html><head><title>{title}</title></head><body><nav>Home</nav><p>{text}</p></body></html>")
