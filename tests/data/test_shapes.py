"""Questions in the row shapes of this field, and in tables as people save them."""

import csv
import io
import json
import logging
from datetime import date
from pathlib import Path

import openpyxl
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.conftest import file_with, saved_as
from tests.harness import write_jsonl
from tgrpo.core.errors import InputError
from tgrpo.core.records import Message, Question, Rubric
from tgrpo.core.settings.config import Config, DataSettings
from tgrpo.data.questions import QuestionReader, as_row, read_questions
from tgrpo.data.spreadsheets import write_rows
from tgrpo.rewards.given_groups import answer_groups_from

ASKED = [{"role": "user", "content": "Why?"}]
WRAPPED = [{"role": "user", "content": "Call <search> q </search>, then write <answer>. Question: Why?\n"}]
POINTS = {"rubrics": [Rubric(description="Says why.", points=5)]}
PLAIN = {"rubrics": [Rubric(description="Says why.")]}
CRITERIA = [{"criterion": "Says why.", "points": 5}]
SHAPES = {
    "verl": ({"prompt": ASKED, "reward_model": {"ground_truth": "", "rubrics": CRITERIA}}, POINTS),
    "extra_info": ({"prompt": ASKED, "extra_info": {"rubrics": CRITERIA, "index": 9}}, POINTS | {"id": "9"}),
    "another agent's prompt": ({"prompt": [{"role": "user", "content": "Use f(). Why?"}], "question": "Why?"}, {}),
    "the same, nested": (
        {"prompt": [{"role": "system", "content": "f"}, *ASKED], "extra_info": {"question": "Why?"}},
        {},
    ),
    "Search-R1": (
        {"prompt": WRAPPED, "reward_model": {"ground_truth": {"target": ["A", "B"]}, "style": "rule"}},
        {"answers": ["A", "B"], "metadata": {"reward_model": {"style": "rule"}}},
    ),
    "FlashRAG": ({"id": "t_0", "question": "Why?", "golden_answers": ["A"]}, {"id": "t_0", "answers": ["A"]}),
    "ResearchQA": ({"query": "Why?", "rubric": [{"rubric_item": "Says why.", "type": ["x"]}]}, PLAIN),
    "HealthBench": ({"prompt": ASKED, "prompt_id": "p", "rubrics": CRITERIA}, POINTS | {"id": "p"}),
    "DR Tulu": ({"messages": ASKED, "ground_truth": json.dumps({"query": "Why?", "rubrics": CRITERIA})}, POINTS),
    "its short answers": ({"messages": ASKED, "ground_truth": '["A", "B"]'}, {"answers": ["A", "B"]}),
    "TRL": ({"prompt": "Why?", "solution": 42, "Topic": "x"}, {"answers": ["42"], "metadata": {"topic": "x"}}),
    "an answered chat": ({"messages": [*ASKED, {"role": "assistant", "content": "A"}]}, {"answers": ["A"]}),
    "a preference pair": ({"chosen": [*ASKED, {"role": "assistant", "content": "A"}]}, {"answers": ["A"]}),
    "ShareGPT": ({"conversations": [{"from": "human", "value": "Why?"}]}, {}),
    "SQuAD": ({"question": "Why?", "answers": {"text": ["A", "A"], "answer_start": [1, 1]}}, {"answers": ["A"]}),
    "a list for each field": ({"query": "Why?", "rubrics": {"criterion": ["Says why."], "points": [5]}}, POINTS),
    "an interval": ({"Question": "Why?", "Reference Answer": "[0, 1]"}, {"answers": ["[0, 1]"]}),
    "an answer of zero": ({"question": "Why?", "answer": 0}, {"answers": ["0"]}),
    "other passages": ({"query": "Why?", "passages": [{"a": 1}]}, {"metadata": {"passages": [{"a": 1}]}}),
}


@pytest.mark.parametrize(("row", "fields"), SHAPES.values(), ids=SHAPES)
def test_each_shape_in_each_format(row, fields):
    expected = [Question(**{"id": "0", "query": "Why?"} | fields)]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), "a.parquet")
    for file in (write_jsonl("a.jsonl", [row]), Path("a.parquet"), write_jsonl("again.jsonl", map(as_row, expected))):
        assert read_questions(file) == expected
    if not isinstance(row.get("passages"), list):
        for spell in (json.dumps, repr):  # as pandas saves nested values
            cells = [value if isinstance(value, str) else spell(value) for value in row.values()]
            assert read_questions(table("a.csv", [list(row), cells])) == expected


def test_a_longer_conversation_is_kept():
    turns = [*ASKED, {"role": "assistant", "content": "So."}, {"role": "user", "content": "And?"}]
    (question,) = read_questions(write_jsonl("a.jsonl", [{"prompt": turns, "question": "And?"}]))
    assert question.messages == tuple(Message(**turn) for turn in turns)


def table(name, rows, separator=",", save=str.encode):
    if name.endswith(".xlsx"):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.create_sheet("Notes").append(["Written in spring."])
        book.save(name)
        return Path(name)
    csv.writer(text := io.StringIO(), delimiter=separator, lineterminator="\n").writerows(rows)
    return file_with(name, save(text.getvalue()))


HEADER = ["ID", " Question ", "Rubrics", "Answer", "Due"]
ROWS = [[7, 'Why "so", then; 潮?', "- Says why.\n2. Is brief.", 1999, date(2026, 1, 2)], [8, "How?", None, "A|B", None]]
TWO = [Rubric(description="Says why."), Rubric(description="Is brief.")]
READ = [
    Question(id="7", query='Why "so", then; 潮?', rubrics=TWO, answers=["1999"], metadata={"due": "2026-01-02"}),
    Question(id="8", query="How?", answers=["A|B"]),
]
LAYOUTS = {
    "clean": [HEADER, *ROWS],
    "titles": [["Questions"], ["Exported, in May", "by us"], [], HEADER, *ROWS],
    "gaps": [[None, *HEADER, None], [None] * 7, [None, *ROWS[0], None], [], [None, *ROWS[1], None]],
    "joined": [HEADER, ROWS[0], HEADER, ROWS[1]],
}


@pytest.mark.parametrize("rows", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize(
    ("name", "separator"), [("a.xlsx", ""), ("a.csv", ","), ("a.CSV", ";"), ("a.txt", "\t"), ("a", "|")]
)
def test_tables_in_any_layout(rows, name, separator):
    assert read_questions(table(name, rows, separator)) == READ


@saved_as
def test_tables_in_any_encoding(save):
    assert read_questions(table("a.csv", LAYOUTS["clean"], ";", save)) == READ


@pytest.mark.parametrize(
    "text",
    [
        "question,rubric 1,rubric 2,rubric 3\nWhy?,Says why.,,Is brief.",
        "question,rubric,rubric\nWhy?,Says why.,Is brief.",
        "sep=;\nquestion;rubric\nWhy?;Says why.\nWhy?;Is brief.",
        "question, criterion\nWhy?, Says why.\n, Is brief.",
        "question,rubrics\nWhy?,\"['Says why.'\n 'Is brief.']\"",
    ],
)
def test_several_rubrics_in_a_table(text):
    assert read_questions(file_with("a.csv", text)) == [Question(id="0", query="Why?", rubrics=TWO)]


@pytest.mark.parametrize(
    ("name", "header"), [("a.csv", "Question\n"), ("a.tsv", "Questions\n\nquestion\n"), ("a.txt", "")]
)
def test_a_lone_column_keeps_its_commas_and_quotes(name, header):
    asked = ["Why, then; how?", '"Hamlet" is by whom?']
    assert [question.query for question in read_questions(file_with(name, header + "\n".join(asked)))] == asked


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("question,answer\nWhy, then?,A", "line 2: it has 3 cells, but the header has 2"),
        ('question,answer\n"Why?,A\nHow?,B', "line 2: a quote does not end"),
        ('question,answer\n"a\nb",A\n,B', 'line 4: "question" must hold the question'),
        ("Frage;Antwort\nWarum, so?;A", "has: frage, antwort. To use another column, add --set data.columns.query"),
        ('question,rubrics\nWhy?,"[{""a"": 1"', "line 2: the rubrics begin as a JSON list"),
        ("question,answer\n", "holds no rows"),
        (b"PK\x03\x04 cut short", "cannot be read as a workbook"),
    ],
)
def test_an_ambiguous_table_is_named(text, message):
    with pytest.raises(InputError, match=message):
        read_questions(file_with("a.csv", text))


def test_a_data_frames_whole_numbers_and_a_line_that_is_a_columns_name():
    (question,) = read_questions(file_with("a.csv", ",id,question,answer\n0,7.0,When?,1999.0"))
    assert (question.id, question.answers) == ("7", ("1999.0", "1999"))
    assert len(read_questions(file_with("a.txt", "Why?\nproblem\nHow?"))) == 3


def test_two_sheets_of_questions_need_a_choice():
    book = openpyxl.load_workbook(table("a.xlsx", LAYOUTS["clean"]))
    book.copy_worksheet(book.active).title = "Spare"
    book.save("a.xlsx")
    with pytest.raises(InputError, match=r"Sheet, Spare\..*data\.sheet"):
        read_questions(Path("a.xlsx"))
    assert read_questions(Path("a.xlsx"), DataSettings(sheet="spare")) == READ


def test_it_says_what_it_read(caplog):
    file = file_with("a.csv", "Meine Fragen\nFrage;Grading notes;answer\nWarum?;Sagt warum.;A\nWie?;;")
    caplog.set_level(logging.INFO, "tgrpo")
    read_questions(file, DataSettings(columns={"query": "FRAGE"}))
    assert caplog.messages == [
        "Read 2 rows of a.csv: 1 with rubrics, 1 with reference answers. "
        "Columns: query from frage; rubrics from grading_notes; answers from answer."
    ]
    assert read_questions(file, DataSettings(columns={"query": "Frage", "rubrics": "grading_notes"}))[0].rubrics
    with pytest.raises(InputError, match=r"data\.columns\.rubrics: .* Did you mean grading_notes"):
        read_questions(file, DataSettings(columns={"query": "Frage", "rubrics": "grading note"}))


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "Why?", "chosen": "A", "rejected": "B"},
        {"prompt": ASKED} | {k: [{"role": "assistant", "content": v}] for k, v in (("chosen", "A"), ("rejected", "B"))},
        {k: [*ASKED, {"role": "assistant", "content": v}] for k, v in (("chosen", "A"), ("rejected", "B"))},
        {"question": "Why?", "response a": "A", "response b": "B", "response c": None},
        {"query": "Why?", "answers": "['A', 'B']"},
    ],
)
def test_a_pair_is_a_group_of_two(row):
    (group,) = answer_groups_from([("line 1", row)], Config(), QuestionReader())
    assert (group.question, [entry.answer for entry in group.entries]) == (Question(id="0", query="Why?"), ["A", "B"])


CELLS = st.text("ab ,;|\t\"'\n潮", max_size=8).map(lambda text: f"x{text}x")


@given(rows=st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=4), separator=st.sampled_from(",;\t|"))
def test_any_text_comes_back_from_a_table(tmp_path_factory, rows, separator):
    file = table(str(tmp_path_factory.getbasetemp() / "any.csv"), [("question", "answer"), *rows], separator)
    assert [(question.query, *question.answers) for question in read_questions(file)] == rows


KEYS = st.sampled_from(
    ["query", "prompt", "rubrics", "answers", "reward_model", "ground_truth", "role", "content", "id"]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-5, 5) | st.sampled_from(["", "user", "[1]", "{", "a"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
)


@given(st.dictionaries(KEYS, VALUES))
def test_any_row_is_read_or_named(row):
    try:
        assert QuestionReader().read(row, "line 1", 0).query
    except InputError as error:
        assert str(error).startswith("line 1")  # noqa: PT017


def test_a_spreadsheet_that_we_write_keeps_text_as_text():
    texts = ["=1+1", " @cmd", "-2+3", "007", "http://example.com", "<r>a</r>", "x" * 40_000]
    rows = [{"=name": text} for text in texts]
    write_rows(Path("a.xlsx"), rows)
    grid = list(openpyxl.load_workbook("a.xlsx").active.rows)
    assert {cell.data_type for row in grid for cell in row if cell.value} == {"s"}
    assert ["".join(cell.value or "" for cell in row) for row in grid[1:]] == texts
    write_rows(Path("a.csv"), rows)
    written = [row[0] for row in csv.reader(io.StringIO(Path("a.csv").read_text("utf-8-sig")))]
    assert written == ["'=name", "'=1+1", "' @cmd", "'-2+3", *texts[3:]]
