"""Reference answers as a signal."""

import json
import math
from decimal import Decimal

import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import read_jsonl, settings, train, write_jsonl
from tgrpo.core.records import Entry, Evidence, Match, Question, Verdict
from tgrpo.core.settings.config import RewardSettings
from tgrpo.rewards import scoring
from tgrpo.rewards.base import Method
from tgrpo.rewards.methods.references import matches_exactly, word_f1
from tgrpo.rewards.scoring import score_group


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


def pairs(table):
    return [pair.strip().split(" | ") for line in table.strip().splitlines() for pair in line.split(" ¦ ")]


DIFFERENT = """
    5 | .5 ¦ 35 | 3,5 ¦ 12 | 1-2 ¦ -$40 | $40 ¦ <5 | >5 ¦ O+ | O- ¦ C++ | C# ¦ 105 | 10⁵ ¦ C | C# ¦ O | O- ¦ A | A+
    A | A* ¦ 12 | 1–2 ¦ 1-2 | 2-1 ¦ 5 | <5 ¦ ≤5 | <5 ¦ 5 | 5+ ¦ 23 | 2*3 ¦ 23 | 2^3 ¦ 10⁻⁵ | 10⁵ ¦ 1e-5 | 1e5
    11/2 | 1½ ¦ 100 | 1.00 ¦ $5 | 5% ¦ $5 | €5 ¦ $5 | $6 ¦ 123 | 1,2,3 ¦ 1.2.10 | 1.2.1 ¦ 1,500 | 1.5 ¦ 0,500 | 500
    510 | 5'10" ¦ 00501 | 501 ¦ Na+ | Na ¦ x+y | xy ¦ ±5 | 5 ¦ 5 | −5 ¦ -.5 | .5 ¦ 1:30 | 130 ¦ 102 | 10₂
    AB+ | AB− ¦ $.50 | $50 ¦ F# | F ¦ 10 | 1
"""
EQUAL = """
    16 | 16.00 ¦ 2.5 | 2.50 ¦ 0.5 | .5 ¦ -5 | –5 ¦ -5 | −5 ¦ 3.5 | 3,5 ¦ 1234.5 | 1,234.50 ¦ 1234.5 | 1.234,5
    5 | +5 ¦ 5 | 5. ¦ 1000000 | 1 000 000 ¦ 1000000 | 1.000.000 ¦ 100000 | 1,00,000 ¦ 1-2 | 1 – 2 ¦ 10^5 | 10⁵
    10^-5 | 10⁻⁵ ¦ -$40 | $-40.00 ¦ $40 | 40 ¦ 50% | 50 % ¦ 50% | 50 ¦ €5 | 5 € ¦ <5 | < 5 ¦ <=5 | ≤5 ¦ O- | o−
    C++ | c++. ¦ H2O | H₂O ¦ m2 | m² ¦ 1/2 | ½ ¦ COVID-19 | covid19 ¦ Oslo | **Oslo** ¦ US | *US* ¦ US | **US**
    5 | **5** ¦ Oslo | <Oslo> ¦ 1 | #1 ¦ 2x3 | 2 × 3 ¦ 2.5 km | 2.50 km ¦ x+y | x + y ¦ 5 | ５ ¦ 5 | - 5
    Jean-Paul | Jean–Paul ¦ May 4, 2021 | May 4 2021 ¦ 5 | $5$ ¦ -0.5 | -.50 ¦ 5 | (5) ¦ 0 | 0.0
"""


@pytest.mark.parametrize(("reference", "answer"), pairs(DIFFERENT))
def test_signs_symbols_and_decimal_points_count(reference, answer):
    assert (matches_exactly(answer, [reference]), word_f1(answer, [reference]) < 1) == (0, True)


@pytest.mark.parametrize(("reference", "answer"), pairs(EQUAL))
def test_the_way_of_writing_a_number_does_not_count(reference, answer):
    assert (matches_exactly(answer, [reference]), word_f1(answer, [reference])) == (1, 1)


@st.composite
def written(draw, number):
    whole, _, decimals = f"{abs(number):,f}".partition(".")
    decimals += "0" * draw(st.integers(0, 2))
    separator, point = draw(st.sampled_from([("", "."), (",", "."), ("\u202f", "."), ("'", "."), ("", ",")]))
    decimals += "0" * (point == "," and len(decimals) == 3)  # 1,500 has thousands
    whole = "" if whole == "0" and decimals and point == "." and draw(st.booleans()) else whole.replace(",", separator)
    sign = draw(st.sampled_from("-−–" if number < 0 else ["", "+"]))
    return draw(st.sampled_from(["{}", "{}.", "({})", "**{}**"])).format(
        sign + whole + point * bool(decimals) + decimals
    )


@given(st.data(), st.integers(-(10**8), 10**8), st.integers(0, 4), st.sampled_from([1, 1, -1, 10, Decimal("0.1")]))
def test_numbers_match_exactly_when_their_values_are_equal(data, digits, places, factor):
    one = Decimal(digits).scaleb(-places)
    answer, reference = data.draw(written(one)), data.draw(written(one * factor))
    assert matches_exactly(answer, [reference]) == word_f1(answer, [reference]) == (one == one * factor)


@pytest.mark.parametrize("missing", [None, math.nan, math.inf])
def test_an_answer_without_a_total_is_left_out(monkeypatch, missing):
    def scored(*totals):
        method = Method(lambda settings, evidence: {"reward": totals, "part": totals})
        monkeypatch.setattr(scoring, "method_named", lambda name: method)
        evidence = Evidence(question=Question(id="", query="?"), entries=[Entry(answer=str(t)) for t in totals])
        return score_group(RewardSettings(f1_weight=1), evidence)

    assert scored(missing, 1, 3).advantages == (0, *scored(1, 3).advantages)
    assert scored(missing, 1, 3).rewards == (None, 1, 3)
    assert scored(missing, missing).advantages == (0, 0)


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


@pytest.mark.slow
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
    assert ["Christiania" in state for state in states] == [False, False, True, True]
