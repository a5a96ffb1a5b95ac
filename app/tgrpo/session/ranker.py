"""Ranking that stays ready between calls, with its Redis and workers still running."""

import asyncio
from collections.abc import Sequence

from tgrpo.core.concurrency import together
from tgrpo.core.schema import Usage
from tgrpo.rewards.given_groups import AnswerGroup
from tgrpo.rewards.judging.ranking import Ranking, rank_group
from tgrpo.runtime.jobs import Jobs
from tgrpo.session.folders import hold_folder
from tgrpo.session.ranking import stop_if_none_was_judged, warn_about
from tgrpo.session.workers import on_the_queue
from tgrpo.session.workload import Workload

GROUPS_AT_ONCE = 32
_MOST_LEFT_OUT = 8  # groups in a row, in calls that judged none; a batch may be a single group


class Ranker:
    """Its session opens at the first call. If a fault ends the session, the next call opens another."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._spend: dict[str, Usage] = {}  # a budget covers the ranker's whole life
        self._left_out: list[Ranking] = []
        self._session: asyncio.Task[None] | None = None
        self._jobs: asyncio.Future[Jobs] | None = None

    async def rank(self, groups: Sequence[AnswerGroup]) -> list[Ranking]:
        if self._session is None or self._jobs is None or self._session.done():
            self._jobs = asyncio.get_running_loop().create_future()
            self._session = asyncio.create_task(self._stay_open(self._jobs))
        session, opening = self._session, self._jobs

        async def rank_all() -> list[Ranking]:
            jobs = await asyncio.shield(opening)
            return await together((rank_group(jobs, group) for group in groups), GROUPS_AT_ONCE)

        ranking = asyncio.create_task(rank_all())
        try:
            await asyncio.wait([ranking, session], return_when=asyncio.FIRST_COMPLETED)
            if not ranking.done():
                session.result()  # raises what ended it
            warn_about(rankings := ranking.result())
            self._left_out = [*self._left_out, *rankings][-_MOST_LEFT_OUT:] if all(r.skipped for r in rankings) else []
            if len(self._left_out) == _MOST_LEFT_OUT:
                stop_if_none_was_judged(self._workload.spec.config, self._left_out)
            return rankings
        finally:
            ranking.cancel()

    async def _stay_open(self, opening: asyncio.Future[Jobs]) -> None:
        async def offer(jobs: Jobs) -> None:
            opening.set_result(jobs)
            await asyncio.Event().wait()

        workload = self._workload
        with hold_folder(workload.folder, shared=True) as folder:
            await on_the_queue(workload.invocation, folder, workload.spec, workload.kinds, offer, spend=self._spend)

    async def close(self) -> None:
        if self._session:
            self._session.cancel()
            await asyncio.gather(self._session, return_exceptions=True)
