"""Working through a list of items on the queue, with a journal that remembers what was paid for."""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from tgrpo.core.concurrency import together
from tgrpo.core.errors import Stopped
from tgrpo.core.log import log
from tgrpo.core.private_folders import cache_folder, project_folder
from tgrpo.core.settings.config import Config
from tgrpo.core.text import digest, excerpt
from tgrpo.evaluation.runner import Runner
from tgrpo.runtime.budget import BudgetUsedUp
from tgrpo.runtime.jobs import Jobs
from tgrpo.runtime.journal import JOURNAL, Journal
from tgrpo.runtime.spec import RunSpec
from tgrpo.runtime.status import Progress
from tgrpo.session.configuring import Invocation
from tgrpo.session.folders import hold_folder
from tgrpo.session.migrations.journal import migrate
from tgrpo.session.workers import Kinds, on_the_queue, require_here
from tgrpo.tools.privacy import has_live_data, has_private_data

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
_AT_ONCE = 64
_live_results: ContextVar[dict[Path, dict[str, str]] | None] = ContextVar("live_results", default=None)


def home_for(config: Config) -> Path:
    """Returns where commands keep their work: in the project, if the config's tools return private data."""
    return project_folder() if has_private_data(config) else cache_folder()


def folder_for(name: str, config: Config, subject: object) -> Path:
    """Returns a command's folder, which is for this subject alone if its tools return private data."""
    return home_for(config) / name / (digest(subject) if has_private_data(config) else "")


@contextmanager
def one_command() -> Iterator[dict[Path, dict[str, str]]]:
    """Spans a command's workloads. Once it finishes, what MCP servers and plugins returned is never used again.

    It yields those jobs' kinds by key, for each folder. A command that stops keeps them, so that it can be finished.
    """
    if (results := _live_results.get()) is not None:
        yield results
        return
    results = {}
    token = _live_results.set(results)
    try:
        yield results
    finally:
        _live_results.reset(token)
    prefix = f"used-{uuid.uuid4().hex[:8]}-"
    for folder, kinds in results.items():
        with closing(Journal(folder / JOURNAL, migrate)) as journal:
            for key, kind in kinds.items():
                journal.rename(key, prefix + key, kind)


def tell_of_failures(causes: Mapping[str, str], total: int) -> None:
    """Names the questions that failed, from their causes by id. It stops the command if all `total` did."""
    if not causes:
        return
    first, cause = next(iter(causes.items()))
    if len(causes) == total:
        raise Stopped(f"No question could be answered. Question {first}: {cause}")
    names = excerpt(", ".join(causes), 200)
    log.warning(
        f"{len(causes):,} of {total:,} questions failed ({names}). A rerun tries them again. Question {first}: {cause}"
    )


@dataclass(frozen=True)
class Workload:
    """Where a list of items is worked on. A budget covers one command, not all that the folder has seen."""

    invocation: Invocation
    folder: Path
    spec: RunSpec
    kinds: Kinds
    shared: bool = False  # whether other commands may use the folder at the same time

    def check(self) -> None:
        """Raises if this process lacks a key or a package that the work needs."""
        require_here(self.invocation.environment, [(self.spec.config, self.kinds)])

    async def for_each(
        self, items: Sequence[Item], work: Callable[[Jobs, Item], Coroutine[Any, Any, Outcome]], phase: str
    ) -> list[Outcome]:
        """Returns each item's outcome."""
        done = 0

        async def one(jobs: Jobs, item: Item) -> Outcome:
            nonlocal done
            outcome = await work(jobs, item)
            done += 1
            await asyncio.sleep(0)  # a long stretch of journalled results must not starve the heartbeat
            return outcome

        return await self.run(
            lambda jobs: together((one(jobs, item) for item in items), _AT_ONCE), phase, lambda: (done, len(items))
        )

    async def evaluate(self, runner: Runner, phase: str) -> None:
        await self.run(runner.run, phase, runner.progress, runner.save)

    async def run(
        self,
        work: Callable[[Jobs], Awaitable[Outcome]],
        phase: str,
        count: Callable[[], tuple[int, int]],
        at_the_end: Callable[[], None] = lambda: None,
    ) -> Outcome:
        """Runs `work` on the queue. `count` gives the items that are done, and all if that is known."""
        self.check()
        started, spend = time.monotonic(), self.invocation.spend
        before = {name: usage.calls for name, usage in spend.items()}

        async def work_and_say(jobs: Jobs) -> Outcome:
            outcome = await work(jobs)
            if jobs.tool_results and has_live_data(self.spec.config):
                live_results.setdefault(self.folder, {}).update(jobs.tool_results)
            paid = {f"new_{name}_calls": usage.calls - before.get(name, 0) for name, usage in sorted(spend.items())}
            log.info(f"{phase}: finished", **paid)
            return outcome

        def progress(_: Jobs) -> Progress:
            done, total = count()
            left = (time.monotonic() - started) * (total - done) / done if done and total else None
            return Progress(phase=phase, done=done, total=total, unit="done", seconds_left=left)

        with one_command() as live_results, hold_folder(self.folder, shared=self.shared) as held:
            try:
                return await on_the_queue(
                    self.invocation, held, self.spec, self.kinds, work_and_say, spend=spend, progress=progress
                )
            except BudgetUsedUp as stop:
                raise stop.shortfall.for_a_command() from None
            finally:
                at_the_end()
