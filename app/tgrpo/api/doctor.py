"""Checking a config: its data here, its services in every worker, and then its agent with one real rollout."""

import asyncio
import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from async_lru import alru_cache

from tgrpo.agents.jobs import ROLLOUT, RolloutRequest
from tgrpo.core import registry
from tgrpo.core.errors import InputError, TgrpoError
from tgrpo.core.records import Briefing, Question, Weights
from tgrpo.core.settings.config import BudgetSettings, Config, WarmStartSettings
from tgrpo.core.settings.requirements import Part
from tgrpo.core.text import cut_middle, excerpt
from tgrpo.core.threads import in_thread
from tgrpo.models.tags import transcript_of
from tgrpo.rewards.base import method_named
from tgrpo.rewards.briefing import guidance, sees_evidence
from tgrpo.rewards.jobs import ENTAIL, judging_kinds
from tgrpo.rewards.judges.base import COMPARE_INSTRUCTIONS, GRADE_INSTRUCTIONS, worded
from tgrpo.rewards.judges.chat import instructions_for
from tgrpo.rewards.judging.calls import EASY_MATCH
from tgrpo.runtime.jobs import Jobs, worker_lacks
from tgrpo.runtime.kinds import ROLES, Role
from tgrpo.runtime.queue.wire import WorkerInfo
from tgrpo.runtime.spec import RunSpec
from tgrpo.session.configuring import Invocation
from tgrpo.session.folders import hold_folder
from tgrpo.session.tool_definitions import with_tool_definitions
from tgrpo.session.user_functions import code_for
from tgrpo.session.workers import one_pool, settled_workers
from tgrpo.training.failing_agent import why_it_failed
from tgrpo.training.inputs import Inputs, read_inputs, read_warm_start
from tgrpo.training.jobs import training_kinds
from tgrpo_workers.checks import CHECKS, SECONDS, CheckRequest, Remark, attempt
from tgrpo_workers.checks import Diagnosis as Diagnosis

_ROLLOUT_SECONDS = 900
_BEFORE_A_ROLLOUT = ("data", "policy", "template", "search", "reader")


def _services_of(config: Config, *, is_shared: bool) -> list[tuple[str, Role, Part]]:
    """Returns each check that the config calls for, with the role that makes it and what a worker needs for it."""
    is_local, kinds = registry.spec("policies", config.policy.backend).is_local, judging_kinds(config)
    wanted: dict[tuple[str, Role, Part], object] = {
        ("policy", "rollout", "policy"): True,
        ("policy", "trainer", "policy"): is_shared and not is_local,  # it has a key of its own
        ("memory", "trainer", "policy"): is_local,
        ("rubrics", "judge", "rubrics"): config.rubrics.evolve,
        ("judge", "judge", "judge"): any("judge" in kind.needs for kind in kinds),
        ("support", "judge", "support"): ENTAIL in kinds and config.uses_tools,
        ("functions", "score", "functions"): config.reward.functions,
        ("lists", "judge", "judge"): config.reward.schedule == "listwise",
        ("search", "rollout", "tools"): config.searches,
        ("reader", "rollout", "tools"): config.searches,
        ("template", "rollout", "policy"): config.is_native,
        ("scholar", "rollout", "tools"): config.tools.searches_papers,
    }
    return [check for check, is_wanted in wanted.items() if is_wanted]


class _Doctor:
    """Each check returns a line about what it found, or raises."""

    def __init__(self, invocation: Invocation, config: Config, show: Callable[[Diagnosis], None]) -> None:
        self.invocation, self.config, self._show = invocation, config, show
        self.is_shared, self.results = bool(invocation.environment.tgrpo_redis_url), list[Diagnosis]()
        self.inputs = alru_cache(1)(self._read_inputs)

    def note(self, results: Sequence[Diagnosis]) -> None:
        for result in results:
            self.results.append(result)
            self._show(result)

    def has_passed(self, part: str) -> bool:
        """One worker that can serve is enough, and a part that was not called for is no obstacle."""
        labels = [result.label for result in self.results if result.part == part]
        return not labels or "ok" in labels

    async def _read_inputs(self) -> Inputs:
        """The warm start has a check of its own, so that an agent can be tried before a teacher is paid to run it."""
        return await in_thread(lambda: read_inputs(self.config.model_copy(update={"warm_start": WarmStartSettings()})))

    async def data(self) -> str:
        inputs = await self.inputs()
        return f"{len(inputs.questions):,} questions; system prompt: {inputs.prompt_source}"

    async def warm_start(self) -> str:
        return f"{len(await in_thread(lambda: read_warm_start(self.config))):,} examples"

    async def instructions(self) -> str:
        judge, method = self.config.judge, method_named(self.config.reward.method)
        grades, with_evidence = not method.plays_matches, sees_evidence(judge) and self.config.uses_tools
        briefing = Briefing(guidance=guidance(judge, grades=grades, with_evidence=with_evidence))
        if registry.spec("judges", judge.backend).scores_lists:
            told = instructions_for(judge, briefing, lists=self.config.reward.schedule == "listwise", grades=grades)
        else:
            told = worded(GRADE_INSTRUCTIONS if grades else COMPARE_INSTRUCTIONS, briefing)
        return f"the judge sees {'tool calls, results and ' * with_evidence}answers, and is told:\n{told}"

    async def swanlab(self) -> str:
        if (mode := self.config.swanlab.mode) != "online":
            return f"the mode is {mode}"
        root = os.environ.get("SWANLAB_ROOT") or Path.home() / ".swanlab"
        saved = await in_thread(lambda: any(Path(folder, ".netrc").is_file() for folder in (".swanlab", root)))
        if saved or self.invocation.environment.swanlab_api_key.get_secret_value():
            return "a login is present (not tried: if it fails, runs log offline)"
        return "no login, so runs will log offline; `swanlab login` changes that"

    async def in_the_workers(self) -> None:
        inputs = await self.inputs() if self.has_passed("data") else None
        question = min(inputs.questions[:20], key=lambda asked: len(asked.query)) if inputs else EASY_MATCH.question
        config = self.config.model_copy(update={"budget": BudgetSettings()})
        try:
            code = await in_thread(partial(code_for, self.invocation, config, training_kinds(config)))
        except InputError as error:
            return self.note([Diagnosis(part="code", label="FAIL", detail=str(error))])
        spec = RunSpec(config=config, system_prompt=inputs.system_prompt if inputs else "", code=code)
        async with one_pool(self.invocation, [(config, list(CHECKS.values()))]) as redis:
            workers = await settled_workers(redis, ROLES, is_shared=self.is_shared)
            self.note([await attempt("redis", partial(self._pool, workers, spec))])
            with tempfile.TemporaryDirectory(prefix="tgrpo-") as scratch, hold_folder(Path(scratch)) as folder:
                jobs = Jobs(redis, folder.id, folder.journal, spec, {}, "doctor")
                return await jobs.run(partial(self._try_services, jobs, workers, question))

    async def _pool(self, workers: Sequence[WorkerInfo], spec: RunSpec) -> str:
        if not self.is_shared:
            return "a private server starts"
        absent = [f"No worker serves the {role} queue." for role in ROLES if all(w.role != role for w in workers)]
        needs = ((w, kind) for w in workers for kind in training_kinds(self.config) if kind.role == w.role)
        unfit = [f"{worker.id}: {problem}" for worker, kind in needs for problem in worker_lacks(worker, spec, kind)]
        if absent or unfit:
            raise InputError("\n".join(dict.fromkeys(absent + unfit)))
        return f"{len(workers)} workers serve all queues"

    async def _try_services(self, jobs: Jobs, workers: Sequence[WorkerInfo], question: Question) -> None:
        async def check(part: str, role: Role, need: Part, worker: WorkerInfo) -> Diagnosis:
            async def ask() -> str:
                if missing := worker_lacks(worker, jobs.spec, replace(CHECKS[role], needs=(need,))):
                    raise InputError(" ".join(missing))
                found = await jobs.call(CHECKS[role], worker.id, CheckRequest(part=part, question=question), worker.id)
                raise Remark(found.label, found.detail)

            result = await attempt(part, ask, SECONDS + 30)
            return result.model_copy(update={"detail": f"{worker.id}: " * self.is_shared + result.detail})

        services = _services_of(self.config, is_shared=self.is_shared)
        self.note(await asyncio.gather(*(check(*each, w) for each in services for w in workers if w.role == each[1])))
        unmet = [part for part in _BEFORE_A_ROLLOUT if not self.has_passed(part)]
        if all(worker_lacks(worker, jobs.spec, ROLLOUT) for worker in workers if worker.role == "rollout"):
            unmet = unmet or ["redis"]
        if unmet:
            return self.note([_skipped(unmet)])
        return self.note([await attempt("rollout", partial(self._rollout, jobs, question), _ROLLOUT_SECONDS)])

    async def _rollout(self, jobs: Jobs, question: Question) -> str:
        config = self.config
        request = RolloutRequest(question=question, weights=Weights(), seed=config.policy.seed)
        rollout = await jobs.call(ROLLOUT, "trial", request)
        if failure := why_it_failed(rollout):
            raise InputError(f"The agent failed on {excerpt(question.query, 80)!r}.\n{failure}")
        entry = rollout.entry
        facts = f"format: {entry.format}; ended with: {rollout.finish}; {entry.calls} tool calls, {entry.tokens} tokens"
        shown = f"\nasked: {excerpt(question.query)}\nwrote: {cut_middle(transcript_of(rollout), 800)!r}"
        if entry.answer and entry.format == "ok":
            return f"the base model answered ({facts}){shown}"
        fault = "broke the format" if entry.answer else "gave no answer, and blank answers teach nothing"
        advice = "The warm start may mend that" if config.warm_start.path else "Try a larger model, or warm_start.path"
        raise Remark("WARN", f"the base model {fault} ({facts}). {advice}.{shown}")


def _skipped(unmet: Sequence[str]) -> Diagnosis:
    return Diagnosis(part="rollout", label="skip", detail=f"it needs the checks of: {', '.join(unmet)}")


async def diagnose(invocation: Invocation, show: Callable[[Diagnosis], None]) -> list[Diagnosis]:
    """`show` gets each outcome on the way."""
    config = await in_thread(lambda: with_tool_definitions(invocation, invocation.config()))
    doctor, judge = _Doctor(invocation, config, show), config.judge.backend
    is_told = judge in registry.TABLES["judges"] and registry.spec("judges", judge).reads_evidence
    is_judged = any("judge" in kind.needs for kind in judging_kinds(config))
    here = [doctor.data, *[doctor.warm_start] * bool(config.warm_start.path), doctor.swanlab]
    here += [doctor.instructions] * (is_told and is_judged)
    doctor.note(await asyncio.gather(*(attempt(check.__name__, check) for check in here)))
    try:
        await doctor.in_the_workers()
    except TgrpoError as error:
        doctor.note([Diagnosis(part="redis", label="FAIL", detail=str(error)), _skipped(["redis"])])
    return doctor.results
