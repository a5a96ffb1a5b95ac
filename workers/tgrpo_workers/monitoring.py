"""A worker process's /metrics for Prometheus, and its /health. They hold counts, and no text of a user's."""

import asyncio
import socket
from collections.abc import Sequence
from contextlib import suppress

import anyio
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.exposition import choose_encoder
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from tgrpo.agents.endpoint.connections import serve_until
from tgrpo.core.listening import address_of
from tgrpo.core.log import log
from tgrpo.core.schema import Usage
from tgrpo.core.version import __version__
from tgrpo.runtime.calls import CallAttempt
from tgrpo.runtime.pool import Pool, read_pool
from tgrpo.runtime.queue.connections import REDIS_DOWN
from tgrpo.runtime.queue.worker import Worker
from tgrpo.runtime.spec import RunSpec

_BUCKETS = (0.01, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300, 600, 1800, 3600)
_REDIS_SECONDS = 2


class Monitor:
    """Counts what a process's workers do, and serves that."""

    def __init__(self) -> None:
        registry = self._registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"tgrpo_{name}", meaning, labels, registry=registry)

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(f"tgrpo_{name}", meaning, labels, registry=registry)

        self._jobs = counter("jobs", "Jobs that have ended here.", "role", "kind", "outcome")
        self._seconds = Histogram(
            "tgrpo_job_seconds", "How long jobs took to succeed.", ("role", "kind"), registry=registry, buckets=_BUCKETS
        )
        self._calls = counter("calls", "Calls that a service answered and billed.", "service")
        self._errors = counter("call_errors", "Calls that a service refused or did not answer.", "service")
        self._retries = counter("retries", "Calls that repeat one that failed.", "service")
        self._tokens = counter("tokens", "Tokens billed. Cached ones are a part of the input.", "service", "type")
        self._slots = gauge("slots", "Jobs that this worker can run at once.", "role")
        self._busy = gauge("busy_slots", "Jobs that this worker is running.", "role")
        self._throttled = gauge("throttled_calls", "Calls that wait here for a rate limit.", "service")
        self._aside = gauge("set_aside", "1 if some run has set this worker aside.", "role")
        self._waiting = gauge("jobs_waiting", "Jobs that wait for a slot, in the whole pool.", "role")
        gauge("build_info", "The version of tgrpo.", "version").labels(__version__).set(1)

    def job_ended(self, role: str, kind: str, outcome: str, seconds: float) -> None:
        self._jobs.labels(role, kind, outcome).inc()
        if outcome == "done":
            self._seconds.labels(role, kind).observe(seconds)

    def call_ended(self, call: CallAttempt) -> None:
        self._retries.labels(call.service).inc(call.is_retry)

    def billed(self, service: str, usage: Usage) -> None:
        self._calls.labels(service).inc(max(usage.calls, 0))
        self._errors.labels(service).inc(max(usage.errors, 0))
        for kind in ("input", "output", "cached"):
            self._tokens.labels(service, kind).inc(max(getattr(usage, f"{kind}_tokens"), 0))

    def _refresh(self, workers: Sequence[Worker[RunSpec]], pool: Pool | None) -> None:
        """What is not known is left out, so that an autoscaler does not take it for 0."""
        for gauge in (self._throttled, self._aside, self._waiting):
            gauge.clear()
        for worker in workers:
            self._slots.labels(worker.role).set(worker.slots)
            self._busy.labels(worker.role).set(worker.activity.running)
            for service, count in worker.limits.waiting.items():
                self._throttled.labels(service).inc(count)
            if pool:
                self._aside.labels(worker.role).set(any(worker.id in run.set_aside for run in pool.runs))
        for role, queue in pool.queues.items() if pool else ():
            self._waiting.labels(role).set(queue.queued)

    async def serve(self, workers: Sequence[Worker[RunSpec]], listener: socket.socket, ended: asyncio.Event) -> None:
        async def metrics(request: Request) -> Response:
            pool = None
            with suppress(*REDIS_DOWN), anyio.move_on_after(_REDIS_SECONDS):
                pool = await read_pool(workers[0].redis)
            self._refresh(workers, pool)
            encode, content_type = choose_encoder(request.headers.get("accept", ""))
            return Response(encode(self._registry), headers={"Content-Type": content_type})

        async def health(request: Request) -> Response:
            trouble = next((worker.trouble for worker in workers if worker.trouble), "")
            return JSONResponse({"status": trouble or "ok"}, 503 if trouble else 200)

        log.info(f"Metrics are at {address_of(listener)}/metrics, and the health check at /health.")
        await serve_until(ended, Starlette(routes=[Route("/metrics", metrics), Route("/health", health)]), listener)
