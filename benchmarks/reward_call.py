"""A warm call of `TournamentReward` on a group of 8 with an instant judge, beside its 28 requests made directly."""

import asyncio
import os
import statistics
import time

import tgrpo
from benchmarks.rig import header, row, simulated
from tgrpo.core.settings.config import JudgeSettings
from tgrpo.core.settings.environment import Environment
from tgrpo.rewards.judges.jev import build
from tgrpo.rewards.schedules import round_robin_pairs

CALLS = 30


def answers(number):
    return [f"[[q={slot - 4:+.2f} #n{number}s{slot}]] " + "Some words of an answer. " * 80 for slot in range(8)]


async def direct_seconds():
    judge, seconds = build(JudgeSettings(backend="jev", model="m", max_input_tokens=30_000), Environment()), []
    for number in range(CALLS + 1):
        texts, question, started = answers(number), tgrpo.Question(id="", query="Why?"), time.perf_counter()
        await asyncio.gather(*(judge.compare(question, texts[a], texts[b]) for a, b in round_robin_pairs(8)))
        seconds.append(time.perf_counter() - started)
    return seconds[1:]


def main():
    with simulated(0) as workspace:
        os.environ.update(workspace.environment | {"XDG_CACHE_HOME": str(workspace.folder)})
        direct, seconds = statistics.median(asyncio.run(direct_seconds())), []
        with tgrpo.TournamentReward() as reward:
            for number in range(CALLS + 1):
                started = time.perf_counter()
                reward(prompts=["Why?"] * 8, completions=answers(number))
                seconds.append(time.perf_counter() - started)
                time.sleep(0.2 + number % 7 / 10)  # a trainer's step lies between two calls
    first, warm = seconds[0], seconds[1:]
    header("First call", "Warm call: median", "Slowest", "The 28 requests alone", "Ratio")
    median = statistics.median(warm)
    row(*(f"{value:.3f} s" for value in (first, median, max(warm), direct)), f"{median / direct:.1f}x")
