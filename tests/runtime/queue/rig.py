"""A coordinator and workers in the test's own process, on a real Redis. Handlers are the tests' own."""

import asyncio
from collections import Counter

import anyio

from tgrpo.core.schema import Record, Usage
from tgrpo.core.settings.config import Config
from tgrpo.core.settings.environment import Environment
from tgrpo.core.settings.requirements import capabilities_of
from tgrpo.runtime.calls import paid_call, record
from tgrpo.runtime.jobs import Jobs
from tgrpo.runtime.journal import Journal
from tgrpo.runtime.kinds import JobKind
from tgrpo.runtime.queue import broker
from tgrpo.runtime.queue.worker import Service, Worker
from tgrpo.runtime.spec import RunSpec
from tgrpo.session.migrations.journal import migrate


class Number(Record):
    value: int
    text: str = ""


CAPABLE = capabilities_of(Environment()).model_dump(mode="json")
SQUARE = JobKind("square", "judge", Number, Number)


async def until(condition):
    with anyio.fail_after(60):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


def count_calls(monkeypatch, owner, name):
    """Returns a list that grows each time that an async method has returned."""
    method, calls = getattr(owner, name), []

    async def counted(*arguments, **options):
        result = await method(*arguments, **options)
        calls.append(arguments)
        return result

    monkeypatch.setattr(owner, name, counted)
    return calls


class Rig:
    def __init__(self, server, folder):
        self.server, self.journal = server, Journal(folder / "journal.sqlite", migrate)
        self.started, self.drain, self.tasks = Counter(), asyncio.Event(), []
        self.workers = []
        self.release = asyncio.Event()
        self.release.set()

    async def square(self, request, job):
        async def attempt():
            self.started[request.value] += 1
            await self.release.wait()
            record("judge", Usage(calls=1))
            return Number(value=request.value**2)

        return await paid_call("judge", attempt)

    def spawn(self, coroutine):
        self.tasks.append(asyncio.create_task(coroutine))
        return self.tasks[-1]

    def worker(self, handler=None, slots=4, drain=None, capabilities=None, **environment):
        async def handle(job):
            return await (handler or self.square)(Number.model_validate(job.request), job)

        service = Service(handle, RunSpec, CAPABLE | (capabilities or {}), Environment(**environment).rate_limits())
        worker = Worker(broker.connect(self.server.url), "judge", slots, service)
        self.workers.append(worker)
        return self.spawn(worker.serve(drain or self.drain))

    def coordinate(self, values, budget=None, run="run", text="", **pipeline):
        config = Config(pipeline={"lease_seconds": 2, "retry_wait_seconds": 0.01} | pipeline, budget=budget or {})
        spec = RunSpec(config=config)
        jobs = self.jobs = Jobs(broker.connect(self.server.url), run, self.journal, spec, self.journal.spend())

        async def work():
            async with asyncio.TaskGroup() as tasks:
                calls = [tasks.create_task(jobs.call(SQUARE, f"test/{n}", Number(value=n, text=text))) for n in values]
            return [call.result().value for call in calls]

        return self.spawn(jobs.run(work))
