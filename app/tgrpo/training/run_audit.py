"""What a judge audit reads from a run, and where the paid studies are kept."""

import math
from collections.abc import Iterator
from pathlib import Path

import orjson

from tgrpo.core.files import json_document
from tgrpo.core.ownership import write_output
from tgrpo.core.records import Question, Rollout
from tgrpo.rewards.audits.audit import Audit, Tournament, audit
from tgrpo.rewards.listwise import implied_matches
from tgrpo.runtime.journal import Journal
from tgrpo.training.commits import commits_in, groups_in
from tgrpo.training.run import read_experiment

MAX_MATCHES = 12_000
AUDIT_FOLDER = "audit"
Studies = dict[str, dict[str, float]]


def read_tournaments(journal: Journal) -> Iterator[tuple[Question, Tournament]]:
    """Yields the groups of steps spread evenly over the run, up to about MAX_MATCHES matches."""
    commits = commits_in(journal)[1:]
    pairs = math.comb(read_experiment(journal).config.rollout.group_size, 2)
    matches = sum(each.metrics["judge/comparisons"] + pairs * each.metrics.get("judge/lists", 0) for each in commits)
    stride = max(math.ceil(matches / MAX_MATCHES), 1)
    for commit in commits[::-stride]:
        for group in groups_in(journal, commit.step):
            answers = [rollout.entry.answer for rollout in journal.results(group.rollouts, Rollout)]
            if group.score:
                yield group.question, Tournament(answers, group.matches or implied_matches(group.lists), group.rematch)


async def audit_of(journal: Journal) -> Audit:
    tournaments = [tournament for _, tournament in read_tournaments(journal)]
    return await audit(read_experiment(journal).config.reward, tournaments)


def paid_studies(run_folder: Path) -> Studies:
    path = run_folder / AUDIT_FOLDER / "studies.json"
    return dict(orjson.loads(path.read_bytes())["studies"]) if path.is_file() else {}


def keep_studies(run_folder: Path, studies: Studies) -> None:
    content = {"format_version": 1, "studies": paid_studies(run_folder) | studies}
    write_output(run_folder / AUDIT_FOLDER / "studies.json", json_document(content))
