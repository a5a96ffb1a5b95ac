"""Each format gives the text that its reader sees."""

import json
from pathlib import Path

import docx
import pptx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.conftest import file_with
from tests.documents import write_pdf, write_raw_docx, write_raw_pdf, write_zip
from tgrpo.data.conversion.formats import convert
from tgrpo.data.conversion.markdown import convert_markdown
from tgrpo.data.conversion.web_pages import convert_html

HTML = {
    "10<sup>5</sup> in 1987<sup><a href=#n>3</a></sup>, x<sup>n+1</sup>": "10^5 in 1987^3, x^(n+1)",
    "H<sub>2</sub>O, 101<sub>2</sub>, 4<sup>th</sup>": "H2O, 101_2, 4th",
    "10<span style='vertical-align:super'>5</span>": "10^5",
    "<del>40</del><ins>55</ins>": "~~40~~ 55",
    "a<p style='DISPLAY: none'>b<p hidden>c<p style='visibility:hidden'>d": "a",
    "<style>.x{display:none} @media print{p{display:none}}</style><p>a<p class=x>b": "a",
    "<style>body{display:none;visibility:hidden}</style><p>a": "a",
    "<html><body><p>a</p></body></html><p>b": "a\n\nb",
    "<ol start=4><li>a<li>b</ol>": "4. a\n5. b",
    "<ol type=I start=4><li><p>a</ol><ol reversed><li>b<li>c</ol>": "IV. a\n\n2. b\n\n1. c",
    "<table><tr><td rowspan=2>a<td colspan=2>b<tr><td><p>c<p>d<td>e|f</table>": (
        "| a | b | b |\n| --- | --- | --- |\n| a | c d | e｜f |"
    ),
    "<table><tr><td><h2>A</h2>b<td>c</table>": "## A\n\nb\n\nc",
    "<math><mfrac><mrow><mi>a</mi><mo>+</mo><mn>1</mn></mrow><msqrt><mn>2</mn></msqrt></mfrac></math>": (
        "$(a+1)/(sqrt(2))$"
    ),
    "<a href=/x>a_b*</a> <img src='data:,AA' alt=Map><pre># c\n d</pre>": "a_b* Map\n\n```\n# c\n d\n```",
}


@pytest.mark.parametrize(("markup", "text"), HTML.items())
def test_html(markup, text):
    assert convert_html(markup.encode()).text == text


@pytest.mark.parametrize(
    ("declared", "saved", "text"),
    [("gb2312", "gbk", "陶喆"), ("iso-8859-1", "cp1252", "5 €"), ("shift_jis", "cp932", "①番"), ("", "utf-8", "café")],
)
def test_a_charset_is_read_as_a_browser_reads_it(declared, saved, text):
    assert convert_html(f'<meta charset="{declared}"><p>{text}'.encode(saved)).text == text


@pytest.mark.parametrize(
    ("name", "source", "title", "text"),
    [
        ("a.md", "---\ntitle: 'npm: ci'\nby: Ada\n---\n\n### Synopsis", "npm: ci", "by: Ada\n\n### Synopsis"),
        ("a.md", '+++\ntitle = "Tides"\n+++\nHigh.', "Tides", "High."),
        ("a.md", "Tides\n=====\n\nLow\n---", "Tides", "# Tides\n\n## Low"),
        (
            "a.md",
            "~~~sh\n# comment\n~~~\n\n    # more\n\n# Real",
            "Real",
            "```sh\n# comment\n```\n\n```\n# more\n```\n\n# Real",
        ),
        (
            "a.md",
            "[![CI](a.svg)](b) [c][d] e[1][2] `[f](g)` h\\_i 10<sup>5</sup>\n\n[d]: /d",
            "",
            "CI c e[1][2] `[f](g)` h_i 10^5",
        ),
        ("a.md", '<h1 align="center">Tides</h1>\n\n## Use', "Tides", "# Tides\n\n## Use"),
        ("a.mdx", "import A from 'a'\n\n# Tides\n\n<A title=\"Mind\">the gap</A>", "Tides", "# Tides\n\nMind the gap"),
        (
            "a.rst",
            "Tides\n=====\n\nSee :ref:`this <x>`, 10\\ :sup:`5`.\n\nUse\n---\n\n.. code-block:: sh\n   :linenos:\n\n"
            "   # go\n\n.. function:: rise(by)\n\n   Lifts.",
            "Tides",
            "# Tides\n\nSee this, 10^5.\n\n## Use\n\n```\n# go\n```\n\nrise(by)\n\nLifts.",
        ),
    ],
)
def test_marked_up_text(name, source, title, text):
    found = convert(file_with(name, source))
    assert (found.title, found.text) == (title, text)


def test_rst_reads_no_other_file_and_says_so():
    file_with("other.txt", "Secret.")
    found = convert(file_with("a.rst", "Open.\n\n.. include:: other.txt"))
    assert (found.text, len(found.losses)) == ("Open.", 1)


MARKS = ["\n", "\n\n", "# ", "- ", "> ", "`", "```\n", "    ", "===", "*", "[", "]", "$", "\\", "|", "<b>", " "]


@settings(max_examples=60, derandomize=True)
@given(st.lists(st.sampled_from(MARKS), max_size=12))
def test_no_word_of_markdown_is_lost_or_repeated(marks):
    text = convert_markdown("".join(f"w{number}x{mark}" for number, mark in enumerate(marks))).text
    assert [text.count(f"w{number}x") for number in range(len(marks))] == [1] * len(marks)


TAGS = [
    "<table>",
    "<tr>",
    "<td rowspan=2>",
    "<th>",
    "</table>",
    "<ol type=a>",
    "<li>",
    "<sup>",
    "<del>",
    "<h1>",
    "<pre>",
]


@settings(max_examples=60, derandomize=True)
@given(st.lists(st.sampled_from([*TAGS, "<caption>", "</html>", "<math>", "<mi>"]), max_size=12))
def test_no_word_of_tag_soup_is_lost(tags):
    text = convert_html("".join(f"{tag}w{number}x" for number, tag in enumerate(tags))).text
    assert all(f"w{number}x" in text for number in range(len(tags)))


def test_a_notebook_gives_prose_code_and_outputs():
    outputs = [
        {"text": ["\x1b[1m4\n"]},
        {"data": {"image/png": "AA", "text/plain": "<Figure>"}},
        {"ename": "E", "evalue": "no"},
    ]
    cells = [
        {"cell_type": "markdown", "source": ["# Sums"]},
        {"cell_type": "code", "source": "2+2", "outputs": outputs},
    ]
    found = convert(file_with("a.ipynb", json.dumps({"cells": cells, "metadata": {"language_info": {"name": "r"}}})))
    assert (found.title, found.text) == ("Sums", "# Sums\n\n```r\n2+2\n```\n\n```\n4\n```\n\n```\nE: no\n```")
    assert found.losses == ["1 of its outputs are pictures or widgets, without text"]


def test_an_ebook_is_read_in_its_own_order():
    package = """<package><metadata><title>Tides</title></metadata><manifest><item id="a" href="a%20a.xhtml"/>
    <item id="b" href="b.xhtml"/></manifest><spine><itemref idref="b"/><itemref idref="a"/></spine></package>"""
    members = {"META-INF/container.xml": '<c><rootfile full-path="x/p.opf"/></c>', "x/p.opf": package}
    write_zip("a.epub", members | {"x/a a.xhtml": "<p>10<sup>5</sup></p>", "x/b.xhtml": "<title/><h1>Été</h1>"})
    found = convert(Path("a.epub"))
    assert (found.title, found.text) == ("Tides", "# Été\n\n10^5")


def run(text, look=""):
    return f'<w:r><w:rPr>{look}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def test_word_keeps_what_carries_meaning():
    up, item = (
        '<w:vertAlign w:val="superscript"/>',
        '<w:pPr><w:numPr><w:ilvl w:val="0"/><w:numId w:val="1"/></w:numPr></w:pPr>',
    )
    paragraphs = [
        run("10") + run("1", up) + run("2", up) + run(" unseen", "<w:vanish/>"),
        f"<w:del><w:r><w:delText>40</w:delText></w:r></w:del><w:ins>{run('55')}</w:ins>"
        '<w:r><w:footnoteReference w:id="2"/></w:r>',
        run("So ")
        + "<m:oMath><m:f><m:num><m:r><m:t>a</m:t></m:r></m:num><m:den><m:r><m:t>b</m:t></m:r></m:den></m:f></m:oMath>",
        item + run("Mix"),
        f"<w:r><w:pict><v:shape><v:textbox><w:txbxContent><w:p>{run('Boxed')}</w:p></w:txbxContent>"
        "</v:textbox></v:shape></w:pict></w:r>",
        item + run("Bake"),
    ]
    write_raw_docx(
        "a.docx",
        "".join(f"<w:p>{each}</w:p>" for each in paragraphs),
        footnotes=f'<w:footnote w:id="2"><w:p>{run("Net.")}</w:p></w:footnote>',
        header=f"<w:p>{run('Draft')}</w:p>",
        numbering='<w:abstractNum w:abstractNumId="0"><w:lvl w:ilvl="0"><w:start w:val="4"/><w:numFmt w:val="decimal"/>'
        '<w:lvlText w:val="%1."/></w:lvl></w:abstractNum><w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num>',
    )
    expected = ["10^12", "55[^1]", r"So $\frac{a}{b}$", "4. Mix", "Boxed", "5. Bake", "[^1]: Net.", "Draft"]
    assert convert(Path("a.docx")).text.split("\n\n") == expected


def test_a_word_cell_that_spans_rows_is_in_each():
    document = docx.Document()
    table = document.add_table(2, 2)
    table.cell(0, 0).merge(table.cell(1, 0)).text, table.cell(0, 1).text, table.cell(1, 1).text = "North", "1", "2"
    document.save("a.docx")
    assert convert(Path("a.docx")).text == "| North | 1 |\n| --- | --- |\n| North | 2 |"


def test_slides_have_headings_and_notes():
    deck = pptx.Presentation()
    first, second = (deck.slides.add_slide(deck.slide_layouts[layout]) for layout in (5, 6))
    first.shapes.title.text, first.notes_slide.notes_text_frame.text = "Tides", "Speak up."
    (paragraph,) = second.shapes.add_textbox(0, 0, 9, 9).text_frame.paragraphs
    paragraph.add_run().text, (power := paragraph.add_run()).text = "10", "5"
    power.font._element.set("baseline", "30000")
    deck.save("a.pptx")
    found = convert(Path("a.pptx"))
    assert (found.title, found.text) == ("Tides", "## Tides\n\nSpeak up.\n\n## Untitled slide\n\n10^5")


def pdf_text(lines, **options):
    write_raw_pdf(Path("a.pdf"), b"BT /F 12 Tf 14 TL 50 700 Td %b ET" % lines, **options)
    return convert(Path("a.pdf")).text


def test_a_pdfs_hyphens_and_powers():
    lines = b"(Dr Smith-) Tj (Okafor does well-known mainte-) ' (nance, well-) ' (known: 10) ' /F 8 Tf 5 Ts (5) Tj"
    text = "Dr Smith-Okafor does well-known maintenance, well-known: 10^5 or 105"
    assert pdf_text(lines + b" /F 12 Tf 0 Ts ( or 105) Tj") == text


@pytest.mark.parametrize("ligature", ["لا", "\ufefb"])
def test_a_pdfs_lam_alef(ligature):
    glyphs = {"a": "م", "b": ligature, "c": "س", "d": "ل", "e": "ا"}  # fmt: skip
    assert pdf_text(b"(abcde) Tj", glyphs=glyphs) == "السلام"


def test_a_pdfs_filled_form_and_notes():
    parts = ["Widget/FT/Tx/T(f1)/TU(Surname)/V(Okafor)", "Widget/FT/Tx/T(f2)", "Text/Contents(Checked)"]
    annotations = "".join(f"<</Type/Annot/Rect[9 9 99 29]/Subtype/{part}>>" for part in parts)
    assert pdf_text(b"(Claim) Tj", annotations=annotations) == "Claim\nSurname: Okafor\nChecked"


def test_a_pdfs_empty_pages_keep_their_place():
    write_pdf("a.pdf", "", "Two", "", "Four")
    assert convert(Path("a.pdf")).text == "\fTwo\f\fFour"
