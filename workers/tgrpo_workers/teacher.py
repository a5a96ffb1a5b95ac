"""A chat model in the policy's place. The agent, its tools and its limits are those that the policy will have."""

from tgrpo.agents.agent import Agent, begin
from tgrpo.agents.endpoint.requests import ModelRequest
from tgrpo.agents.episode import Episode, Paid
from tgrpo.agents.jobs import RolloutRequest
from tgrpo.agents.tasks.base import Task, task_for, thinking_is_on
from tgrpo.core.errors import Fault, ServiceError
from tgrpo.core.records import Completion, Question, Rollout, Weights
from tgrpo.data.conversations import messages_from
from tgrpo.models.base import SampleRequest
from tgrpo.models.chat.replies import ChatReply
from tgrpo.models.chat.requests import ChatRequest
from tgrpo.models.prompting import without_chat_markup
from tgrpo.models.reasoning import unopened_closer
from tgrpo.models.tags import STOP, as_text, in_tags
from tgrpo.runtime.spec import RunSpec
from tgrpo.tools.observations import escape_tags
from tgrpo_workers.episodes import run_episode
from tgrpo_workers.resources import Resources, RunJob
from tgrpo_workers.rollout import tool_user

_CALL_START_CHARS = 12  # enough to find it by, after any reasoning
_THE_REST_WINS = "Keep to those tags. In all else, what follows comes first."
_TURN_LIMIT = "Keep each reply under {words} words."
_NO_HIDDEN_REASONING = (
    "Write the tags as plain text in your reply, <think> included, with a short note in it. "
    "After </call_tool>, end your reply: the result will come as the next message."
)


async def teach(resources: Resources, request: RolloutRequest, job: RunJob) -> Rollout:
    config, task = job.spec.config, task_for(job.spec.config)
    if config.is_native:
        return await _teach_natively(resources, request, job)
    tokenizer, chat = await resources.tokenizer(config), await resources.writer(config.teacher)
    renderer = task.renderer(tokenizer)
    start = begin(renderer, task, job.spec.system_prompt, request.question, Weights())
    if thinking_is_on(config):  # the teacher opens its own reasoning, even where the policy's chat template would
        start = start.model_copy(update={"unsent": start.unsent.model_copy(update={"opening": ""})})
    so_far = Rollout.model_validate(job.progress) if job.progress else start

    async def keep(rollout: Rollout) -> None:
        nonlocal so_far
        await job.keep(so_far := rollout)

    async def sample(asked: SampleRequest) -> Completion:
        prompt = _request(job.spec, task, request.question, so_far)
        reply = await chat.ask(prompt, lambda reply: reply, may_be_cut=True)
        turn, stop, _ = _turn_of(reply, task).partition(STOP) if task.tools else (_turn_of(reply, task), "", "")
        tokens = [*tokenizer.encode(turn + stop), *[tokenizer.end_token] * (not stop)][: asked.max_tokens]
        if reply.ending == "cut" and not stop and tokens[-1] == tokenizer.end_token:  # the rollout had room for more
            raise ServiceError(Fault.MISCONFIGURED, chat.cut_off(prompt, reply))
        return Completion(tokens=tokens, logprobs=[0] * len(tokens))

    agent = Agent(renderer, task, config.rollout, sample, await tool_user(resources, job))
    return await agent.run(so_far, request.seed, keep)


async def _teach_natively(resources: Resources, request: RolloutRequest, job: RunJob) -> Rollout:
    """The teacher gets the agent's messages and tools. Its reply is written as the policy would have to sample it."""
    config = job.spec.config
    renderer, chat = await resources.native_renderer(config), await resources.writer(config.teacher)

    async def write(asked: SampleRequest, told: ModelRequest) -> Completion:
        messages = messages_from(told.messages, "messages")
        fields: dict[str, object] = {"messages": [message.in_openai_form() for message in messages]}
        named = {"type": "function", "function": {"name": told.required_tool}}
        fields |= (
            {"tools": told.tools, "tool_choice": named if told.required_tool else told.tool_choice}
            if told.tools
            else {}
        )
        schema = {"type": "json_schema", "json_schema": {"name": "reply", "schema": told.json_schema}}
        fields |= (
            {}
            if told.json_schema is None
            else {"response_format": schema if told.json_schema else {"type": "json_object"}}
        )
        prompt = ChatRequest(
            "", "".join(m.content for m in messages), config.teacher.max_output_tokens, verbatim=fields
        )
        reply = await chat.ask(prompt, lambda reply: reply)
        said = {
            "role": "assistant",
            "content": str(reply.text),
            "reasoning": reply.reasoning,
            "tool_calls": list(reply.tool_calls),
        }
        tokens = renderer.as_sampled(messages_from([said], "The teacher's reply")[0])
        if told.tool_choice == "required":  # the prompt has the start of the call already
            whole, begun = renderer.tokenizer.decode(tokens), renderer.call_start(told.required_tool)
            tokens = renderer.tokenizer.encode(whole.split(begun[-_CALL_START_CHARS:], 1)[-1])
        return Completion(tokens=tokens[: asked.max_tokens], logprobs=[0] * len(tokens[: asked.max_tokens]))

    episode = Episode(renderer, config.rollout, write, request.seed, Paid.model_validate(job.progress or {}), job.keep)
    return await run_episode(resources, job.spec, episode, request.question, Weights(), await tool_user(resources, job))


def _request(spec: RunSpec, task: Task, question: Question, so_far: Rollout) -> ChatRequest:
    asked = in_tags(task.conversation(question))
    own = [message.content for message in asked if message.role == "system"]
    turns: list[tuple[str, str]] = [(message.role, message.content) for message in asked if message.role != "system"]
    turns += [("user" if m.role == "tool" else m.role, as_text(m.role, m.content).strip()) for m in so_far.response]
    # A small policy learns the format from the transcripts, so its prompt need not describe it. The teacher needs that.
    guide = f"{task.system_prompt}\n\n{_THE_REST_WINS}" * (bool(task.tools) and "<answer>" not in spec.system_prompt)
    limit = _TURN_LIMIT.format(words=tokens // 2) if (tokens := spec.config.rollout.max_turn_tokens) else ""
    system = "\n\n".join(
        filter(None, [guide, spec.system_prompt, *own, _NO_HIDDEN_REASONING * bool(task.tools), limit])
    )
    later = tuple((role, without_chat_markup(text) if role == "user" else text) for role, text in turns[1:])
    return ChatRequest(system, without_chat_markup(turns[0][1]), spec.config.teacher.max_output_tokens, later=later)


def _turn_of(reply: ChatReply, task: Task) -> str:
    """Returns a reply as a turn. A server may have taken its <think> block out, or its template opened one."""
    text = reply.text.strip()
    if not task.thinks or text.startswith("<think>"):
        return text
    if (closer := unopened_closer(text)) and closer[0] == "</think>":
        return f"<think>{text}"
    return f"<think>{escape_tags(reply.reasoning.strip())}</think>{text}" if reply.reasoning.strip() else text
