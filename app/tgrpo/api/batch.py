"""A command that works through a list of items on the queue, with a journal of its own."""

import asyncio
import os
import time
from collections.abc import Callable, Coroutine, Sequence
from pathlib import Path
from typing import Any, TypeVar

import structlog

from tgrpo.api.session import Kinds, missing_here, on_the_queue, refuse
from tgrpo.cli.lifecycle import run_async
from tgrpo.concurrency import together
from tgrpo.jobs.kinds import RunSpec
from tgrpo.jobs.status import Progress
from tgrpo.queue.dispatcher import Jobs
from tgrpo.runs.folder import hold_folder
from tgrpo.settings.environment import Environment

log = structlog.get_logger()
Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tgrpo"


def for_each(
    items: Sequence[Item],
    work: Callable[[Jobs, Item], Coroutine[Any, Any, Outcome]],
    *,
    folder: Path,
    spec: RunSpec,
    environment: Environment,
    kinds: Kinds,
    phase: str,
    at_once: int = 64,
    save: Callable[[list[Outcome]], None] = lambda outcomes: None,
) -> list[Outcome]:
    """`save` hears of the outcomes so far, in order: once a second while they come, and however the command ends."""
    if missing := missing_here(environment, spec.config, kinds):
        raise refuse(missing)
    finished: dict[int, Outcome] = {}
    started = saved = time.monotonic()

    def save_now() -> None:
        nonlocal saved
        if finished:
            save([finished[index] for index in sorted(finished)])
        saved = time.monotonic()

    async def one(jobs: Jobs, index: int) -> Outcome:
        finished[index] = await work(jobs, items[index])
        if time.monotonic() - saved > 1:
            save_now()
        await asyncio.sleep(0)  # a long stretch of journalled results must not starve the heartbeat
        return finished[index]

    async def every(jobs: Jobs) -> list[Outcome]:
        jobs.spend = {}  # a budget applies to this command, not to all that its folder has seen
        outcomes = await together((one(jobs, index) for index in range(len(items))), at_once)
        log.info(
            f"{phase}: finished", **{f"new_{name}_calls": usage.calls for name, usage in sorted(jobs.spend.items())}
        )
        return outcomes

    def progress(jobs: Jobs) -> Progress:
        done = len(finished)
        left = (time.monotonic() - started) * (len(items) - done) / done if done else None
        return Progress(phase=phase, done=done, total=len(items), unit="done", seconds_left=left)

    with hold_folder(folder) as held:
        try:
            return run_async(on_the_queue(held, spec, environment, kinds, every, progress))
        finally:
            save_now()
