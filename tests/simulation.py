"""Tournaments under a simulated judge, with no queue."""

import asyncio
import math
import random

from tests.standin.judges import list_scores
from tgrpo.core.records import Listing, ListVerdict, Match, Verdict
from tgrpo.rewards.listwise import orders, overlapping_lists
from tgrpo.rewards.tournament import play_rematch, play_tournament, tournament_rewards, walkover


def verdict_of(p_first, *, probabilities=True):
    winner = None if p_first == 0.5 else int(p_first < 0.5)
    return Verdict(winner=winner, p_first=p_first if probabilities else None)


def noisy_judge(strengths, seed, *, sharpness=1.5, noise=0.7, position_bias=0.7):
    """As the stand-in's: half of its noise is a taste for one of a pair, and half is new for each order."""

    def judge(first, second):
        taste = random.Random(f"{seed} {sorted((first, second))}").gauss(0, noise) * (1 if first < second else -1)
        fresh = random.Random(f"{seed} {first} {second}").gauss(0, noise)
        logit = sharpness * (strengths[first] - strengths[second]) + position_bias + taste + fresh
        return verdict_of(round(1 / (1 + math.exp(-logit)), 2))

    return judge


async def simulate(settings, answers, judge, seed=0):
    """Returns the matches and any rematch. `judge` takes the two answers and gives a verdict."""

    async def answer(slot):
        return answers[slot]

    async def play(a, b):
        return walkover(a, b, (answers[a], answers[b])) or Match(
            first=a, second=b, verdict=judge(answers[a], answers[b])
        )

    matches = await play_tournament(settings, len(answers), answer, play, seed)
    return matches, await play_rematch(settings, answers, matches, play)


def simulated_lists(qualities, repeats, seed, room=None):
    """Returns the lists of a judge that adds 3 points to whatever comes first. `room` answers fit in one."""
    draws, size = random.Random(seed), len(qualities)
    shown = [
        each for order in orders(size, repeats, draws) for each in overlapping_lists(order, [1] * size, room or size)
    ]
    return [
        Listing(slots=each, verdict=ListVerdict(scores=list_scores([qualities[n] for n in each], draws)))
        for each in shown
    ]


def rewards_under(options, answers, judge):
    return tournament_rewards(options, answers, *asyncio.run(simulate(options, answers, judge)))
