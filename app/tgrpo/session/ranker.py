"""Ranking that stays ready between calls, with its Redis and workers still running."""

import asyncio
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tgrpo.core.concurrency import together
from tgrpo.core.errors import InputError
from tgrpo.rewards.given_groups import AnswerGroup
from tgrpo.rewards.judging.ranking import Ranking, rank_group
from tgrpo.runtime.jobs import Jobs
from tgrpo.session.background import BackgroundLoop
from tgrpo.session.folders import hold_folder
from tgrpo.session.ranking import Tally
from tgrpo.session.workers import on_the_queue
from tgrpo.session.workload import Workload

_GROUPS_AT_ONCE = 32
_MOST_LEFT_OUT = 8  # groups in a row, in calls that judged none; a batch may be a single group


class RankingSession:
    """It opens at the first call. If a fault ends it, the next call opens it again."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self.spend = workload.invocation.spend  # a budget covers its whole life
        self._left_out: list[Ranking] = []
        self._session: asyncio.Task[None] | None = None
        self._jobs: asyncio.Future[Jobs] | None = None

    async def rank(self, groups: Sequence[AnswerGroup]) -> list[Ranking]:
        """Ranks for a single caller, who is warned of weak rewards and stopped if none can be given."""
        Tally(rankings := await self.rank_quietly(groups)).warn()
        self._left_out = [*self._left_out, *rankings][-_MOST_LEFT_OUT:] if all(r.skipped for r in rankings) else []
        if len(self._left_out) == _MOST_LEFT_OUT:
            Tally(self._left_out).stop_if_none_was_judged(self._workload.spec.config)
        return rankings

    async def rank_quietly(self, groups: Sequence[AnswerGroup]) -> list[Ranking]:
        """Ranks for one caller of many. How others have fared makes no difference."""
        if self._session is None or self._jobs is None or self._session.done():
            self._jobs = asyncio.get_running_loop().create_future()
            self._session = asyncio.create_task(self._stay_open(self._jobs))
        session, opening = self._session, self._jobs
        if session.get_loop() is not asyncio.get_running_loop():
            raise InputError("This ranker is open on another event loop. Close it there, or use tgrpo.Ranker.")

        async def rank_all() -> list[Ranking]:
            jobs = await asyncio.shield(opening)
            return await together((rank_group(jobs, group) for group in groups), _GROUPS_AT_ONCE)

        ranking = asyncio.create_task(rank_all())
        try:
            await asyncio.wait([ranking, session], return_when=asyncio.FIRST_COMPLETED)
            if not ranking.done():
                session.result()  # raises what ended it
            return ranking.result()
        finally:
            ranking.cancel()

    async def _stay_open(self, opening: asyncio.Future[Jobs]) -> None:
        async def offer(jobs: Jobs) -> None:
            opening.set_result(jobs)
            await asyncio.Event().wait()

        workload = self._workload
        with hold_folder(workload.folder, shared=True) as folder:
            await on_the_queue(workload.invocation, folder, workload.spec, workload.kinds, offer, spend=self.spend)

    async def close(self) -> None:
        if session := self._session:
            self._session = None
            if session.cancel():
                await asyncio.gather(session, return_exceptions=True)


@dataclass(frozen=True)
class _Running:
    process: int
    loop: BackgroundLoop
    session: RankingSession
    stop: Callable[[], object]


class BlockingSession:
    """The same for plain code, from any thread. It lasts until `close`, or until the program ends."""

    def __init__(self, workload: Workload) -> None:
        self._workload, self._starting = workload, threading.Lock()
        self._running: _Running | None = None

    def rank(self, groups: Sequence[AnswerGroup]) -> list[Ranking]:
        with self._starting:
            if self._running is None or self._running.process != os.getpid():
                loop, session = BackgroundLoop(), RankingSession(self._workload)
                stop = weakref.finalize(self, _stop, loop, session, os.getpid())
                self._running = _Running(os.getpid(), loop, session, stop)
            running = self._running
        return running.loop.run(running.session.rank(groups))

    def close(self) -> None:
        with self._starting:
            running, self._running = self._running, None
        if running:
            running.stop()


def _stop(loop: BackgroundLoop, session: RankingSession, process: int) -> None:
    if process == os.getpid():  # a forked child has a copy of the session, but not its thread
        loop.close(session.close())
