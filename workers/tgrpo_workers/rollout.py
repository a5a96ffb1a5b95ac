"""Jobs that need the sampler or the tools: above all, one run of the agent."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path

from tgrpo.agents.agent import begin
from tgrpo.agents.episode import Paid
from tgrpo.agents.jobs import RolloutRequest, ServedRequest
from tgrpo.agents.tasks.base import cut_off, task_for
from tgrpo.core import registry
from tgrpo.core.records import Entry, Observation, Rollout, ToolCall
from tgrpo.core.schema import SAVED, Record, Usage
from tgrpo.core.text import digest
from tgrpo.core.version import __version__
from tgrpo.models.chat.replies import ChatReply
from tgrpo.models.chat.requests import ChatRequest
from tgrpo.models.tags import BROWSE, SEARCH
from tgrpo.runtime.calls import tallied
from tgrpo.runtime.kinds import Text
from tgrpo.tools.base import Tool, Unusable
from tgrpo.tools.jobs import ServedTools
from tgrpo.training.checkpoints import locate
from tgrpo.training.jobs import Logprobs, ReferenceRequest
from tgrpo_workers.episodes import run_episode, sampled_episode
from tgrpo_workers.resources import Resources, RunJob

_FAILURE_SECONDS = 60  # long enough for a group's rollouts to share, short enough for a page to come back


class _CacheEntry(Record):
    """A tool's result, with what it cost, so that a run's cost without the cache is known too."""

    observation: Observation
    billed: dict[str, Usage]


async def tool_user(resources: Resources, job: RunJob) -> Callable[[ToolCall], Awaitable[Observation]]:
    """Returns the function that runs a job's tool calls, through the shared cache where that is wanted."""
    toolbox, tools = await resources.toolbox(job.spec.config, job.run), job.spec.config.tools
    searches_locally = registry.spec("search", tools.search).is_local
    searches_own_data = searches_locally or tools.search in registry.plugins("search")

    def is_cached(tool: Tool) -> bool:
        servers = (served.server for served in tools.definitions if served.name == tool.name)
        if {tool.name.lower(), *servers} & set(tools.cache_extra):
            return True
        return tool.is_cached and not (searches_locally and tool.name in (SEARCH, BROWSE))

    async def use_tool(call: ToolCall) -> Observation:
        tool = toolbox.tools.get(call.tool)
        if not (tool and tools.cache_seconds and is_cached(tool)):
            return await toolbox.use(call)
        if_failed = min(tools.cache_seconds, _FAILURE_SECONDS) if tool.caches_failures else 0

        is_a_hit = True

        async def fetch() -> tuple[str, int]:
            nonlocal is_a_hit
            with tallied() as billed:
                is_a_hit, observation = False, await toolbox.use(call)
            entry = _CacheEntry(observation=observation, billed=billed)
            return entry.model_dump_json(), if_failed if observation.failed else tools.cache_seconds

        shown_as = (tools.results, tools.max_result_chars, __version__, *_CacheEntry.model_fields)
        is_the_webs = tool.is_cached and not (searches_own_data and tool.name in (SEARCH, BROWSE))
        own = [] if is_the_webs else [job.run, job.session]  # no other command may be given these results
        name = digest(toolbox.origin, shown_as, call.tool, call.argument, *own)
        entry = _CacheEntry.model_validate_json(await job.cache.get(name, fetch, tools.cache_entries))
        for service, usage in entry.billed.items() if is_a_hit else ():
            job.record(SAVED + service, usage)
        return entry.observation

    return use_tool


async def rollout(resources: Resources, request: RolloutRequest, job: RunJob) -> Rollout:
    config, use_tool = job.spec.config, await tool_user(resources, job)
    weights = locate(request.weights, Path(job.spec.folder))
    limits = await resources.limits(config, weights)
    longest = min(limits.max_total_tokens, request.max_tokens or limits.max_total_tokens)
    limits = limits.model_copy(update={"max_total_tokens": longest} | ({"temperature": 0} if request.greedy else {}))
    if config.is_native:
        paid = Paid.model_validate(job.progress or {})
        episode = await sampled_episode(resources, config, weights, limits, request.seed, paid, job.keep)
        return await run_episode(resources, job.spec, episode, request.question, request.weights, use_tool)
    agent = replace(await resources.agent(config, weights, use_tool), limits=limits)
    if job.progress:
        return await agent.run(Rollout.model_validate(job.progress), request.seed, job.keep)
    start = begin(agent.renderer, agent.task, job.spec.system_prompt, request.question, request.weights)
    return await agent.run(start, request.seed, job.keep)


async def reference(resources: Resources, request: ReferenceRequest, job: RunJob) -> Logprobs:
    sampler = await resources.sampler(job.spec.config)
    return Logprobs(values=await sampler.score(locate(request.weights, Path(job.spec.folder)), request.example))


async def list_tools(resources: Resources, _: Text, job: RunJob) -> ServedTools:
    return ServedTools(tools=await resources.servers.describe(job.spec.config.tools))


async def look_up(resources: Resources, query: Text, job: RunJob) -> Text:
    toolbox = await resources.toolbox(job.spec.config, job.run)
    return Text(text=(await toolbox.use(ToolCall(SEARCH, query.text))).body)


async def read_page(resources: Resources, url: Text, job: RunJob) -> Text:
    """Returns a page's text, or nothing for a dead page."""
    toolbox = await resources.toolbox(job.spec.config, job.run)
    try:
        return Text(text=(await toolbox.context.reader.read(url.text)).text)
    except Unusable:
        return Text(text="")


async def served(resources: Resources, request: ServedRequest, job: RunJob) -> Entry:
    """Returns the answer of a model behind an OpenAI-compatible server. Running out of tokens is its own failure."""
    task, chat = task_for(job.spec.config), await resources.server(request.model)
    (asked,) = task.conversation(request.question)

    def read(reply: ChatReply) -> Entry:
        entry = task.read_transcript(reply.text)
        return cut_off(entry) if reply.ending == "cut" else entry

    limit = job.spec.config.rollout.max_response_tokens
    return await chat.ask(ChatRequest(job.spec.system_prompt, asked.content, limit), read, may_be_cut=True)
