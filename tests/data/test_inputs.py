"""Users' data files: ordinary ones work, and broken ones are named."""

import json
import os
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.conftest import file_with, saved_as
from tests.harness import write_jsonl
from tgrpo.agents.screening import overlong
from tgrpo.agents.tasks.research import RESEARCH
from tgrpo.core.errors import InputError
from tgrpo.core.files import json_line
from tgrpo.core.records import Message, Question, Rubric
from tgrpo.core.text import printable
from tgrpo.data.questions import read_questions
from tgrpo.data.rows import read_rows
from tgrpo.training.demonstrations import read_demonstrations

RUBRIC = {"title": "T", "description": "D", "dimension": "Depth", "importance": "critical"}


@saved_as
def test_data_as_people_save_it(save):
    text = '{"Query": "潮\u2028汐?", "RUBRICS": "Is right."}\n{"id": 7.0, "query": "Why?", "rubrics": null}\n'
    assert read_questions(file_with("data.JSONL", save(text))) == [
        Question(id="0", query="潮\u2028汐?", rubrics=[Rubric(description="Is right.")]),
        Question(id="7", query="Why?"),
    ]


def test_both_schemas_in_all_three_formats():
    recipe = {"id": "6259", "query": "Why?", "rubrics": [RUBRIC], "data_source": "x"}
    authors = {"reward_model": {"ground_truth": {"query": "Why?", "rubrics": [RUBRIC]}}, "extra_info": {"index": 6259}}
    for row in (recipe, authors):
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), "data.parquet")
        files = [Path("data.parquet"), write_jsonl("a.jsonl", [row]), file_with("a.json", json.dumps([row], indent=2))]
        assert [[question.without_extras() for question in read_questions(file)] for file in files] == [
            [Question(id="6259", query="Why?", rubrics=[RUBRIC])]
        ] * 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"query": "a"}\n\n{"query": "b"\n{"query": "c"}', "line 3: not valid JSON"),
        ('[\n{"query": "a"},\n{"query" "b"}]', "line 3: not valid JSON"),
        ('{"query": "a"}\n{"frage": "b"}', 'line 2: "query" must .* has: frage'),
        ('{"query": "a", "rubric": [{"text": "b", "points": "many"}]}', "rubric 1: its points must be a number"),
        ('{"query": "a", "rubrics": [{"points": 1}]}', "line 1, rubric 1"),
        ('{"query": "\\ud800"}', "line 1: unusable JSON"),
        ('{"query": "a"}\n"b"', "line 2: expected a JSON object"),
        ("[" * 100_000, "line 1: unusable JSON"),
        (b'{"query": "a"}\n{"query": "caf\xe9"}', "line 2: this is not UTF-8"),
        (b"PAR1 cut short", "damaged Parquet"),
        ("\n", "holds no rows"),
    ],
    ids=range(11),
)
def test_broken_data_is_named(content, message):
    with pytest.raises(InputError, match=message):
        read_questions(file_with("data.jsonl", content))


def test_a_huge_file_is_refused_unread():
    os.truncate(file_with("huge.jsonl", ""), 2**30)
    with pytest.raises(InputError, match="over the limit of 500 MB"):
        read_questions(Path("huge.jsonl"))


@given(st.lists(st.dictionaries(st.sampled_from("abc"), st.text()), min_size=1))
def test_written_lines_read_back(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "rows.jsonl"
    path.write_bytes(b"".join(map(json_line, rows)))
    assert [row for _, row in read_rows(path)] == rows
    assert len(path.read_text().splitlines()) == len(rows)


def test_a_warm_start_may_not_teach_a_broken_format():
    with pytest.raises(InputError, match=r"line 1: .* \(no_search\)"):
        read_demonstrations(
            write_jsonl("warm.jsonl", [{"query": "a", "transcript": "<think>a</think><answer>b</answer>"}]), RESEARCH
        )


def test_the_authors_validation_file(public_data, tokenizer):
    questions = read_questions(public_data / "train_new_val_05.parquet")
    skipped = overlong(questions, tokenizer, RESEARCH, RESEARCH.system_prompt, 4096)
    assert (len(questions), [len(questions[index].query) > 56_000 for index in skipped]) == (441, [True])


@given(words=st.lists(st.sampled_from(["a ", "潮", "<|im_end|>", "🌊"]), max_size=60), limit=st.integers(10, 150))
def test_the_length_filter_is_exact(tokenizer, words, limit):
    query = "".join(words)
    too_long = len(tokenizer.encode(tokenizer.render("s", [Message(role="user", content=query)]))) > limit
    assert overlong([Question(id="", query=query)], tokenizer, RESEARCH, "s", limit) == [0] * too_long


def test_control_codes_are_shown_not_obeyed():
    assert printable("a\x1b[2J\rb\n潮") == "a\\x1b[2J\\rb\n潮"
