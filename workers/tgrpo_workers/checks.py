"""The doctor's checks of one worker's services. Each makes a small real call, and returns a line about it or raises."""

import time
from collections.abc import Awaitable, Callable

import anyio

from tgrpo.core import registry
from tgrpo.core.concurrency import together
from tgrpo.core.errors import InputError, ServiceError, TgrpoError
from tgrpo.core.records import Briefing, Message, Question, Verdict, Weights
from tgrpo.core.schema import Record
from tgrpo.core.scrubbing import scrub
from tgrpo.core.settings.config import Config
from tgrpo.core.settings.secrets import with_variables
from tgrpo.core.text import duration, excerpt
from tgrpo.models.base import SampleRequest, outlook_of
from tgrpo.models.chat.requests import ChatRequest
from tgrpo.models.model_thread import on_model_thread
from tgrpo.rewards.briefing import guidance
from tgrpo.rewards.jobs import FunctionRequest
from tgrpo.rewards.judges.base import BuiltInJudge
from tgrpo.rewards.judging.calls import EASY_MATCH
from tgrpo.rewards.judging.functions import sample_entry
from tgrpo.runtime.calls import Caller, Timing, caller
from tgrpo.runtime.kinds import ROLES, JobKind
from tgrpo.tools.base import Unusable
from tgrpo.tools.jina import KNOWN_PAGE
from tgrpo.tools.scholarly import SemanticScholar
from tgrpo_workers.resources import Resources, RunJob
from tgrpo_workers.score import value_of

SECONDS = 180
_QUERY = "tides and the moon"


class CheckRequest(Record):
    """Asks a worker to try one of its services."""

    part: str  # a method of `_Services`
    question: Question


class Diagnosis(Record):
    """The outcome of one check."""

    part: str
    label: str  # ok, WARN, FAIL or skip
    detail: str


CHECKS = {
    role: JobKind(f"{role}_check", role, CheckRequest, Diagnosis, is_free=True, is_remembered=False) for role in ROLES
}


class Remark(Exception):
    """An outcome that is neither a pass nor a failure."""

    def __init__(self, label: str, line: str) -> None:
        super().__init__(line)
        self.label = label


async def attempt(part: str, work: Callable[[], Awaitable[str]], seconds: float = SECONDS) -> Diagnosis:
    started, label = time.monotonic(), "FAIL"
    try:
        with anyio.fail_after(seconds):
            line, newline, shown = (await work()).partition("\n")
        label, detail = "ok", f"{line} ({duration(time.monotonic() - started)}){newline}{shown}"
    except TimeoutError:
        detail = f"No answer within {seconds:g} s."
    except (TgrpoError, Unusable) as error:
        detail = str(error)
    except Remark as remark:
        label, detail = remark.label, str(remark)
    return Diagnosis(part=part, label=label, detail=scrub(detail))


async def check(resources: Resources, request: CheckRequest, job: RunJob) -> Diagnosis:
    """Its calls are outside any budget, and a failed one is not waited out."""
    seconds = job.timing.timeout(SECONDS)
    caller.set(Caller(Timing(timeout_seconds=seconds)))
    is_local = (
        request.part in ("policy", "memory") and registry.spec("policies", job.spec.config.policy.backend).is_local
    )
    limit = SECONDS if is_local else min(3 * seconds, SECONDS)
    return await attempt(request.part, getattr(_Services(resources, request, job), request.part), limit)


class _Services:
    def __init__(self, resources: Resources, request: CheckRequest, job: RunJob) -> None:
        self.resources, self.question, self.code = resources, request.question, job.spec.code
        self.config: Config = job.spec.config

    async def policy(self) -> str:
        tokenizer, sampler = await self.resources.tokenizer(self.config), await self.resources.sampler(self.config)
        prompt = tuple(tokenizer.encode(tokenizer.render("Be brief.", [Message(role="user", content="Say hello.")])))
        await sampler.sample(Weights(), SampleRequest(prompt, max_tokens=2, seed=0))
        return f"{self.config.policy.base_model} samples on {self.config.policy.backend}"

    async def memory(self) -> str:
        outlook = await on_model_thread(lambda: outlook_of(self.config))
        if outlook.problem:
            raise InputError(outlook.problem)
        return "\n".join(outlook.notes)

    async def _judge(self) -> BuiltInJudge:
        return await self.resources.judge(with_variables(self.config, ["judge"]).judge, self.config.local.device)

    async def judge(self) -> str:
        judge = await self._judge()
        question, worse, better = EASY_MATCH.question, EASY_MATCH.first, EASY_MATCH.second
        told = [Briefing(guidance=guidance(self.config.judge))] if self.config.judge.instructions else []
        orders = ((better, worse), (worse, better))
        first, second = await together(judge.compare(question, *order, *told) for order in orders)
        model, replies = self.config.judge.model, _reply("first", first) + _reply("second", second)
        if first.winner == second.winner and first.winner is not None:
            position = ("first", "second")[first.winner]
            raise Remark("WARN", f"{model} picked the {position} answer in both orders, which gives no signal{replies}")
        if (first.winner, second.winner) != (0, 1):
            raise Remark("WARN", f"{model} answers, but did not pick the better of an easy pair{replies}")
        chances = "no probabilities" if first.p_first is None else "probabilities"
        return f"{model} picked the better of an easy pair both ways round, and gives {chances}{replies}"

    async def lists(self) -> str:
        judge = await self._judge()
        worse, better = (await judge.score_list(EASY_MATCH.question, [EASY_MATCH.first, EASY_MATCH.second])).scores
        line = f"in an easy list, the better answer scored {better:g} and the worse {worse:g}"
        if better <= worse:
            raise Remark("WARN", line)
        return line

    async def support(self) -> str:
        model = await self.resources.entailment(self.config.support.model, self.config.local.device)
        claims, source = ["Rain is falling in Paris.", "Paris is dry and sunny."], "It rains in Paris today."
        true, false = await on_model_thread(lambda: model.scores("", claims, [source]))
        line = f"{self.config.support.model} gave a true claim {true:.2f} and a false one {false:.2f}"
        if not true > 0.5 > false:
            raise Remark("WARN", line)
        return line

    async def functions(self) -> str:
        question, values = self.question, []
        sample = sample_entry(question, self.config).trajectory
        for code in self.code["functions"]:
            request = FunctionRequest(code=code, question=question, trajectory=sample)
            try:
                values.append(f"{code.name} = {(await value_of(request, self.config.reward.timeout_seconds)).value}")
            except ServiceError as error:
                raise InputError(f"{code} failed on a sample rollout. {error}") from None
        return f"on a sample rollout, {', '.join(values)}"

    async def template(self) -> str:
        renderer = await self.resources.native_renderer(self.config)
        added = " The model's own template ignores tools, so they are added to it." * bool(renderer.added_template)
        form = renderer.parser.format.name
        return f"a tool call was written and read back, in the form {form}.{added}\n{renderer.sample_call!r}"

    async def rubrics(self) -> str:
        chat = await self.resources.writer(with_variables(self.config, ["rubrics"]).rubrics)
        await chat.ask(ChatRequest("", "Say hello.", 16), lambda reply: reply, may_be_cut=True)
        return f"{self.config.rubrics.model} answers"

    async def search(self) -> str:
        hits = await (await self.resources.toolbox(self.config)).context.search.search(_QUERY, 1)
        return f"{self.config.tools.search} answered with {len(hits)} results"

    async def scholar(self) -> str:
        hits = await SemanticScholar(self.resources.environment).find("snippet", _QUERY, 1, {})
        return f"Semantic Scholar answered with {len(hits)} results"

    async def reader(self) -> str:
        if registry.spec("search", self.config.tools.search).needs_index:
            return "pages come from the index"
        await (await self.resources.toolbox(self.config)).context.reader.read(KNOWN_PAGE)
        limit = self.resources.environment.rate_limits()["reader"]
        return f"Jina read a page; {f'{limit:g} pages a minute are allowed' if limit else 'no limit is set'}"


def _reply(place: str, verdict: Verdict) -> str:
    picked = {None: "a tie", 0: "the first", 1: "the second"}[verdict.winner]
    return f"\nwith the better answer {place}, it picked {picked}: {excerpt(verdict.output, 160)}"
