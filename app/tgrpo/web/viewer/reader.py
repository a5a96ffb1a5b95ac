"""The one reader behind the live viewer and the offline report. Each public method answers one address of the pages."""

import asyncio
import os
import shlex
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import orjson
from cachetools import LRUCache
from pydantic import TypeAdapter

from tgrpo.core.errors import TgrpoError
from tgrpo.evaluation.comparison import Outcome
from tgrpo.evaluation.study import Study, study_of
from tgrpo.evaluation.variants import StudiedRun
from tgrpo.rewards.audits.audit import audit_rows
from tgrpo.runtime.accounts import accounts_of_run
from tgrpo.runtime.journal import Journal
from tgrpo.training.judged_groups import search_groups
from tgrpo.training.rejudged import MOVED_FILES
from tgrpo.training.run_audit import STUDIES, audit_of
from tgrpo.training.studied import as_studied, cost_measures, step_measures, validation_measure
from tgrpo.training.validations import WIN_RATE
from tgrpo.web.viewer import answers, votes
from tgrpo.web.viewer.answers import AnswerSet
from tgrpo.web.viewer.folders import NotFound, RunFolders
from tgrpo.web.viewer.groups import ShownGroup
from tgrpo.web.viewer.history import History, read_history, stamp_of
from tgrpo.web.viewer.live import live_state, warm_start_of
from tgrpo.web.viewer.measures import demo_measures, evaluation_measures

Page = dict[str, Any]
_AUDITED_MATCHES, _REMEMBERED_RUNS = 1500, 64


class Reader:
    """Reads the runs and evaluations in a folder. Its methods may be called from several threads."""

    def __init__(self, folders: RunFolders) -> None:
        self.folders = folders
        self._histories, self._lock = LRUCache[Path, History](_REMEMBERED_RUNS), threading.Lock()

    @contextmanager
    def opened(self, run: str) -> Iterator[tuple[Path, Journal, History]]:
        with self.folders.journal(folder := self.folders.folder(run)) as journal:
            yield folder, journal, self._history(folder, journal)

    def _history(self, folder: Path, journal: Journal) -> History:
        with self._lock:
            history = self._histories.get(folder)
        if history is None or history.stamp != stamp_of(journal):
            history = read_history(journal)
            with self._lock:
                self._histories[folder] = history
        return history

    def runs(self) -> Page:
        """A run that cannot be opened is listed with the cause."""
        rows = []
        for name, folder in self.folders.runs().items():
            try:
                with self.folders.journal(folder) as journal:
                    if journal.fact("experiment") is not None:
                        rows.append(
                            {"name": name} | live_state(self.folders, folder, journal, self._history(folder, journal))
                        )
            except (TgrpoError, OSError) as error:
                rows.append({"name": name, "error": str(error)})
        return {"folder": self.folders.root.name, "runs": rows}

    def live(self, run: str) -> Page:
        with self.opened(run) as (folder, journal, history):
            return live_state(self.folders, folder, journal, history) | {"warm_start": warm_start_of(journal)}

    def history(self, run: str) -> Page:
        with self.opened(run) as (folder, _, history):
            return history.page | {"held_out": self._json(folder / "held-out.json")}

    def accounts(self, run: str) -> Page:
        with self.opened(run) as (_, journal, history):
            return {name: each.model_dump() for name, each in accounts_of_run(journal, history.config.prices).items()}

    def _json(self, file: Path) -> Any:
        with suppress(ValueError):
            return orjson.loads(self.folders.read(file) or b"")
        return None

    def groups(self, run: str, after: int = 0) -> Page:
        """Lists the groups that were judged after the one of that number."""
        with self.folders.journal(self.folders.folder(run)) as journal:
            rows = journal.rows("SELECT id, step, name, summary FROM groups WHERE id > ? ORDER BY id", after)
        return {"rows": [[number, step, name, orjson.Fragment(summary)] for number, step, name, summary in rows]}

    def search(self, run: str, text: str) -> Page:
        with self.folders.journal(self.folders.folder(run)) as journal:
            return {"numbers": search_groups(journal, text)}

    def group(self, run: str, step: int, name: str) -> Page:
        with self.opened(run) as (_, journal, history):
            return ShownGroup(journal, history, step, name).page()

    def match(self, run: str, step: int, name: str, number: int) -> Page:
        with self.opened(run) as (_, journal, history):
            return ShownGroup(journal, history, step, name).match(number)

    def trajectory(self, run: str, step: int, name: str, number: int) -> Page:
        with self.opened(run) as (_, journal, history):
            return ShownGroup(journal, history, step, name).trajectory(number)

    def tokens(self, run: str, step: int, name: str, number: int) -> Page:
        with self.opened(run) as (_, journal, history):
            return ShownGroup(journal, history, step, name).tokens(number)

    def audit(self, run: str) -> Page:
        with self.opened(run) as (folder, journal, _):
            found = asyncio.run(audit_of(journal, _AUDITED_MATCHES))
        return found.model_dump() | {
            "rows": audit_rows(found),
            "studies": (self._json(folder / STUDIES) or {}).get("studies", {}),
        }

    def rejudged(self, run: str) -> Page:
        """Returns what `tgrpo rank RUN` found each time, the latest first."""
        files = sorted(self.folders.folder(run).glob(MOVED_FILES), key=lambda file: -file.lstat().st_mtime)
        return {"judgings": [found for file in files if isinstance(found := self._json(file), dict)]}

    def answer_sets(self) -> dict[str, AnswerSet]:
        runs, histories, found = self.folders.runs(), {}, []
        for name, folder in runs.items():
            with suppress(TgrpoError), self.folders.journal(folder) as journal:
                histories[name] = self._history(folder, journal)
                found += answers.validation_sets(name, journal, histories[name])
        homes = [self.folders.root, *(folder.parent for folder in runs.values()), Path("outputs")]
        return {each.id: each for each in (*found, *answers.evaluation_sets(self.folders, homes, histories))}

    def outcomes(self, chosen: AnswerSet) -> list[Outcome]:
        if chosen.folder:
            return answers.evaluation_outcomes(chosen.folder)
        with self.folders.journal(self.folders.folder(str(chosen.run))) as journal:
            return answers.validation_outcomes(journal, chosen.step or 0)

    def sets(self) -> Page:
        return {"sets": [each.listed() for each in self.answer_sets().values()]}

    def comparison(self, a: str, b: str) -> Page:
        if missing := {a, b} - (sets := self.answer_sets()).keys():
            raise NotFound(f"There are no answers named {missing.pop()} here.")
        return answers.comparison_of((sets[a], sets[b]), self.outcomes(sets[a]), self.outcomes(sets[b]))

    def question(self, key: str, a: str = "", b: str = "") -> Page:
        """Returns one question's answer in the named sets, or else in every set that has it."""
        found, sets = [], self.answer_sets()
        for each in [sets[name] for name in dict.fromkeys((a, b)) if name in sets] or sets.values():
            with suppress(TgrpoError):
                own = (outcome for outcome in self.outcomes(each) if answers.key_of(outcome) == key)
                found += [answers.shown(outcome) | {"set": each.id} for outcome in own][:1]
        if not found:
            raise NotFound("No checkpoint or evaluation here has answered this question.")
        return {"answers": found}

    def study_of(self, runs: Sequence[str]) -> Study:
        evaluations = [each for each in self.answer_sets().values() if each.folder]
        return study_of([self._studied(run, [each for each in evaluations if each.run == run]) for run in runs])

    def _studied(self, run: str, evaluations: Sequence[AnswerSet]) -> StudiedRun:
        with self.opened(run) as (folder, journal, history):
            config, first = history.config, history.commits[0].step if history.commits else 0
            measures = dict(demo_measures(self._json(folder / "held-out.json"), history.done))
            measures |= evaluation_measures(evaluations, first)
            if history.validations.steps:
                measures[WIN_RATE] = validation_measure(journal, config, history.validations, first)
            measures |= [
                *cost_measures(accounts_of_run(journal, config.prices), config.prices.currency),
                *step_measures(config, history.commits),
            ]
            return replace(as_studied(run, journal, history.experiment, history.done), measures=measures)

    def study(self, runs: str) -> Page:
        """`runs` is a list in JSON."""
        return self.study_of(TypeAdapter(list[str]).validate_json(runs)).model_dump()

    def ballot(self, run: str) -> Page:
        """Returns how the votes stand, and the next pair to vote on."""
        with self.opened(run) as (folder, journal, history):
            content = self.folders.read(folder / votes.VOTES) or b""
            file = os.path.relpath(folder / votes.VOTES)
            return votes.agreement_in(content) | {
                "next": votes.next_pair(journal, history, content),
                "file": shlex.quote(file),
            }

    def vote(self, run: str, vote: votes.Vote) -> Page:
        with self.opened(run) as (folder, journal, history):
            shown = ShownGroup(journal, history, vote.step, vote.group)
            votes.add_vote(folder, votes.row_for(vote, shown, history.config.judge))
        return self.ballot(run)

    def take_back(self, run: str, vote: votes.Pair) -> Page:
        votes.take_back_vote(self.folders.folder(run), vote)
        return self.ballot(run)
