"""Jobs that need the sampler or the tools: above all, one run of the agent."""

from pathlib import Path

from tgrpo.jobs.kinds import Logprobs, ReferenceRequest, RolloutRequest, Text
from tgrpo.queue.worker import Job
from tgrpo.records import Rollout
from tgrpo.runs.checkpoints import locate
from tgrpo.tasks.agent import Agent, begin
from tgrpo.tasks.base import task_for
from tgrpo.tasks.observations import Observation
from tgrpo.tasks.protocol import SEARCH, Call
from tgrpo.text import digest
from tgrpo_workers.resources import Resources


async def rollout(resources: Resources, request: RolloutRequest, job: Job) -> Rollout:
    config, tools = job.config, job.config.tools
    tokenizer, toolbox = await resources.tokenizer(config), await resources.toolbox(config, job.delivery.run)
    sampler, weights = await resources.sampler(config), locate(request.weights, Path(job.spec.folder))

    async def use_tool(call: Call) -> Observation:
        if tools.search == "corpus":
            return await toolbox.use(call)
        name = digest(tools.search, tools.results, tools.max_result_chars, call.tool, call.argument)
        return await job.cache.get(name, tools, lambda: toolbox.use(call))

    limits = config.rollout
    overrides = {
        "max_total_tokens": min(limits.max_total_tokens, await sampler.context_window(weights) or 2**31),
        "temperature": 0 if request.greedy else limits.temperature,
    }
    agent = Agent(
        codec=tokenizer,
        task=task_for(config.task),
        limits=limits.model_copy(update=overrides),
        sample=lambda asked: sampler.sample(weights, asked),
        use_tool=use_tool,
        keep=job.keep,
    )
    if job.delivery.progress:
        return await agent.run(Rollout.model_validate(job.delivery.progress), request.seed)
    return await agent.run(
        begin(tokenizer, agent.task, job.spec.system_prompt, request.question, request.weights), request.seed
    )


async def reference(resources: Resources, request: ReferenceRequest, job: Job) -> Logprobs:
    sampler = await resources.sampler(job.config)
    return Logprobs(values=await sampler.score(locate(request.weights, Path(job.spec.folder)), request.example))


async def look_up(resources: Resources, query: Text, job: Job) -> Text:
    toolbox = await resources.toolbox(job.config, job.delivery.run)
    return Text(text=(await toolbox.use(Call(SEARCH, query.text))).body)
