"""Documents as other programs write them."""

import zipfile
import zlib

import docx
from docx.oxml.ns import nsdecls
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


def write_raw_pdf(path, content, glyphs=None, annotations=""):
    """One page that draws `content`. `glyphs` gives the text that each of the font's letters stands for."""
    pairs = "".join(f"<{ord(code):02x}> <{text.encode('utf-16-be').hex()}>\n" for code, text in (glyphs or {}).items())
    codes = f"1 begincodespacerange <00> <ff> endcodespacerange {len(glyphs or {})} beginbfchar\n{pairs}endbfchar"
    streams = (zlib.compress(content), zlib.compress(f"begincmap {codes} endcmap".encode()))
    font = f"<</Type/Font/Subtype/Type1/BaseFont/Helvetica{'/ToUnicode 5 0 R' if glyphs else ''}>>"
    page = f"/MediaBox[0 0 600 800]/Contents 4 0 R/Resources<</Font<</F {font}>>>>/Annots[{annotations}]"
    objects = [
        b"<</Type/Catalog/Pages 2 0 R/AcroForm<</Fields[]>>>>",
        b"<</Type/Pages/Kids[3 0 R]/Count 1>>",
        f"<</Type/Page/Parent 2 0 R{page}>>".encode(),
        *(b"<</Length %d/Filter/FlateDecode>>stream\n%b\nendstream" % (len(each), each) for each in streams),
    ]
    body, table = b"%PDF-1.7\n", b"xref\n0 6\n0000000000 65535 f \n"
    for number, each in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(body)
        body += b"%d 0 obj\n%b\nendobj\n" % (number, each)
    path.write_bytes(body + table + b"trailer\n<</Size 6/Root 1 0 R>>\nstartxref\n%d\n%%%%EOF" % len(body))


def write_docx(path, title, text, table=()):
    document = docx.Document()
    document.add_heading(title, 0)
    document.add_paragraph(text)
    if table:
        for cell, content in zip(document.add_table(1, len(table)).rows[0].cells, table, strict=True):
            cell.text = content
    document.save(path)


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def write_raw_docx(path, body, **parts):
    """`body` and each of `parts`, such as footnotes or numbering, is the XML inside that part's root."""
    spaces = nsdecls("w", "m", "r") + ' xmlns:v="urn:schemas-microsoft-com:vml"'
    kinds = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"

    def links(targets):
        each = "".join(f'<Relationship Id="{k}" Type="{kinds}/{k}" Target="{v}.xml"/>' for k, v in targets.items())
        return f'<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">{each}</Relationships>'

    roots = {"header": "hdr", "footer": "ftr"}
    members = {
        "[Content_Types].xml": '<Types xmlns="http://schemas.openxmlformats.org/package/2006/content-types"/>',
        "_rels/.rels": links({"officeDocument": "word/document"}),
        "word/_rels/document.xml.rels": links({name: name for name in parts}),
        "word/document.xml": f"<w:document {spaces}><w:body>{body}</w:body></w:document>",
    }
    for name, xml in parts.items():
        members[f"word/{name}.xml"] = f"<w:{roots.get(name, name)} {spaces}>{xml}</w:{roots.get(name, name)}>"
    write_zip(path, members)


def write_html(path, title, text):
    path.write_text(f"<html><head><title>{title}</title></head><body><nav>Home</nav><p>{text}</p></body></html>")
