"""The jobs of evaluations. A reply is parsed here, so that an unusable one is asked for again."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from tgrpo.benchmarks import grounded
from tgrpo.benchmarks.deep_research import cleaning as rewriting
from tgrpo.benchmarks.deep_research import fact
from tgrpo.benchmarks.deep_research.race import RaceScore, read_race
from tgrpo.jobs.kinds import CheckRequest, RaceRequest, RephraseRequest, ServedRequest, Statements, Text, YesOrNo
from tgrpo.prompting import sections
from tgrpo.queue.worker import Job
from tgrpo.records import Entry, Segment
from tgrpo.services.chat import ChatReply
from tgrpo.tasks.base import task_for
from tgrpo.text import cut_middle
from tgrpo.tools.base import Unusable
from tgrpo_workers.resources import Resources

T = TypeVar("T")


async def _ask(resources: Resources, job: Job, instructions: str, prompt: str, read: Callable[[str], T]) -> T:
    chat, limit = await resources.evaluator(job.config), job.config.evaluator.max_output_tokens
    return await chat.ask(instructions, prompt, lambda reply: read(reply.text), max_tokens=limit)


async def race_score(resources: Resources, request: RaceRequest, job: Job) -> RaceScore:
    return await _ask(resources, job, "", request.prompt, partial(read_race, request.task))


async def clean(resources: Resources, request: Text, job: Job) -> Text:
    return Text(
        text=await _ask(resources, job, rewriting.CLEAN, sections({"text": request.text}), rewriting.read_text_block)
    )


async def rephrase(resources: Resources, request: RephraseRequest, job: Job) -> Text:
    instructions, prompt = rewriting.REPHRASE.format(words=request.words), sections({"text": request.text})
    return Text(text=await _ask(resources, job, instructions, prompt, rewriting.read_text_block))


async def find_citations(resources: Resources, request: Text, job: Job) -> fact.Citations:
    return await _ask(resources, job, fact.FIND, sections({"report": request.text}), fact.read_citations)


async def distinct(resources: Resources, request: Statements, job: Job) -> Statements:
    prompt, read = fact.statements_prompt(request.statements), partial(fact.read_distinct, request.statements)
    return Statements(statements=await _ask(resources, job, fact.KEEP_DISTINCT, prompt, read))


async def check_support(resources: Resources, request: CheckRequest, job: Job) -> fact.Support:
    prompt = fact.statements_prompt(request.statements, request.page)
    return await _ask(resources, job, fact.CHECK, prompt, partial(fact.read_support, request.statements))


async def read_page(resources: Resources, request: Text, job: Job) -> Text:
    """Empty for a dead page."""
    toolbox = await resources.toolbox(job.config, job.delivery.run)
    try:
        return Text(text=cut_middle((await toolbox.reader.read(request.text)).text, fact.PAGE_CHARS))
    except Unusable:
        return Text(text="")


async def same_meaning(resources: Resources, request: Text, job: Job) -> YesOrNo:
    return YesOrNo(yes=await _ask(resources, job, grounded.SAME_MEANING, request.text, grounded.read_same_meaning))


async def served(resources: Resources, request: ServedRequest, job: Job) -> Entry:
    """The answer of a model behind an OpenAI-compatible server. One that runs out of tokens is its own failure."""
    task, chat = task_for(job.config.task), await resources.server(request.model)
    (asked,) = task.conversation(request.question)

    def read(reply: ChatReply) -> Entry:
        return task.read([Segment(author="policy", text=reply.text)], "")

    limit = job.config.rollout.max_response_tokens
    return await chat.ask(job.spec.system_prompt, asked.content, read, max_tokens=limit, may_be_cut=True)
