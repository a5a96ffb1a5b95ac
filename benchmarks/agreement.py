"""How well each schedule's rewards agree with people, against judge calls. The real judges need TGRPO_TEST_DATA."""

import asyncio
import os
import random
import statistics
import tempfile
from collections import defaultdict
from itertools import permutations
from pathlib import Path

from benchmarks import flan_judge
from benchmarks.rig import header, row
from tests.harness import read_jsonl, write_jsonl
from tests.simulation import noisy_judge, simulated_lists
from tgrpo.core.intervals import mean_interval
from tgrpo.core.records import Match
from tgrpo.rewards.audits.agreement import JudgedGroup, trials_of
from tgrpo.rewards.audits.labels import Labels
from tgrpo.rewards.audits.replay import correlation
from tgrpo.session.configuring import Invocation
from tgrpo.session.label_audit import read_labelled

SIMULATED_GROUPS = 400


def groups_in(file):
    return [group for _, group in read_labelled(Invocation.from_python(None, None), file).groups]


def simulated(noise, *, with_lists=False):
    draws = random.Random(0)
    for seed in range(SIMULATED_GROUPS):
        qualities = {str(slot): draws.gauss(0, 1) for slot in range(8)}
        judge, labels = noisy_judge(qualities, seed, noise=noise), list(qualities.values())
        matches = {
            (a, b): Match(first=a, second=b, verdict=judge(str(a), str(b))) for a, b in permutations(range(8), 2)
        }
        lists = {repeats: simulated_lists(labels, repeats, seed) for repeats in (1, 2, 4) if with_lists}
        yield JudgedGroup(list(qualities), labels, matches, lists)


def shown(values, sign=""):
    found = mean_interval(list(values))
    return f"{found.mean:{sign}.2f} ({found.low:{sign}.2f} to {found.high:{sign}.2f})"


def table(title, groups):
    """The last column is paired, so its intervals are narrower than the one before suggests."""
    print(f"\n{title}: {len(groups)} groups\n")
    trials = asyncio.run(trials_of(groups))
    usual = next(iter(trials.values()))
    header("Schedule", "Calls", "Agreement", "Against the hard round robin")
    for name, each in trials.items():
        gaps = (own.agreement - other.agreement for own, other in zip(each, usual, strict=True))
        calls = statistics.fmean(trial.calls for trial in each)
        row(name.replace("reward.", ""), f"{calls:.0f}", shown(trial.agreement for trial in each), shown(gaps, "+"))


def one_vote_against_two(group):
    """Each pair has three votes. They carry no names, so the first of each is not always one person's."""
    by_pair = defaultdict(list)
    for vote in group["human"]:
        by_pair[frozenset(vote[:2])].append(vote)

    def scores(*places):
        votes = [cast[place] for cast in by_pair.values() for place in places if place < len(cast)]
        return Labels("", {"votes": votes}, is_preference_pair=False).scores(len(group["answers"]))

    sides = [(scores(*{0, 1, 2} - {place}), scores(place)) for place in range(3)]
    return statistics.fmean(correlation(*pair) if len(set(pair[0])) > 1 else 0 for pair in sides)


def main():
    if folder := os.environ.get("TGRPO_TEST_DATA"):
        votes = Path(folder, "vicuna80/groups.jsonl")
        table("GPT-4 against people's votes", groups_in(votes))
        print(f"\nOne vote on each pair against the other two: {shown(map(one_vote_against_two, read_jsonl(votes)))}")
        with tempfile.TemporaryDirectory() as scratch:
            rows = flan_judge.judged_rows(Path(folder, "topical_chat.json"))
            table(
                f"{flan_judge.MODEL} against people's ratings",
                groups_in(write_jsonl(Path(scratch, "rows.jsonl"), rows)),
            )
    table("A simulated judge against true quality", list(simulated(0.7, with_lists=True)))
    table("A noisier simulated judge against true quality", list(simulated(2.0)))
