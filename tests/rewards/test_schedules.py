"""Schedules, fitted strengths and TournO's rewards."""

import asyncio
import json
import math
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.simulation import noisy_judge, rewards_under, simulate, verdict_of
from tgrpo.core.records import Match
from tgrpo.core.settings.config import RewardSettings
from tgrpo.rewards.methods.pointwise import mixture, on_tourno_scale
from tgrpo.rewards.ratings import count_wins, elo_ratings
from tgrpo.rewards.schedules import most_calls, sparse_pairs
from tgrpo.rewards.scoring import advantages
from tgrpo.rewards.signal import judged
from tgrpo.rewards.tournament import min_max, tournament_rewards

CASES = json.loads((Path(__file__).parents[1] / "golden/tourno.json").read_text())["cases"]
SCHEDULES = ("round_robin", "knockout", "elo", "sparse")
any_answers = st.lists(st.sampled_from(["", *"abcdefghijklmnopqrst"]), min_size=2, max_size=12)
any_settings = st.builds(
    RewardSettings,
    schedule=st.sampled_from(SCHEDULES),
    verdicts=st.sampled_from(["hard", "soft"]),
    repeats=st.integers(1, 4),
)


def golden(prefix):
    chosen = [case for case in CASES if case["name"].startswith(prefix) and "quirk" not in case]
    return pytest.mark.parametrize(("given", "expected"), [(case["input"], case["expected"]) for case in chosen])


def replayed(given, pairs):
    return [Match(first=a, second=b, verdict=verdict_of(given["p_first_wins"][a][b])) for a, b in pairs]


def alphabetical(first, second):
    return verdict_of(1 / (1 + math.exp((ord(first) - ord(second)) / 5)))


@golden("rr_")
def test_round_robin_wins_match_tourno(given, expected):
    size = len(given["completions"])
    wins = count_wins(size, replayed(given, expected["shown_pairs"]))
    assert [won / (size - 1) for won in wins] == pytest.approx(expected["round_robin"])


@golden("elo_")
def test_elo_updates_match_tourno(given, expected):
    matches = replayed(given, [pair for batch in given["rounds"] for pair in batch])
    assert min_max(elo_ratings(given["n"], matches)) == pytest.approx(expected["rewards"])
    assert len(matches) == most_calls(RewardSettings(schedule="elo"), given["n"])


@golden("mixture_")
def test_the_mixture_matches_tourno(given, expected):
    pointwise = [on_tourno_scale(raw, given["rubric_points"]) for raw in given["raw_pointwise"]]
    assert pointwise == pytest.approx(expected["pointwise"])
    assert mixture(pointwise, given["pairwise_rewards"], given["alpha"]) == pytest.approx(expected["mixed"])


def test_advantages_without_the_std():
    assert advantages([1, 2, 6], divide_by_std=False) == [-2, -1, 3]


@given(any_answers, st.sampled_from(["hard", "soft"]), st.randoms(use_true_random=False))
def test_relabelling_does_not_change_a_round_robin(answers, verdicts, draws):
    options, order = (
        RewardSettings(verdicts=verdicts, both_orders=True),
        draws.sample(range(len(answers)), len(answers)),
    )
    judge = noisy_judge({answer: ord(answer or "a") / 10 for answer in answers}, seed=0)
    rewards = rewards_under(options, answers, judge)
    assert rewards_under(options, [answers[slot] for slot in order], judge) == pytest.approx(
        [rewards[slot] for slot in order]
    )
    # In one order, this holds for a judge that position does not sway.
    one_order = rewards_under(RewardSettings(), answers, alphabetical)
    assert rewards_under(RewardSettings(), [answers[slot] for slot in order], alphabetical) == [
        one_order[slot] for slot in order
    ]


@given(any_answers, st.sampled_from(SCHEDULES), st.floats(0.51, 1), st.booleans())
def test_a_judge_that_always_prefers_the_first_gives_no_soft_advantage(answers, schedule, p_first, probabilities):
    options = RewardSettings(schedule=schedule, verdicts="soft")
    rewards = rewards_under(options, answers, lambda *_: verdict_of(p_first, probabilities=probabilities))
    assert len({reward for answer, reward in zip(answers, rewards, strict=True) if answer}) <= 1


@given(any_settings, any_answers)
def test_no_schedule_exceeds_its_budget_and_blanks_come_last(options, answers):
    matches, rematch = asyncio.run(simulate(options, answers, alphabetical))
    rewards = tournament_rewards(options, answers, matches, rematch)
    assert len(judged(matches)) <= most_calls(options, len(answers))
    assert all(0 <= reward <= 1 if answer else reward == 0 for answer, reward in zip(answers, rewards, strict=True))
    if options.is_fitted:
        assert len(set(zip(answers, rewards, strict=True))) == len(set(answers))  # copies are rewarded alike
        assert all(answers) or all(reward > 0 for answer, reward in zip(answers, rewards, strict=True) if answer)


@pytest.mark.parametrize("size", [2, 3, 64])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_soft_verdicts_rank_a_biased_judges_answers(schedule, size):
    strengths = {f"answer {n}": 2 * n / size for n in range(size)}
    rewards = rewards_under(
        RewardSettings(schedule=schedule, verdicts="soft"), list(strengths), noisy_judge(strengths, 0, noise=0)
    )
    assert sum(rewards[size // 2 :]) / (size - size // 2) > sum(rewards[: size // 2]) / (size // 2) + 0.3


@settings(max_examples=40)
@given(st.integers(3, 64), st.floats(1, 4), st.randoms(use_true_random=False))
def test_a_sparse_design_is_connected_and_balanced(size, each, draws):
    budget = min(int(size * each), math.comb(size, 2))
    pairs = sparse_pairs(size, budget, draws)
    assert len({frozenset(pair) for pair in pairs}) == len(pairs) == budget
    firsts, seconds = (Counter(pair[side] for pair in pairs) for side in (0, 1))
    assert all(abs(firsts[entrant] - seconds[entrant]) <= 1 for entrant in range(size))
    assert max((firsts + seconds).values()) - min((firsts + seconds).values()) <= 2
    reached = {0}
    for _ in range(size):
        reached |= {entrant for pair in pairs if reached & set(pair) for entrant in pair}
    assert len(reached) == size


def test_answers_that_cannot_be_told_apart_get_no_advantage():
    assert set(
        rewards_under(RewardSettings(verdicts="soft"), list("abcd"), lambda a, b: verdict_of(0.6 + 0.01 * (a < b)))
    ) == {0.5}
