"""The judge audit and the length-bias studies."""

import asyncio
import math
import random

import pytest

from tests.simulation import noisy_judge, rewards_under, simulate, verdict_of
from tgrpo.core.settings.config import RewardSettings
from tgrpo.rewards.audits.audit import Tournament, audit
from tgrpo.rewards.audits.length_bias import FACTORS, correlation_study, rephrasing_study
from tgrpo.rewards.ratings import count_wins


def audited(length_bias=0.0, **judge):
    draws, tournaments = random.Random(1), []
    for seed in range(40):
        answers = ["x" * draws.randint(500, 5000) + str(slot) for slot in range(8)]
        strengths = {answer: draws.gauss(0, 1) + length_bias * math.log(len(answer)) for answer in answers}
        tournaments.append(
            Tournament(
                answers, *asyncio.run(simulate(RewardSettings(), answers, noisy_judge(strengths, seed, **judge)))
            )
        )
    return asyncio.run(audit(RewardSettings(), tournaments))


@pytest.mark.parametrize(
    ("planted", "found"),
    [
        ({"position_bias": 0}, []),
        ({"position_bias": 0.7}, ["Position bias"]),
        ({"position_bias": 0, "length_bias": 1}, ["Length bias"]),
        ({"position_bias": 0, "sharpness": 0}, ["Inconsistency"]),
    ],
)
def test_the_audit_finds_what_was_planted_and_nothing_else(planted, found):
    assert [finding.partition(":")[0] for finding in audited(**planted).findings] == found


def test_the_audit_recommends_fewer_matches_only_for_a_sharp_judge():
    assert "reward.schedule = sparse" in audited(noise=0.1).recommendation
    assert "Keep the round robin" in audited(noise=2.5).recommendation


def test_a_judge_that_always_picks_the_first_is_cancelled_by_both_orders_and_reported():
    answers, always_first = list("abcdefgh"), lambda *_: verdict_of(0.9, probabilities=False)
    assert set(rewards_under(RewardSettings(both_orders=True), answers, always_first)) == {0.5}
    matches, _ = asyncio.run(simulate(RewardSettings(), answers, always_first))
    assert set(count_wins(8, matches)) == {3, 4}
    assert "first wins 100%" in asyncio.run(audit(RewardSettings(), [Tournament(answers, matches)] * 8)).findings[0]


@pytest.mark.parametrize(("slope", "biased"), [(0, False), (0.1, True)])
def test_the_length_studies(slope, biased):
    draws = random.Random(0)
    sampled = correlation_study([[(n, slope * n / 4 + draws.gauss(0, 0.1)) for n in range(16)] for _ in range(20)])
    levels = [draws.random() for _ in range(20)]
    rephrased = rephrasing_study([{f: level + slope * f + draws.gauss(0, 0.02) for f in FACTORS} for level in levels])
    assert (sampled["within_prompt_p"] < 0.01, rephrased["friedman_p"] < 0.01) == (biased, biased)
