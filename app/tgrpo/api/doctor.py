"""Checking a config's services with one small real call each."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

import anyio

from tgrpo.api.configuring import Invocation
from tgrpo.api.private_redis import private_redis
from tgrpo.api.session import missing_in_workers, own_environment, reach_workers
from tgrpo.errors import InputError, TgrpoError
from tgrpo.jobs.kinds import ROLES, training_kinds
from tgrpo.judging.calls import EASY_MATCH
from tgrpo.queue import broker
from tgrpo.records import Message, Weights
from tgrpo.rewards.base import method_named
from tgrpo.runs.inputs import read_inputs
from tgrpo.services.closing import closing_clients
from tgrpo.services.threads import in_thread
from tgrpo.settings.config import Config
from tgrpo.settings.environment import Environment
from tgrpo.settings.requirements import Part, capabilities_of, lacks
from tgrpo.tasks.agent import SampleRequest
from tgrpo.tasks.base import task_for
from tgrpo.text import duration
from tgrpo.tools.base import Unusable
from tgrpo.tools.jina import KNOWN_PAGE
from tgrpo_workers.resources import Resources

_SECONDS = 180


@dataclass(frozen=True)
class Diagnosis:
    """The outcome of one check."""

    part: str
    label: str  # ok, WARN, FAIL or skip
    detail: str


class _Remark(Exception):
    """An outcome that is neither a pass nor a failure."""

    def __init__(self, label: str, line: str) -> None:
        super().__init__(line)
        self.label = label


class Checks:
    """Each check makes one small real call, and returns a line about it or raises."""

    def __init__(self, environment: Environment, config: Config) -> None:
        self.environment, self.config = own_environment(environment, config), config
        self.resources = Resources(self.environment, sampling_slots=1)

    def _require(self, part: Part) -> None:
        if missing := lacks(capabilities_of(self.environment), self.config, [part]):
            if self.environment.tgrpo_redis_url:
                raise _Remark("skip", "its keys are left to the workers. To try it, run the doctor where one runs")
            raise InputError(" ".join(missing))

    async def redis(self) -> str:
        if not self.environment.tgrpo_redis_url:
            async with private_redis() as url:
                await broker.connect(url).ping()
            return "a private server starts"
        workers = await reach_workers(broker.connect(self.environment.tgrpo_redis_url))
        absent = [f"No worker serves the {role} queue." for role in ROLES if all(w.role != role for w in workers)]
        if problems := absent + missing_in_workers(workers, self.config, training_kinds(self.config)):
            raise InputError(" ".join(problems))
        return f"{len(workers)} workers serve all queues"

    async def data(self) -> str:
        inputs = await in_thread(lambda: read_inputs(self.config))
        return f"{len(inputs.questions):,} questions; system prompt: {inputs.prompt_source}"

    async def policy(self) -> str:
        self._require("policy")
        tokenizer, sampler = await self.resources.tokenizer(self.config), await self.resources.sampler(self.config)
        prompt = tuple(tokenizer.encode(tokenizer.render("Be brief.", [Message(role="user", content="Say hello.")])))
        await sampler.sample(Weights(), SampleRequest(prompt, max_tokens=2, seed=0))
        return f"{self.config.policy.base_model} samples on {self.config.policy.backend}"

    async def judge(self) -> str:
        self._require("judge")
        judge = await self.resources.judge(self.config.judge)
        verdict = await judge.compare(EASY_MATCH.question, EASY_MATCH.first, EASY_MATCH.second)
        chances = "no probabilities" if verdict.p_first is None else "probabilities"
        if verdict.winner != 1:
            raise _Remark("WARN", f"{self.config.judge.model} answers, but did not pick the better of an easy pair")
        return f"{self.config.judge.model} picked the better of an easy pair, and gives {chances}"

    async def rubrics(self) -> str:
        self._require("rubrics")
        chat = await self.resources.rubric_writer(self.config.rubrics)
        await chat.ask("", "Say hello.", lambda reply: reply, max_tokens=16, may_be_cut=True)
        return f"{self.config.rubrics.model} answers"

    async def search(self) -> str:
        self._require("tools")
        hits = await (await self.resources.toolbox(self.config)).context.search.search("tides and the moon", 1)
        return f"{self.config.tools.search} answered with {len(hits)} results"

    async def reader(self) -> str:
        if self.config.tools.search == "corpus":
            return "pages come from the index"
        await (await self.resources.toolbox(self.config)).context.reader.read(KNOWN_PAGE)
        limit = self.environment.rate_limits()["reader"]
        return f"Jina read a page; {f'{limit:g} pages a minute are allowed' if limit else 'no limit is set'}"

    async def swanlab(self) -> str:
        if (mode := self.config.swanlab.mode) != "online":
            return f"the mode is {mode}"
        root = os.environ.get("SWANLAB_ROOT") or Path.home() / ".swanlab"
        saved = await in_thread(lambda: any(Path(folder, ".netrc").is_file() for folder in (".swanlab", root)))
        if saved or self.environment.swanlab_api_key.get_secret_value():
            return "a login is present (not tried: if it fails, runs log offline)"
        return "no login, so runs will log offline; `swanlab login` changes that"


async def _attempt(check: Callable[[], Awaitable[str]]) -> tuple[str, str]:
    started = time.monotonic()
    try:
        with anyio.fail_after(_SECONDS):
            return "ok", f"{await check()} ({duration(time.monotonic() - started)})"
    except TimeoutError:
        return "FAIL", f"No answer within {_SECONDS} s."
    except (TgrpoError, Unusable) as error:
        return "FAIL", str(error)
    except _Remark as remark:
        return remark.label, str(remark)


async def diagnose(invocation: Invocation) -> list[Diagnosis]:
    """Checks every service that the config uses, side by side."""
    checks = Checks(invocation.environment, invocation.config())
    chosen = [checks.redis, checks.data, checks.policy, checks.swanlab]
    chosen += [checks.rubrics] if checks.config.rubrics.evolve else []
    chosen += [checks.judge] if method_named(checks.config.reward.method).needs_judge else []
    chosen += [checks.search, checks.reader] if task_for(checks.config).tools else []
    async with closing_clients():
        results = await asyncio.gather(*map(_attempt, chosen))
    return [Diagnosis(check.__name__, *result) for check, result in zip(chosen, results, strict=True)]
