"""Checking a config's services with small real calls, and then its agent with one real rollout."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import anyio
from async_lru import alru_cache

from tgrpo.agents.agent import begin
from tgrpo.core import registry
from tgrpo.core.concurrency import together
from tgrpo.core.errors import InputError, ServiceError, TgrpoError
from tgrpo.core.plugins import running_with
from tgrpo.core.records import Briefing, Message, Verdict, Weights
from tgrpo.core.settings.config import Config
from tgrpo.core.settings.requirements import Part, capabilities_of, lacks
from tgrpo.core.settings.secrets import PluginTables, with_variables
from tgrpo.core.text import cut_middle, duration, excerpt
from tgrpo.core.threads import in_thread
from tgrpo.models.base import SampleRequest
from tgrpo.models.chat.requests import ChatRequest
from tgrpo.models.model_thread import on_model_thread
from tgrpo.models.tags import transcript_of
from tgrpo.rewards.base import method_named
from tgrpo.rewards.briefing import guidance, sees_evidence
from tgrpo.rewards.jobs import ENTAIL, FunctionRequest, judging_kinds
from tgrpo.rewards.judges.base import COMPARE_INSTRUCTIONS, GRADE_INSTRUCTIONS, worded
from tgrpo.rewards.judges.chat import instructions_for
from tgrpo.rewards.judging.calls import EASY_MATCH
from tgrpo.rewards.judging.functions import sample_entry
from tgrpo.runtime.closing import closing_clients
from tgrpo.runtime.kinds import ROLES
from tgrpo.runtime.queue import broker
from tgrpo.runtime.spec import RunSpec
from tgrpo.session.configuring import Invocation
from tgrpo.session.private_redis import private_redis
from tgrpo.session.tool_definitions import with_tool_definitions
from tgrpo.session.user_functions import code_for
from tgrpo.session.workers import missing_in_workers, own_environment, reach_workers
from tgrpo.tools.base import Unusable
from tgrpo.tools.jina import KNOWN_PAGE
from tgrpo.tools.scholarly import SemanticScholar
from tgrpo.training.failing_agent import why_it_failed
from tgrpo.training.inputs import Inputs, read_inputs
from tgrpo.training.jobs import training_kinds
from tgrpo_workers.episodes import run_episode, sampled_episode
from tgrpo_workers.resources import Resources
from tgrpo_workers.score import value_of

_SECONDS, _ROLLOUT_SECONDS = 180, 900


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

    def __init__(self, invocation: Invocation, config: Config) -> None:
        self.environment, self.config = own_environment(invocation.environment, config), config
        self._code = cache(partial(code_for, invocation, config, training_kinds(config)))
        self.resources = Resources(self.environment, sampling_slots=1)
        self._inputs = alru_cache(1)(self._read_inputs)
        running_with.set(PluginTables(config))

    async def _read_inputs(self) -> Inputs:
        return await in_thread(lambda: read_inputs(self.config))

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
        spec = RunSpec(config=self.config, code=self._code())
        if problems := absent + missing_in_workers(workers, spec, training_kinds(self.config)):
            raise InputError(" ".join(problems))
        return f"{len(workers)} workers serve all queues"

    async def data(self) -> str:
        inputs = await self._inputs()
        return f"{len(inputs.questions):,} questions; system prompt: {inputs.prompt_source}"

    async def policy(self) -> str:
        self._require("policy")
        tokenizer, sampler = await self.resources.tokenizer(self.config), await self.resources.sampler(self.config)
        prompt = tuple(tokenizer.encode(tokenizer.render("Be brief.", [Message(role="user", content="Say hello.")])))
        await sampler.sample(Weights(), SampleRequest(prompt, max_tokens=2, seed=0))
        return f"{self.config.policy.base_model} samples on {self.config.policy.backend}"

    async def memory(self) -> str:
        self._require("policy")
        backend = self.config.policy.backend
        outlook = await on_model_thread(lambda: registry.load("policies", backend).outlook(self.config))
        if outlook.problem:
            raise InputError(outlook.problem)
        return "\n".join(outlook.notes)

    async def judge(self) -> str:
        self._require("judge")
        judge = await self.resources.judge(with_variables(self.config, ["judge"]).judge, self.config.local.device)
        question, worse, better = EASY_MATCH.question, EASY_MATCH.first, EASY_MATCH.second
        told = [Briefing(guidance=guidance(self.config.judge))] if self.config.judge.instructions else []
        orders = ((better, worse), (worse, better))
        first, second = await together(judge.compare(question, *order, *told) for order in orders)
        model, replies = self.config.judge.model, _reply("first", first) + _reply("second", second)
        if first.winner == second.winner and first.winner is not None:
            position = ("first", "second")[first.winner]
            raise _Remark(
                "WARN", f"{model} picked the {position} answer in both orders, which gives no signal{replies}"
            )
        if (first.winner, second.winner) != (0, 1):
            raise _Remark("WARN", f"{model} answers, but did not pick the better of an easy pair{replies}")
        chances = "no probabilities" if first.p_first is None else "probabilities"
        return f"{model} picked the better of an easy pair both ways round, and gives {chances}{replies}"

    async def instructions(self) -> str:
        judge, method = self.config.judge, method_named(self.config.reward.method)
        grades, with_evidence = not method.plays_matches, sees_evidence(judge) and self.config.uses_tools
        briefing = Briefing(guidance=guidance(judge, grades=grades, with_evidence=with_evidence))
        if registry.spec("judges", judge.backend).scores_lists:
            told = instructions_for(judge, briefing, lists=self.config.reward.schedule == "listwise", grades=grades)
        else:
            told = worded(GRADE_INSTRUCTIONS if grades else COMPARE_INSTRUCTIONS, briefing)
        return f"the judge sees {'tool calls, results and ' * with_evidence}answers, and is told:\n{told}"

    async def support(self) -> str:
        self._require("support")
        model = await self.resources.entailment(self.config.support.model, self.config.local.device)
        claims, source = ["Rain is falling in Paris.", "Paris is dry and sunny."], "It rains in Paris today."
        true, false = await on_model_thread(lambda: model.scores("", claims, [source]))
        line = f"{self.config.support.model} gave a true claim {true:.2f} and a false one {false:.2f}"
        if not true > 0.5 > false:
            raise _Remark("WARN", line)
        return line

    async def functions(self) -> str:
        functions, question = (await in_thread(self._code))["functions"], (await self._inputs()).questions[0]
        if self.environment.tgrpo_redis_url:
            raise _Remark("skip", "they run in the score workers, which try them when a run starts")
        sample, values = sample_entry(question, self.config).trajectory, []
        for code in functions:
            request = FunctionRequest(code=code, question=question, trajectory=sample)
            try:
                values.append(f"{code.name} = {(await value_of(request, self.config.reward.timeout_seconds)).value}")
            except ServiceError as error:
                raise InputError(f"{code} failed on a sample rollout. {error}") from None
        return f"on a sample rollout, {', '.join(values)}"

    async def lists(self) -> str:
        self._require("judge")
        judge = await self.resources.judge(with_variables(self.config, ["judge"]).judge, self.config.local.device)
        worse, better = (await judge.score_list(EASY_MATCH.question, [EASY_MATCH.first, EASY_MATCH.second])).scores
        line = f"in an easy list, the better answer scored {better:g} and the worse {worse:g}"
        if better <= worse:
            raise _Remark("WARN", line)
        return line

    async def template(self) -> str:
        renderer = await self.resources.native_renderer(self.config)
        added = " The model's own template ignores tools, so they are added to it." * bool(renderer.added_template)
        form = renderer.parser.format.name
        return f"a tool call was written and read back, in the form {form}.{added}\n{renderer.sample_call!r}"

    async def rollout(self) -> str:
        config, toolbox = self.config, await self.resources.toolbox(self.config)
        inputs = await self._inputs()
        question = min(inputs.questions[:20], key=lambda asked: len(asked.query))
        if config.agent.is_set and self.environment.tgrpo_redis_url:
            raise _Remark("skip", "your agent runs in the rollout workers")
        if config.is_native:
            spec = RunSpec(config=config, system_prompt=inputs.system_prompt, code=await in_thread(self._code))
            limits = await self.resources.limits(config, Weights())
            episode = await sampled_episode(self.resources, config, Weights(), limits, config.policy.seed)
            rollout = await run_episode(self.resources, spec, episode, question, Weights(), toolbox.use)
        else:
            agent = await self.resources.agent(config, Weights(), toolbox.use)
            start = begin(agent.renderer, agent.task, inputs.system_prompt, question, Weights())
            rollout = await agent.run(start, config.policy.seed)
        if failure := why_it_failed(rollout):
            raise InputError(f"The agent failed on {excerpt(question.query, 80)!r}.\n{failure}")
        entry = rollout.entry
        facts = f"format: {entry.format}; ended with: {rollout.finish}; {entry.calls} tool calls, {entry.tokens} tokens"
        shown = f"\nasked: {excerpt(question.query)}\nwrote: {cut_middle(transcript_of(rollout), 800)!r}"
        if entry.answer and entry.format == "ok":
            return f"the base model answered ({facts}){shown}"
        fault = "broke the format" if entry.answer else "gave no answer, and blank answers teach nothing"
        advice = "The warm start may mend that" if config.warm_start.path else "Try a larger model, or warm_start.path"
        raise _Remark("WARN", f"the base model {fault} ({facts}). {advice}.{shown}")

    async def rubrics(self) -> str:
        self._require("rubrics")
        chat = await self.resources.writer(with_variables(self.config, ["rubrics"]).rubrics)
        await chat.ask(ChatRequest("", "Say hello.", 16), lambda reply: reply, may_be_cut=True)
        return f"{self.config.rubrics.model} answers"

    async def search(self) -> str:
        self._require("tools")
        hits = await (await self.resources.toolbox(self.config)).context.search.search("tides and the moon", 1)
        return f"{self.config.tools.search} answered with {len(hits)} results"

    async def scholar(self) -> str:
        self._require("tools")
        hits = await SemanticScholar(self.environment).find("snippet", "tides and the moon", 1, {})
        return f"Semantic Scholar answered with {len(hits)} results"

    async def reader(self) -> str:
        if registry.spec("search", self.config.tools.search).needs_index:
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


def _reply(place: str, verdict: Verdict) -> str:
    picked = {None: "a tie", 0: "the first", 1: "the second"}[verdict.winner]
    return f"\nwith the better answer {place}, it picked {picked}: {excerpt(verdict.output, 160)}"


async def _attempt(check: Callable[[], Awaitable[str]], seconds: float = _SECONDS) -> Diagnosis:
    started, part = time.monotonic(), check.__name__
    try:
        with anyio.fail_after(seconds):
            line, newline, shown = (await check()).partition("\n")
        return Diagnosis(part, "ok", f"{line} ({duration(time.monotonic() - started)}){newline}{shown}")
    except TimeoutError:
        return Diagnosis(part, "FAIL", f"No answer within {seconds} s.")
    except (TgrpoError, Unusable) as error:
        return Diagnosis(part, "FAIL", str(error))
    except _Remark as remark:
        return Diagnosis(part, remark.label, str(remark))


async def diagnose(invocation: Invocation, show: Callable[[Diagnosis], None]) -> list[Diagnosis]:
    """Checks the config's services side by side, and then a rollout. `show` gets each outcome on the way."""
    config = await in_thread(lambda: with_tool_definitions(invocation, invocation.config()))
    checks = Checks(invocation, config)
    chosen = [checks.redis, checks.data, checks.policy, checks.swanlab]
    chosen += [checks.memory] if registry.spec("policies", config.policy.backend).is_local else []
    chosen += [checks.rubrics] if config.rubrics.evolve else []
    chosen += [checks.judge] if any("judge" in kind.needs for kind in judging_kinds(config)) else []
    is_ours = (
        config.judge.backend in registry.TABLES["judges"]
        and registry.spec("judges", config.judge.backend).reads_evidence
    )
    chosen += [checks.instructions] if is_ours and checks.judge in chosen else []
    chosen += [checks.support] if ENTAIL in judging_kinds(config) and config.uses_tools else []
    chosen += [checks.functions] if config.reward.functions else []
    chosen += [checks.lists] if config.reward.schedule == "listwise" else []
    chosen += [checks.search, checks.reader] if config.searches else []
    chosen += [checks.template] if config.is_native else []
    chosen += [checks.scholar] if config.tools.searches_papers else []
    async with closing_clients():
        for result in (results := await asyncio.gather(*map(_attempt, chosen))):
            show(result)
        if unmet := [
            r.part for r in results if r.label != "ok" and r.part in ("data", "policy", "template", "search", "reader")
        ]:
            results.append(Diagnosis("rollout", "skip", f"it needs the checks of: {', '.join(unmet)}"))
        else:
            results.append(await _attempt(checks.rollout, _ROLLOUT_SECONDS))
        show(results[-1])
    return results
