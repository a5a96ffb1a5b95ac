"""Reference answers as a signal."""

import json

import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import read_jsonl, settings, train, write_jsonl
from tgrpo.records import Entry, Evidence, Match, Question, Verdict
from tgrpo.rewards.references import matches_exactly, word_f1
from tgrpo.rewards.scoring import score_group
from tgrpo.settings.config import RewardSettings


@pytest.mark.parametrize(
    ("answer", "references", "exact", "f1"),
    [
        ("the U.S.", ["Peru", "US"], 1, 1),
        ("New York City", ["New York"], 0, 0.8),
        ("1,000", ["1000"], 1, 1),
        ("3.5", ["35"], 0, 0),
        ("-5", ["5"], 0, 0),
        ("A", ["a"], 1, 1),
        ("the", ["A"], 0, 0),
        ("", ["?"], 0, 0),
        ("肖亮。", ["肖亮"], 1, 1),
        ("肖亮教授", ["肖亮"], 0, 2 / 3),
        ("दिन", ["दान"], 0, 0),
        ('<cite id="S1">Oslo</cite>', ["Oslo"], 1, 1),
    ],
)
def test_exact_match_and_f1(answer, references, exact, f1):
    assert (matches_exactly(answer, references), word_f1(answer, references)) == (exact, pytest.approx(f1))


@given(st.text(), st.text())
def test_f1_is_symmetric_and_at_least_exact_match(one, other):
    assert matches_exactly(one, [other]) <= word_f1(one, [other]) == word_f1(other, [one]) <= 1


def test_they_mix_with_the_tournament():
    evidence = Evidence(
        question=Question(id="", query="?", answers=["Oslo"]),
        entries=[Entry(answer="Oslo"), Entry(answer="In Oslo, Norway")],
        matches=[Match(first=0, second=1, verdict=Verdict(winner=1))],
    )
    mixed = RewardSettings(exact_match_weight=2, f1_weight=1, format_weight=0)
    assert score_group(mixed, evidence).rewards == (0 + 2 + 1, 1 + 0 + 0.5)


def test_search_r1s_file_trains_as_it_is_with_no_judge(hosted, standin):
    standin.trio._report = lambda tag, rng: rng.choice(["Oslo", "Bergen"])
    prompt = [{"role": "user", "content": "Use <search> and <answer>. Question: capital?\n"}]
    row = {"question": "capital?", "prompt": prompt, "reward_model": {"ground_truth": {"target": ["oslo"]}}}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row] * 2), "nq.parquet")
    hosted.environment.pop("TOURNAMENT_JUDGE_API_KEY")
    said = hosted.run(*train(steps=1, reward__method="exact_match"), "--data", "nq.parquet").err
    assert "0 with rubrics, 2 with reference answers" in said
    assert "short answers" in said
    for line in read_jsonl(hosted.run_folder() / "judge.jsonl"):
        assert line["exact_match_rewards"] == [float(answer == "Oslo") for answer in line["answers"]]
    assert hosted.metrics()[0]["train/examples"]
    assert "has no reference answer" in hosted.run(*train(name="other", reward__method="f1"), status=2).err


def test_a_judge_sees_references_only_when_asked_and_other_columns_cost_nothing(hosted, standin):
    group = {"query": "Capital?", "answers": ["Oslo", "Bergen"]}
    hosted.run("rank", write_jsonl("a.jsonl", [group]))
    hosted.run("rank", file := write_jsonl("a.jsonl", [group | {"reference_answer": "Christiania", "note": "x"}]))
    hosted.run("rank", file, *settings(judge__show_references=True))
    states = [json.dumps(request.json["state"]) for request in standin.world.requests["judge"]]
    assert ["Christiania" in state for state in states] == [False, True]
