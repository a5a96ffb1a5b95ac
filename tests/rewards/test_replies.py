"""The one reader of judges' replies: what it takes, and what it must never guess at."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tgrpo.core.schema import Usage
from tgrpo.evaluation.benchmarks.deep_research.fact import read_citations, read_distinct, read_support
from tgrpo.evaluation.benchmarks.deep_research.race import DIMENSIONS, OVERALL, BenchTask, read_race
from tgrpo.evaluation.benchmarks.grounded import SAME_MEANING
from tgrpo.models.chat.replies import ChatReply
from tgrpo.models.replies import ReplyText, text_block
from tgrpo.rewards.evolution import read_contrast, read_first
from tgrpo.rewards.judges.chat import read_grade, read_verdict

FRAGMENTS = [
    *('{"winners"', '"scores"', "winner", ":", "[", "]", "{", "}", '"', "'", "\\", ",", "1", "2", " or ", "\n", "//"),
    *("```json", "<think>", "</think>", "<|channel|>final<|message|>", "\\ud83d", "true", "null", "1e999", "潮", "“"),
]


def winner(text):
    return read_verdict(ChatReply(text, [], Usage())).winner


@pytest.mark.parametrize(
    "text",
    [
        '{"winners": 2}',
        '{"winners": "2"}',
        '{"Winners": [2.0]}',
        '{"winner": "Answer 2"}',
        '[{"winners": [2]}]',
        '{"result": {"winners": [2]}}',
        '{"winners": [2], "by_rubric": [{"winners": [1]}]}',
        r'{"why": "\(t \le 0\) and \frac{a}{b}", "winners": [2]}',
        r'{"why": "it says {\"winners\": [1]}", "winners": [2]}',
        '{"why": "it ends in </think>", "winners": [2]}',
        '{"why": "a 5" pipe", "winners": [2]}',
        "{'winners': [2],}",
        "{winners: [2]} // 1 is off topic",
        '{"winners": [2] // 1 is off topic\n}',
        "{“winners”: [2]}",
        '```json\n{"winners": [2]\n```',
        '"winners": [2]',
        "2",
        "[2]",
        'The set {x is open. So: {"winners": [2]}. Again: {"winners": 2}',
        '{"winners": [1]}? No.</think>{"winners": [2]}',
        '[THINK]{"winners": [1]}[/THINK]{"winners": [2]}',
        '<|channel|>analysis<|message|>{"winners": [1]}<|end|><|channel|>final<|message|>{"winners": [2]}',
    ],
)
def test_what_has_one_reading_is_read(text):
    assert winner(text) == winner(ReplyText(text, material=text)) == 1
    assert winner(ReplyText(text, material='</think> [/THINK] {"winners": [1]} {"winners": [2]} winner: 2')) == 1


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Answer 2 has merit, but so has answer 1.",
        "12",
        '{"winners": [1]} or {"winners": [2]}',
        '{"winners": [1], "winners": [2]}',
        "{winners: [1], winners: [2]}",
        '{"winners": [1], "winner": 2}',
        '{"winners": 1 or 2}',
        '{"winners": [1] or [2]}',
        '{"winners": [1.5]}',
        '{"winners": []}',
        '{"winners": null}',
        '{"winners": "tie"}',
        '{"draft": {"winners": [2]}, "final": {"winn',
        '<think>A guess is {"winners": [2]}, but',
        '<|channel|>analysis<|message|>{"winners": [2]}',
        '{"a":' * 5000 + '{"winners": [2]}' + "}" * 5000,
    ],
    ids=lambda text: text[:40],
)
def test_what_has_two_readings_or_none_is_no_verdict(text):
    with pytest.raises(ValueError, match=r"JSON|verdict|different"):
        winner(text)


def test_a_text_that_crashes_the_repair_library_is_no_verdict():
    with pytest.raises(ValueError, match="cannot be repaired"):
        read_verdict(ChatReply("winner:2“```json2```", [], Usage()))


def test_grades_rubrics_and_benchmarks_are_read_by_the_same_rules():
    def grade(count, text):
        return read_grade(count, ChatReply(text, [], Usage())).scores

    assert (grade(2, "{Scores: {'2': '1', '1': 2,}}"), grade(1, '{"scores": "2"}')) == ((1, 0.5), (1,))
    for text in ('{"scores": {"0": 2, "1": 2, "2": 0}}', '{"scores": [2, true]}', '{"scores": [2, "nan"]}'):
        with pytest.raises(ValueError, match=r"score|number"):
            grade(2, text)
    assert [
        r.points for r in read_contrast(r'{"negative_rubrics": {"description": "Says \(x\)", "title": null}}').rubrics
    ] == [-1]
    assert read_first("{'rubrics': [{'description': 'a', 'importance': 'Nice to have'}]}").rubrics[0].weight == 1
    assert read_distinct(["a", "b"], '{"keep": "2"}') == ["b"]
    assert read_support(["a"], '{"Results": "Supported"}').results == ("supported",)
    assert len(read_citations('{"citations": [{"Fact": "a", "URL": "b"},]}').citations) == 1
    assert SAME_MEANING.read(None, '{"same": "False"}').yes is False
    assert text_block("<think>I will write <text>x</text></think><text>y</text>") == "y"


def test_race_reads_latex_and_quoted_scores():
    criteria = {name: [{"criterion": "c", "weight": 1}] for name in DIMENSIONS}
    task = BenchTask(id=1, prompt="p", dimension_weight=dict.fromkeys(DIMENSIONS, 0.25), criterions=criteria)
    item = r'[{"criterion": "c", "analysis": "\(t \le 0\)", "article_1_score": "2", "article_2_score": 6}]'
    reply = "{" + ", ".join(f'"{name.title().replace("_", " ")}": {item}' for name in DIMENSIONS) + "}"
    assert read_race(task, reply).scores[OVERALL] == pytest.approx(0.25)


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=30).map("".join))
def test_any_reply_is_read_or_refused_and_never_crashes(text):
    for material in ("", text):
        with suppress(ValueError):
            assert str(winner(ReplyText(text, material)) + 1) in text


@given(
    st.text(), st.text(st.characters(exclude_characters="{<[◁"), max_size=60), st.sampled_from([1, 2]), st.booleans()
)
def test_a_verdict_survives_any_explanation_and_any_prose_around_it(why, prose, label, escaped):
    verdict = json.dumps({"why": why, "winners": [label]}, ensure_ascii=escaped)
    assert winner(f"Well. {prose}\n```json\n{verdict}\n```\n{prose}") == label - 1


@given(st.integers(0, 30))
def test_a_verdict_that_breaks_off_is_never_read_as_another(length):
    with suppress(ValueError):
        assert winner('{"winners": [2], "loser": [1]}'[:length]) == 1
