"""The HTTP routes of `tgrpo serve --rank`: a group in, and a line of `tgrpo rank` out."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager

import orjson
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from tgrpo.agents.endpoint import routes
from tgrpo.agents.endpoint.requests import Refusal
from tgrpo.core.errors import InputError, TgrpoError
from tgrpo.core.log import log
from tgrpo.core.schema import Usage
from tgrpo.core.scrubbing import scrub
from tgrpo.core.threads import in_thread
from tgrpo.data.rows import lower_keys
from tgrpo.rewards.given_groups import AnswerGroup
from tgrpo.rewards.judging.ranking import Ranking, rank_group
from tgrpo.rewards.judging.rehearsal import Rehearsal
from tgrpo.runtime.budget import BudgetUsedUp, budget_of, is_used_up
from tgrpo.runtime.spec import RunSpec
from tgrpo.session.ranker import RankingSession
from tgrpo.session.ranking import checked_groups

MOST_IN_HAND, _MOST_BYTES_IN_HAND = 1024, 2**28  # requests that wait or are being judged
_GROUPS_AT_ONCE = 256
_SOURCE = "The request"


class RankingService:
    """Ranks each caller's group by itself. All that callers share is the judge, its stored verdicts and the budget."""

    def __init__(self, session: RankingSession, spec: RunSpec, key: str) -> None:
        self._session, self._spec, self._key = session, spec, key
        self._slots, self._bytes_in_hand = asyncio.Semaphore(_GROUPS_AT_ONCE), 0
        self._budget, self._expected = budget_of(spec.config), list[Mapping[str, Usage]]()  # of the groups in hand

    def app(self) -> ASGIApp:
        return routes.app_with([Route("/v1/rank", self._respond, methods=["POST"]), Route("/health", self._health)])

    async def _health(self, _: Request) -> Response:
        has_budget = not is_used_up(self._budget, self._session.spend)
        return routes.json_response({"has_budget": has_budget}, 200 if has_budget else 503)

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
        async with self._slots, self._within_budget(group):
            try:
                return (await self._session.rank_quietly([group]))[0]
            except BudgetUsedUp as stop:
                raise Refusal(402, str(stop), "insufficient_quota") from None
            except TgrpoError as error:
                log.warning("a group could not be ranked", cause=str(error))
                raise Refusal(503, scrub(str(error))) from None

    @asynccontextmanager
    async def _within_budget(self, group: AnswerGroup) -> AsyncIterator[None]:
        """Turns away a group that would not fit, since a call past the budget stops the work of all."""
        rehearsal = Rehearsal(self._spec)
        if any(self._budget.limits):
            await rank_group(rehearsal, group)
        if not self._fits(rehearsal.spend):
            log.warning("a group was refused, since the rest of the budget is too little for it")
            raise Refusal(402, "The rest of this server's budget is too little for this group.", "insufficient_quota")
        if not self._fits(rehearsal.spend, *self._expected):
            raise Refusal(
                429, "Other groups may need the rest of the budget. Try again shortly.", "rate_limit_exceeded"
            )
        self._expected.append(rehearsal.spend)
        try:
            yield
        finally:
            self._expected.remove(rehearsal.spend)

    def _fits(self, *more: Mapping[str, Usage]) -> bool:
        totals = map(sum, zip(*map(self._budget.amounts, (self._session.spend, *more)), strict=True))
        return all(total <= limit for total, limit in zip(totals, self._budget.limits, strict=True) if limit)

    def _group_in(self, body: bytes) -> AnswerGroup:
        try:
            if not isinstance(row := orjson.loads(body), dict):
                raise InputError(f'{_SOURCE} must be one group, such as {{"query": "...", "answers": ["...", "..."]}}.')
            return checked_groups(self._spec.config, [(_SOURCE, lower_keys(row))], _SOURCE, report=False)[0]
        except orjson.JSONDecodeError as error:
            raise Refusal(400, f"{_SOURCE} is not valid JSON ({error}).") from None
        except InputError as error:
            raise Refusal(400, str(error)) from None
