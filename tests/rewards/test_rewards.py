"""The round robin, rewards and advantages."""

import math
import statistics
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tgrpo.core.records import Entry, Evidence, Match, Question, Verdict
from tgrpo.core.settings.config import RewardSettings
from tgrpo.rewards.schedules import round_robin_pairs
from tgrpo.rewards.scoring import advantages, score_group
from tgrpo.rewards.tournament import walkover


def played(answers, beats):
    return [
        walkover(a, b, (answers[a], answers[b])) or Match(first=a, second=b, verdict=Verdict(winner=int(beats(b, a))))
        for a, b in round_robin_pairs(len(answers))
    ]


def scored(entries, matches):
    return score_group(RewardSettings(), Evidence(question=Question(id="", query=""), entries=entries, matches=matches))


def test_eight_rollouts_play_28_matches_and_lead_3_or_4():
    pairs = round_robin_pairs(8)
    assert len(pairs) == 28
    assert sorted(Counter(first for first, _ in pairs).values()) == [3, 3, 3, 3, 4, 4, 4, 4]


@given(st.integers(2, 64))
def test_every_pair_meets_once_in_balanced_order(size):
    pairs = round_robin_pairs(size)
    assert len({frozenset(pair) for pair in pairs}) == len(pairs) == math.comb(size, 2)
    leads = Counter(first for first, _ in pairs)
    assert all(abs(2 * leads[entrant] - (size - 1)) <= 1 for entrant in range(size))


def test_a_blank_forfeits_and_equals_tie():
    assert (walkover(0, 1, ("", "a")).winner, walkover(0, 1, ("a", "")).winner) == (1, 0)
    assert walkover(0, 1, ("", "")).winner is walkover(0, 1, ("a", "a")).winner is None
    assert walkover(0, 1, ("a", "b")) is None


def test_a_worked_group():
    answers = ["best", "good", "poor", ""]
    entries = [Entry(answer=a, format=f) for a, f in zip(answers, ["ok", "no_search", "ok", "no_answer"], strict=True)]
    score = scored(entries, played(answers, lambda a, b: a < b))
    assert score.wins == (3, 2, 1, 0)
    assert score.rewards == pytest.approx([2, 2 / 3, 4 / 3, 0])
    spread = statistics.stdev(score.rewards) + 1e-6
    assert score.advantages == pytest.approx([(reward - 1) / spread for reward in score.rewards])


@pytest.mark.parametrize(("answer", "reward"), [("same", 0.5), ("", 0.0)])
def test_a_group_of_equals_has_no_signal(answer, reward):
    score = scored([Entry(answer=answer)] * 8, played([answer] * 8, None))
    assert (set(score.tournament), set(score.advantages)) == ({reward}, {0.0})


@pytest.mark.parametrize("missing", [None, math.nan, math.inf])
def test_a_missing_reward_is_excluded_rather_than_zero(missing):
    unit = 1 / (math.sqrt(2) + 1e-6)
    assert advantages([1, missing, 3]) == pytest.approx([-unit, 0, unit])
    assert advantages([1]) == advantages([missing]) == [0]


def test_rounding_residue_is_no_signal():
    assert advantages([0.35] * 8) == advantages([0.1 + 0.2] + [0.3] * 7) == [0] * 8
    assert max(map(abs, advantages([0.35] * 7 + [0.95]))) < 2.5


@given(st.lists(st.floats(-10, 10), min_size=2, max_size=64))
def test_advantages_are_centred_bounded_and_ordered(rewards):
    result = advantages(rewards)
    assert abs(sum(result)) < 0.1
    assert max(map(abs, result)) <= math.sqrt(len(rewards))
    assert [value for _, value in sorted(zip(rewards, result, strict=True))] == sorted(result)
