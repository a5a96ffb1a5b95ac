"""How the time to read a reply or a transcript grows with its length. FUZZ_SECONDS=600 also fuzzes both."""

import os
import random
import time
from contextlib import suppress

from benchmarks.rig import header, row
from tests.agents import test_transcripts
from tests.rewards import test_replies
from tgrpo.agents.tasks.chat import CHAT
from tgrpo.agents.tasks.citing import CITING, claims_in
from tgrpo.agents.tasks.grounded import GROUNDED
from tgrpo.core.schema import Usage
from tgrpo.models.chat.replies import ChatReply
from tgrpo.rewards.judges.chat import read_grade, read_verdict


def read_reply(text):
    for read in (read_verdict, lambda reply: read_grade(2, reply)):
        with suppress(ValueError):
            read(ChatReply(text, [], Usage())).model_dump_json()


def read_transcript(text):
    for task in (CITING, CHAT, GROUNDED):
        assert task.read_transcript(text).answer in text
    claims_in(text)


PARSERS = {
    "Replies": (read_reply, test_replies.FRAGMENTS, ['{"winners": [1], "why": X}', "X", '{"winners":X']),
    "Transcripts": (read_transcript, test_transcripts.FRAGMENTS, ["X", "<answer><cite id=X", "<think>X"]),
}


def seconds(read, text):
    times = []
    for _ in range(3):
        started = time.process_time()
        read(text)
        times.append(time.process_time() - started)
    return min(times)


def fuzz(read, fragments, limit):
    draws, deadline, count = random.Random(0), time.monotonic() + limit, 0
    while time.monotonic() < deadline:
        pieces = draws.choices(fragments, k=draws.choice((4, 12, 40, 200)))
        pieces.insert(draws.randrange(len(pieces)), chr(draws.randrange(0xD800)))
        try:
            read("".join(pieces))
        except Exception as error:
            raise AssertionError(repr("".join(pieces))) from error
        count += 1
    return count


def main():
    header("Parser", "Inputs", "Median time ratio, 50 KB to 5 KB", "Worst", "Its pattern", "Slowest at 50 KB", "Fuzzed")
    for name, (read, fragments, frames) in PARSERS.items():
        draws = random.Random(0)
        units = [*fragments, *("".join(draws.sample(fragments, 2)) for _ in range(60)), "</call_tool><tool_output>"]
        results = []
        for frame in frames:
            for unit in units:
                short, long = (seconds(read, frame.replace("X", unit * (n // len(unit)))) for n in (5000, 50_000))
                results.append((long / max(short, 1e-4), long, frame.replace("X", f"({unit})*")))
        results.sort()
        fuzzed = fuzz(read, fragments, float(os.environ.get("FUZZ_SECONDS", "0")))
        median, (worst, _, pattern), slowest = results[len(results) // 2][0], results[-1], max(r[1] for r in results)
        row(name, len(results), f"{median:.1f}", f"{worst:.1f}", repr(pattern), f"{slowest:.2f} s", fuzzed)
