"""The HTTP routes of `tgrpo serve --rank`: a group in, and a line of `tgrpo rank` out."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

import orjson
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from tgrpo.agents.endpoint import routes
from tgrpo.agents.endpoint.requests import Refusal
from tgrpo.core.errors import InputError, TgrpoError
from tgrpo.core.log import log
from tgrpo.core.scrubbing import scrub
from tgrpo.core.settings.config import Config
from tgrpo.core.threads import in_thread
from tgrpo.data.rows import lower_keys
from tgrpo.rewards.given_groups import AnswerGroup
from tgrpo.rewards.judging.ranking import Ranking
from tgrpo.runtime.budget import BudgetUsedUp
from tgrpo.session.ranker import RankingSession
from tgrpo.session.ranking import checked_groups

MOST_IN_HAND, _MOST_BYTES_IN_HAND = 1024, 2**28  # requests that wait or are being judged
_GROUPS_AT_ONCE = 256
_SOURCE = "The request"


class RankingService:
    """Ranks each caller's group by itself. All that callers share is the judge, its stored verdicts and the budget."""

    def __init__(self, session: RankingSession, config: Config, key: str) -> None:
        self._session, self._config, self._key = session, config, key
        self._slots, self._bytes_in_hand = asyncio.Semaphore(_GROUPS_AT_ONCE), 0
        self._no_budget = ""

    def app(self) -> ASGIApp:
        return routes.app_with([Route("/v1/rank", self._respond, methods=["POST"]), Route("/health", self._health)])

    async def _health(self, _: Request) -> Response:
        return routes.json_response({"ok": not self._no_budget}, 503 if self._no_budget else 200)

    async def _respond(self, request: Request) -> Response:
        routes.check_key(request, self._key)
        body = await routes.body_of(request, routes.LARGEST_REQUEST_BYTES)
        with self._in_hand(len(body)):
            ranking = await routes.unless_the_client_leaves(request, self._rank(body))
        return routes.json_response(ranking.as_row())

    @contextmanager
    def _in_hand(self, size: int) -> Iterator[None]:
        size = max(size, _MOST_BYTES_IN_HAND // MOST_IN_HAND)
        if self._bytes_in_hand + size > _MOST_BYTES_IN_HAND:
            raise Refusal(429, "Too many groups are waiting. Send this one again shortly.", "rate_limit_exceeded")
        self._bytes_in_hand += size
        try:
            yield
        finally:
            self._bytes_in_hand -= size

    async def _rank(self, body: bytes) -> Ranking:
        group = await in_thread(lambda: self._group_in(body))
        async with self._slots:
            try:
                if not self._no_budget:
                    return (await self._session.rank_quietly([group]))[0]
            except BudgetUsedUp as stop:
                if not self._no_budget:
                    log.warning(f"{stop} Every request is refused from now on. A restart gives as much again.")
                self._no_budget = str(stop)
            except TgrpoError as error:
                log.warning("a group could not be ranked", cause=str(error))
                raise Refusal(503, scrub(str(error))) from None
        raise Refusal(402, self._no_budget, "insufficient_quota")

    def _group_in(self, body: bytes) -> AnswerGroup:
        try:
            if not isinstance(row := orjson.loads(body), dict):
                raise InputError(f'{_SOURCE} must be one group, such as {{"query": "...", "answers": ["...", "..."]}}.')
            return checked_groups(self._config, [(_SOURCE, lower_keys(row))], _SOURCE, report=False)[0]
        except orjson.JSONDecodeError as error:
            raise Refusal(400, f"{_SOURCE} is not valid JSON ({error}).") from None
        except InputError as error:
            raise Refusal(400, str(error)) from None
