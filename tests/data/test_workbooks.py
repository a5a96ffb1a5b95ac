"""A workbook is read as it is shown."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import openpyxl
import pytest
import xlwt
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.conftest import file_with
from tests.documents import write_zip
from tgrpo.data.questions import read_questions
from tgrpo.data.workbooks.number_formats import UnknownFormat, shown
from tgrpo.rewards.audits.labels import take_labels

DAY = date(2021, 3, 4)
SHOWN = [
    (0.075, "0.0%", "7.5%"),
    (501, "00000", "00501"),
    (DAY, "d mmmm yyyy", "4 March 2021"),
    (DAY, r"[$-407]d\.\ mmmm\ yyyy;@", "4. März 2021"),
    (DAY, 'yyyy"年"m"月"d"日"', "2021年3月4日"),
    (DAY, "ddd, dd/mm/yy", "Thu, 04/03/21"),
    (datetime.combine(DAY, time(13, 5)), "m/d h:mm AM/PM", "3/4 1:05 PM"),
    (timedelta(hours=26, minutes=3), "[h]:mm", "26:03"),
    (1250000.505, '"$"#,##0.00', "$1,250,000.51"),
    (-3, r"#,##0.00\ [$€-407]", "-3.00 €"),
    (-5, r'_(* #,##0.00_);[Red]_(* \(#,##0.00\);_(* "-"??_);_(@_)', "(5.00)"),
    (1250000, '0.0,," M"', "1.3 M"),
    (99960, "0.0E+00", "1.0E+05"),
    (1.5, "# ?/?", "1 1/2"),
    (0.5, "# ?/8", "4/8"),
    (2125550100, r"[<=9999999]###\-####;\(###\)\ ###\-####", "(212) 555-0100"),
    (12, 'General" kg"', "12 kg"),
]


@pytest.mark.parametrize("suffix", ["xlsx", "xls"])
def test_cells_are_read_as_shown_and_a_merged_one_in_each_row(suffix):
    cases = [case for case in SHOWN if suffix == "xlsx" or not isinstance(case[0], timedelta)]
    if suffix == "xlsx":
        sheet = (book := openpyxl.Workbook()).active
        for row, (value, code, _) in enumerate([("answer", "General", ""), *cases], 3):
            sheet.cell(row, 2, f"Q{row}" if row > 3 else "question")
            sheet.cell(row, 3, value).number_format = code
        sheet["D3"], sheet["D4"] = "rubric", "Is exact."
        sheet.merge_cells("D4:D5")
    else:
        sheet = (book := xlwt.Workbook()).add_sheet("A")
        for row, (value, code, _) in enumerate([("answer", "General", ""), *cases], 2):
            sheet.write(row, 1, f"Q{row}" if row > 2 else "question")
            sheet.write(row, 2, value, xlwt.easyxf(num_format_str=code))
        sheet.write(2, 3, "rubric")
        sheet.write_merge(3, 4, 3, 3, "Is exact.")
    book.save(f"a.{suffix}")
    questions = read_questions(Path(f"a.{suffix}"))
    assert [question.answers for question in questions] == [(text,) for *_, text in cases]
    assert [len(question.rubrics) for question in questions[:3]] == [1, 1, 0]


def test_an_ods_file_is_read_as_shown():
    def cell(text, kind='office:value-type="string"'):
        return f"<table:table-cell {kind}><text:p>{text}</text:p></table:table-cell>"

    share = cell("7,5 %", 'office:value-type="percentage" office:value="0.075"')
    merged = cell("Is exact.", 'office:value-type="string" table:number-rows-spanned="2"')
    rows = [cell("question") + cell("rubric") + cell("answer"), cell("A?") + merged + share]
    rows.append(cell("B?") + "<table:covered-table-cell/>" + share)
    spaces = " ".join(f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text"))
    table = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    content = (
        f'<office:document-content {spaces}><table:table table:name="A">{table}</table:table></office:document-content>'
    )
    kind = "application/vnd.oasis.opendocument.spreadsheet"
    write_zip("a.ods", {"mimetype": kind, "META-INF/manifest.xml": "<manifest/>", "content.xml": content})
    assert [(len(q.rubrics), q.answers) for q in read_questions(Path("a.ods"))] == [(1, ("7,5 %",))] * 2


def test_points_are_the_stored_number_and_what_is_not_read_is_told(caplog):
    sheet = (book := openpyxl.Workbook()).active
    for row in (["question", "rubric", "points", "answer"], ["A?", "Is so.", 0.25, "=1+1"], ["B?", "Is so.", 2.5, DAY]):
        sheet.append(row)
    sheet["C2"].number_format, sheet["C3"].number_format, sheet["D3"].number_format = "0%", "0", "ggge/m/d"
    book.save("a.xlsx")
    assert [(q.rubrics[0].points, q.answers) for q in read_questions(Path("a.xlsx"))] == [
        (0.25, ()),
        (2.5, ("2021-03-04",)),
    ]
    assert "1 formulas have no saved result" in caplog.text
    assert "format ggge/m/d are read as they are stored" in caplog.text


def test_points_in_scientific_notation():
    assert read_questions(file_with("a.csv", "question,rubric,points\nA?,Is so.,2.5E+00"))[0].rubrics[0].points == 2.5


@pytest.mark.parametrize("word", ["n/a", "N/A", "#N/A", "NA", "-"])
def test_a_label_that_does_not_apply_is_an_empty_cell(word):
    for cells, scores in [
        ({"score 1": "3", "score 2": word}, [3, None]),
        ({"scores": [3, word]}, [3, None]),
        ({"label": word}, [None, None]),
    ]:
        assert take_labels(("row 2", cells))[1].scores(2) == scores


@settings(max_examples=50, derandomize=True)
@given(st.integers(-(10**12), 10**12), st.sampled_from(["0.00", "#,##0.00", "00000.00#", "0%", "0.000000000000E+00"]))
def test_a_shown_number_keeps_its_value(cents, code):
    text = shown(cents / 100, code).replace(",", "")
    assert Decimal(text.rstrip("%")) * (1 if "%" in code else 100) == cents


@settings(max_examples=100, derandomize=True)
@given(st.sampled_from([0, -1.5, 1e300, DAY, time(9)]), st.text('0#?.,%/E+-;"\\[]<$_ mdhs8', max_size=8))
def test_any_code_is_shown_or_unknown(value, code):
    try:
        assert isinstance(shown(value, code), str)
    except UnknownFormat:
        assert code
