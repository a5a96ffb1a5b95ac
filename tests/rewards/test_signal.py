"""Under every schedule, chance is never paid as merit."""

import asyncio
import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.simulation import noisy_judge, simulate, verdict_of
from tgrpo.core.records import Entry, Evidence, Grade, Match, Question, Rubric, Verdict
from tgrpo.core.settings.config import RewardSettings
from tgrpo.rewards.evolution import sift
from tgrpo.rewards.ratings import fitted_strengths
from tgrpo.rewards.scoring import score_group

SCHEDULES = ("round_robin", "knockout", "elo", "sparse")
any_settings = st.builds(
    RewardSettings,
    schedule=st.sampled_from(SCHEDULES),
    verdicts=st.sampled_from(["hard", "soft"]),
    repeats=st.integers(1, 4),
    both_orders=st.booleans(),
)
any_answers = st.lists(st.sampled_from(["", *"abcdefghij"]), min_size=2, max_size=12)
seeds = st.integers(0, 1000)


def scored(options, answers, judge, seed=0):
    matches, rematch = asyncio.run(simulate(options, answers, judge, seed))
    entries = [Entry(answer=answer) for answer in answers]
    return score_group(
        options, Evidence(question=Question(id="", query="q"), entries=entries, matches=matches, rematch=rematch)
    )


def of_real(answers, score):
    return {advantage for answer, advantage in zip(answers, score.advantages, strict=True) if answer}


@given(any_settings, st.integers(2, 16), seeds)
def test_identical_answers_and_ties_give_nothing_and_are_named(options, size, seed):
    same = scored(options, ["a"] * size, None, seed)
    tied = scored(options, list(map(str, range(size))), lambda *_: Verdict(winner=None), seed)
    assert (set(same.advantages), same.no_signal, set(tied.advantages), tied.no_signal) == (
        {0},
        "identical",
        {0},
        "ties",
    )


@pytest.mark.parametrize("position", [0, 1])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_eight_answers_before_a_judge_that_picks_one_position(schedule, position):
    for seed in range(100):
        score = scored(RewardSettings(schedule=schedule), list("abcdefgh"), lambda *_: Verdict(winner=position), seed)
        assert (set(score.advantages), score.no_signal) == ({0}, "one_position")


@settings(max_examples=400)
@given(any_settings, any_answers, st.sampled_from([0, 1]), st.booleans(), seeds)
def test_one_position_separates_no_real_answers_whatever_its_confidence(
    options, answers, position, probabilities, seed
):
    def judge(*pair):
        return verdict_of(abs(position - random.Random(f"{seed}{pair}").uniform(0.51, 1)), probabilities=probabilities)

    assert len(of_real(answers, scored(options, answers, judge, seed))) <= 1


@settings(max_examples=300)
@given(any_settings, any_answers, seeds)
def test_copies_get_one_advantage_and_all_sum_to_zero(options, answers, seed):
    score = scored(options, answers, noisy_judge({answer: ord(answer or "a") / 3 for answer in answers}, seed), seed)
    assert len(set(zip(answers, score.advantages, strict=True))) == len(set(answers))
    assert math.fsum(score.advantages) == pytest.approx(0, abs=1e-6)


@given(st.sampled_from(["round_robin", "knockout", "elo"]), st.permutations(["best", "b", "c", "d"]), seeds)
def test_an_honest_judge_keeps_its_signal_wherever_the_best_answer_stands(schedule, answers, seed):
    score = scored(
        RewardSettings(schedule=schedule),
        [a * (a != "d") for a in answers],
        lambda a, b: Verdict(winner=int(a != "best" and (b == "best" or b < a))),
        seed,
    )
    assert (score.no_signal, score.advantages[answers.index("best")] >= score.advantages[answers.index("d")]) == (
        "",
        True,
    )


def test_the_default_is_28_matches_and_needs_no_rematch():
    matches, rematch = asyncio.run(simulate(RewardSettings(), list("abcdefgh"), lambda *_: Verdict(winner=0)))
    assert (len(matches), rematch) == (28, None)


def test_rubrics_are_kept_for_separating_real_answers():
    met_by_all, separating = Rubric(description="all"), Rubric(description="some")
    grades = [None] * 4 + [Grade(scores=[1, score]) for score in (0, 0, 0, 0.5)]
    assert sift([met_by_all], [separating], grades, 1).kept == (separating,)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("repeats", [1, 5])
def test_one_pair_in_one_order_proves_no_strength(repeats):
    matches = [Match(first=0, second=1, verdict=Verdict(winner=0, p_first=0.9))] * repeats
    assert fitted_strengths(2, matches, soft=True) == [0, 0]
