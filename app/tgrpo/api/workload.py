"""Working through a list of items on the queue, with a journal that remembers what was paid for."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from tgrpo.api.configuring import Invocation
from tgrpo.api.session import Kinds, missing_here, on_the_queue, refuse
from tgrpo.concurrency import together
from tgrpo.errors import Stopped
from tgrpo.jobs.budget import BudgetUsedUp
from tgrpo.jobs.client import Jobs
from tgrpo.jobs.spec import RunSpec
from tgrpo.jobs.status import Progress
from tgrpo.log import log
from tgrpo.runs.folder import hold_folder
from tgrpo.text import excerpt

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tgrpo"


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
    earlier_journal: Path | None = None  # one of format 1 from another folder, whose results still count

    def check(self) -> None:
        """Raises if this process lacks a key or a package that the work needs."""
        if missing := missing_here(self.invocation.environment, self.spec.config, self.kinds):
            raise refuse(missing)

    async def for_each(
        self,
        items: Sequence[Item],
        work: Callable[[Jobs, Item], Coroutine[Any, Any, Outcome]],
        phase: str,
        *,
        at_once: int = 64,
        save: Callable[[dict[int, Outcome]], None] = lambda outcomes: None,
    ) -> list[Outcome]:
        """Returns each item's outcome. `save` gets those so far, by index: now and then, and however the work ends."""
        finished: dict[int, Outcome] = {}
        due = time.monotonic() + 1

        def save_now() -> None:
            nonlocal due
            started = time.monotonic()
            if finished:
                save(finished)
            due = started + max(1, 20 * (time.monotonic() - started))  # a large file is rewritten less often

        async def one(jobs: Jobs, index: int) -> Outcome:
            finished[index] = await work(jobs, items[index])
            if time.monotonic() > due:
                save_now()
            await asyncio.sleep(0)  # a long stretch of journalled results must not starve the heartbeat
            return finished[index]

        async def every(jobs: Jobs) -> list[Outcome]:
            return await together((one(jobs, index) for index in range(len(items))), at_once)

        return await self.run(every, phase, lambda: (len(finished), len(items)), save_now)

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
            paid = {f"new_{name}_calls": usage.calls - before.get(name, 0) for name, usage in sorted(spend.items())}
            log.info(f"{phase}: finished", **paid)
            return outcome

        def progress(_: Jobs) -> Progress:
            done, total = count()
            left = (time.monotonic() - started) * (total - done) / done if done and total else None
            return Progress(phase=phase, done=done, total=total, unit="done", seconds_left=left)

        with hold_folder(self.folder, shared=self.shared) as held:
            if self.earlier_journal:
                held.journal.take_in(self.earlier_journal)
            try:
                return await on_the_queue(
                    self.invocation, held, self.spec, self.kinds, work_and_say, spend=spend, progress=progress
                )
            except BudgetUsedUp as stop:
                raise stop.shortfall.for_a_command() from None
            finally:
                at_the_end()
