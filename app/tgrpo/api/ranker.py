"""Rankers for a trainer's own loop. They stay warm between calls."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Self

from tgrpo.core.threads import in_thread
from tgrpo.data.rows import Row, python_rows
from tgrpo.rewards.given_groups import AnswerGroup
from tgrpo.rewards.judging.ranking import Ranking
from tgrpo.session.configuring import Functions, Invocation, PathName, Settings
from tgrpo.session.ranker import BlockingSession, RankingSession
from tgrpo.session.ranking import checked_groups, ranking_workload

Groups = Iterable[Mapping[str, Any]]


class _Configured:
    def __init__(self, config: PathName | None, settings: Settings, rewards: Functions) -> None:
        invocation = Invocation.from_python(config, settings, rewards)
        self._arguments = (config, settings, [invocation.objects.get(name, name) for name in invocation.rewards])
        self._workload = ranking_workload(invocation)
        self._workload.check()
        self._has_read = False

    def _read(self, rows: Sequence[Row], source: str) -> list[AnswerGroup]:
        """The log says what the first rows held."""
        groups = checked_groups(self._workload.spec.config, rows, source, report=not self._has_read) if rows else []
        self._has_read |= bool(groups)
        return groups

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles only the arguments. A copy starts its own Redis and workers, and shares the remembered verdicts."""
        config, settings, rewards = self._arguments
        return partial(type(self), rewards=rewards), (config, settings)


class Ranker(_Configured):
    """Ranks groups as `tgrpo.rank` does, from any number of threads.

    Its Redis and workers start at the first call, and last until `close`, or until the program ends. A budget covers
    its whole life.
    """

    def __init__(self, config: PathName | None = None, settings: Settings = None, *, rewards: Functions = ()) -> None:
        super().__init__(config, settings, rewards)
        self._session = BlockingSession(self._workload)

    def rank(self, groups: Groups) -> list[Ranking]:
        """Returns the rewards and advantages of each group, in order."""
        return self._session.rank(self._read(python_rows(groups, "groups"), "groups"))

    def close(self) -> None:
        """Stops its Redis and workers. A later call starts them again."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncRanker(_Configured):
    """`tgrpo.Ranker` for async code. Its workers run on the caller's loop, and any number of tasks may share it."""

    def __init__(self, config: PathName | None = None, settings: Settings = None, *, rewards: Functions = ()) -> None:
        super().__init__(config, settings, rewards)
        self._session = RankingSession(self._workload)

    async def rank(self, groups: Groups) -> list[Ranking]:
        """Returns the rewards and advantages of each group, in order."""
        rows = python_rows(groups, "groups")
        return await self._session.rank(await in_thread(lambda: self._read(rows, "groups")))

    async def close(self) -> None:
        """Stops its Redis and workers. A later call starts them again."""
        await self._session.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
