"""Serving tournaments to any trainer."""

import asyncio

from tgrpo.agents.endpoint.connections import serve_until
from tgrpo.api.serve import key_for
from tgrpo.core.listening import address_of, listen
from tgrpo.core.log import log
from tgrpo.session.configuring import EVALUATION, Invocation
from tgrpo.session.ranker import RankingSession
from tgrpo.session.ranking import ranking_workload
from tgrpo.web.serving.ranking import RankingService


async def serve_ranking(invocation: Invocation, host: str, port: int, key: str, drain: asyncio.Event) -> None:
    """Serves until `drain` is set. Requests in hand are then finished."""
    key = key_for(invocation, host, key, "your judge")
    workload = ranking_workload(invocation, EVALUATION)  # a caller would not wait long for a failing judge
    workload.check()
    config, session = workload.spec.config, RankingSession(workload)
    with listen(host, port) as listener:
        try:
            await session.rank_quietly([])  # starts the workers, so that what is wrong shows before any request
            log.info(f"Ranking with {config.judge.backend} {config.judge.model} at {address_of(listener)}/v1/rank")
            await serve_until(drain, RankingService(session, workload.spec, key).app(), listener)
        finally:
            await session.close()
