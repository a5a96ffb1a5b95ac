"""What a judge audit reads from a run, and where the paid studies are kept."""

import math
from collections.abc import Iterator
from pathlib import Path

import orjson

from tgrpo.agents.trajectories import entry_of
from tgrpo.core.files import json_document
from tgrpo.core.ownership import write_output
from tgrpo.core.records import Question, Rollout
from tgrpo.rewards.audits.audit import Audit, Tournament, audit
from tgrpo.rewards.briefing import as_shown
from tgrpo.rewards.listwise import implied_matches
from tgrpo.runtime.journal import Journal
from tgrpo.training.commits import commits_in, groups_in
from tgrpo.training.run import read_experiment

MAX_MATCHES = 12_000
AUDIT_FOLDER = "audit"
STUDIES = f"{AUDIT_FOLDER}/studies.json"
Studies = dict[str, dict[str, float]]


def read_tournaments(journal: Journal, most: int = MAX_MATCHES) -> Iterator[tuple[Question, Tournament]]:
    """Yields the groups of steps spread evenly over the run, up to about `most` matches."""
    commits = commits_in(journal)[1:]
    config = read_experiment(journal).config
    pairs = math.comb(config.rollout.group_size, 2)
    matches = sum(each.metrics["judge/comparisons"] + pairs * each.metrics.get("judge/lists", 0) for each in commits)
    stride = max(math.ceil(matches / most), 1)
    for commit in commits[::-stride]:
        for group in groups_in(journal, commit.step):
            rollouts = journal.results(group.rollouts, Rollout) if group.score else []
            if entries := [as_shown(entry_of(each, group.question, config), config.judge) for each in rollouts]:
                entrants, played = [entry.entrant for entry in entries], group.matches or implied_matches(group.lists)
                yield group.question, Tournament(entrants, played, group.rematch, entries)


async def audit_of(journal: Journal, most: int = MAX_MATCHES) -> Audit:
    tournaments = [tournament for _, tournament in read_tournaments(journal, most)]
    return await audit(read_experiment(journal).config.reward, tournaments)


def paid_studies(run_folder: Path) -> Studies:
    path = run_folder / STUDIES
    return dict(orjson.loads(path.read_bytes())["studies"]) if path.is_file() else {}


def keep_studies(run_folder: Path, studies: Studies) -> None:
    content = {"format_version": 1, "studies": paid_studies(run_folder) | studies}
    write_output(run_folder / STUDIES, json_document(content))
