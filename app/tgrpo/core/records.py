"""The records of training: questions, rollouts, verdicts, scores and commits.

They travel through Redis and are stored in the journal, so a new field needs a default and none may be renamed.
"""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from operator import not_
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from tgrpo.core.schema import Floats, Record, Tokens, Usage

NoSignal = Literal["", "blank", "identical", "ties", "one_position", "equal"]
"""Why a group's answers could not be told apart. It is empty if they could."""


class Rubric(Record):
    """One thing that a good answer does, or that a bad one does."""

    description: str
    title: str = ""
    dimension: str = ""
    importance: str = ""
    points: float | None = None  # negative for a fault to avoid

    @property
    def weight(self) -> float:
        return {"critical": 3, "nice_to_have": 1}.get(self.importance, 2) if self.points is None else self.points


@dataclass(frozen=True)
class ToolCall:
    """A tool call, as the policy wrote it."""

    tool: str  # empty when the call does not name a tool in the prescribed way
    argument: str
    id: str = ""
    is_plain: bool = False  # it was written in the tag protocol, so its argument may be plain text and not JSON


class Message(Record):
    """One turn of a conversation. The fields about tools are dumped only if set, since questions feed jobs' keys."""

    role: Literal["system", "user", "assistant", "tool"]
    content: str
    reasoning: str = Field("", exclude_if=not_)  # in the tag protocol it stays in the content
    tool_calls: tuple[ToolCall, ...] = Field((), exclude_if=not_)
    tool_call_id: str = Field("", exclude_if=not_)  # these three describe a tool's result
    tool: str = Field("", exclude_if=not_)
    failed: bool = Field(False, exclude_if=not_)

    def with_content(self, content: str) -> "Message":
        return self.model_copy(update={"content": content})

    def in_openai_form(self) -> dict[str, Any]:
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.tool, "arguments": call.argument}}
            for call in self.tool_calls
        ]
        return self.model_dump(include={"role", "content", "tool_call_id"}) | ({"tool_calls": calls} if calls else {})


class Question(Record):
    """What the policy is asked, and what its answers are judged by."""

    id: str
    query: str  # what a judge is shown: for a conversation, all of it
    rubrics: tuple[Rubric, ...] = ()
    messages: tuple[Message, ...] = ()  # only for a conversation of more than the query
    passages: tuple[str, ...] = ()  # these two are the grounded task's
    evidence: tuple[str, ...] = ()  # empty when the passages are not enough
    answers: tuple[str, ...] = ()  # references, any one of which is right
    metadata: dict[str, Any] = {}  # the row's other columns, by their names in lower case

    def __hash__(self) -> int:
        return hash((self.id, self.query))

    @property
    def conversation(self) -> Sequence[Message]:
        return self.messages or [Message(role="user", content=self.query)]

    @property
    def openai_messages(self) -> list[dict[str, Any]]:
        """The conversation, or the query alone, as a chat client takes it."""
        return [message.in_openai_form() for message in self.conversation]

    def without_extras(self) -> "Question":
        """Returns it without metadata and, outside the grounded task, without references."""
        if not self.metadata and (self.passages or not self.answers):
            return self
        return self.model_copy(update={"metadata": {}, "answers": self.answers if self.passages else ()})


@dataclass(frozen=True)
class Endpoint:
    """Where a user's agent reaches the model that is being trained, for one attempt at one rollout."""

    base_url: str
    api_key: str = field(repr=False)
    model: str


class Weights(Record):
    """The policy after `step` committed steps. With no paths, it is the base model under a fresh LoRA."""

    step: int = 0
    state_path: str | None = None
    sampler_path: str | None = None
    has_optimizer: bool = True
    owner: str = ""  # what the backend needs, beside the paths, to delete this save


class Prompt(Record):
    """What a model call adds to the call that it continues, or its whole prompt if it continues none."""

    messages: tuple[Message, ...] = ()
    tools: tuple[dict[str, Any], ...] = ()  # in OpenAI's form
    tokens: Tokens = array("i")
    opening: str = ""  # the start of the reply, if the chat template wrote one at the end of the tokens, as "<think>"


class ModelCall(Record):
    """One request to the sampler, and its reply."""

    continues: int | None = None  # the index of an earlier call, whose ids all come before this one's prompt
    prompt: Prompt
    sampled: Tokens
    logprobs: Floats = array("d")  # one for each sampled id; none if the reply was written for a warm start
    reply: Message
    is_malformed: bool = Field(False, exclude_if=not_)  # the reply began a tool call that could not be read


class ToolUse(Record):
    """A tool's result, with the call that it answered. What an agent was told in a user's turn has no tool."""

    tool: str = ""
    arguments: str = ""  # JSON, unless the policy wrote something else
    result: str
    failed: bool = False


class Trajectory(Record):
    """A rollout without its tokens."""

    messages: tuple[dict[str, Any], ...]  # in OpenAI's form: the chain that ends in the last call, then any unsent
    answer: str = ""
    error: str = ""  # what ended the rollout before the agent was done, such as "max_turns"
    evidence: tuple[ToolUse, ...] = ()  # all that the agent was told beyond its prompt and the question


class Finish(StrEnum):
    """Why a rollout ended."""

    NO_TOOL_CALL = "no_tool_call"
    MAX_TURNS = "max_turns"
    MAX_TOOL_CALLS = "max_tool_calls"
    MAX_RESPONSE_TOKENS = "max_response_tokens"
    AGENT_ERROR = "agent_error"  # these three are a user's agent's
    TIMEOUT = "timeout"
    NO_MODEL_CALL = "no_model_call"


class Entry(Record):
    """What a rollout brings to its tournament. `format` is "ok", or the first rule that it broke."""

    answer: str = ""
    format: str = "ok"
    tokens: int = 0  # sampled
    calls: int = 0  # of tools, that got a result
    sources: dict[str, str] = {}  # by id, in the citing task
    quote: str | None = None  # the grounded task's evidence; None if it abstained
    trajectory: Trajectory | None = Field(None, exclude_if=not_)  # added for judging; a rollout does not store it
    shown_with: str = Field("", exclude_if=not_)  # a digest of the evidence that the judge sees with the answer

    @property
    def evidence(self) -> tuple[ToolUse, ...]:
        return self.trajectory.evidence if self.trajectory else ()

    @property
    def entrant(self) -> str:
        """A text that is empty for a blank answer, and equal for entries that the judge could not tell apart."""
        return f"{self.answer}\0{self.shown_with}" if self.shown_with else self.answer


class Rollout(Record):
    """One run of an agent on one question: a tree of model calls, in which each id is stored once."""

    weights: Weights
    calls: tuple[ModelCall, ...]  # in the order made
    unsent: Prompt = Prompt()  # what would go into the next call: the question at first, later a tool's result
    finish: Finish | None = None  # None while under way
    entry: Entry = Entry()
    traceback: str = Field("", exclude_if=not_)  # of a user's agent that failed
    output: str = Field("", exclude_if=not_)  # what a user's agent printed

    def path_to(self, index: int | None) -> list[int]:
        """Returns the indices of a call and of those that it continues, the earliest first."""
        path = []
        while index is not None:
            path.append(index)
            index = self.calls[index].continues
        return path[::-1]

    def with_call(self, sampled: Sequence[int], logprobs: Sequence[float], reply: Message) -> "Rollout":
        """Returns the rollout with one more call, which was sent `unsent` and continues the last."""
        last = len(self.calls) - 1 if self.calls else None
        call = ModelCall(continues=last, prompt=self.unsent, sampled=sampled, logprobs=logprobs, reply=reply)
        return self.model_copy(update={"calls": (*self.calls, call), "unsent": Prompt()})

    @property
    def chain(self) -> list[ModelCall]:
        """The last call and those that it continues, the earliest first."""
        return [self.calls[index] for index in self.path_to(len(self.calls) - 1 if self.calls else None)]

    @property
    def prompt(self) -> Prompt:
        """What the chain began with."""
        return self.chain[0].prompt if self.calls else self.unsent

    @property
    def response(self) -> list[Message]:
        """The chain's messages after its first prompt: replies and tool results."""
        sent = [message for call in self.chain for message in (*call.prompt.messages, call.reply)]
        return [*sent, *self.unsent.messages][len(self.prompt.messages) :]

    @property
    def messages(self) -> list[Message]:
        """The chain's messages and any unsent. A reply has the start that the chat template wrote for it."""
        whole = ((*c.prompt.messages, c.reply.with_content(c.prompt.opening + c.reply.content)) for c in self.chain)
        return [*(message for messages in whole for message in messages), *self.unsent.messages]

    @property
    def error(self) -> str:
        """What ended it before the agent was done."""
        ending = "" if self.finish in (None, Finish.NO_TOOL_CALL) else str(self.finish)
        return f"{ending}: {self.traceback}" if self.traceback else ending

    @property
    def results(self) -> list[Message]:
        return [message for message in self.response if message.role == "tool"]

    @property
    def sampled_tokens(self) -> int:
        return sum(len(call.sampled) for call in self.calls)

    @property
    def response_tokens(self) -> int:
        """All ids but those of the first prompt."""
        prompts = sum(len(call.prompt.tokens) for call in self.calls) + len(self.unsent.tokens)
        return prompts - len(self.prompt.tokens) + self.sampled_tokens


class Completion(Record):
    """The tokens that a sampler drew, with the logprob of each."""

    tokens: tuple[int, ...]
    logprobs: tuple[float, ...]

    @model_validator(mode="after")
    def _one_logprob_a_token(self) -> Self:
        if len(self.tokens) != len(self.logprobs):
            raise ValueError(f"{len(self.tokens)} tokens came with {len(self.logprobs)} logprobs")
        return self


class Briefing(Record):
    """What a judge is shown beside the question and the answers."""

    guidance: str = ""  # takes the place of its built-in criteria
    evidence: tuple[dict[str, str], ...] = ()  # for each answer, the sections that stand before it, by name


class Verdict(Record):
    """A judge's decision between two answers."""

    winner: Literal[0, 1] | None  # position shown; None is a tie
    p_first: float | None = None  # the judge's probability that the first answer is better
    output: str = ""
    usage: Usage = Usage()
    truncated: bool = False  # only in journals of releases that cut long answers


class Match(Record):
    """Two answers, by their places in the group, and the verdict on them."""

    first: int
    second: int
    verdict: Verdict
    decided_by: Literal["judge", "forfeit", "identical"] = "judge"

    @property
    def winner(self) -> int | None:
        return None if self.verdict.winner is None else (self.first, self.second)[self.verdict.winner]


class ListVerdict(Record):
    """A judge's scores for several answers that it saw together."""

    scores: tuple[float, ...]  # from 0 to 10, in the order shown
    output: str = ""
    usage: Usage = Usage()


class Listing(Record):
    """Answers, by their places in the group and in the order shown, and the verdict on them."""

    slots: tuple[int, ...]
    verdict: ListVerdict


class Grade(Record):
    """A judge's scores for one answer."""

    scores: tuple[float, ...]  # how far the answer does what each rubric describes, from 0 to 1
    output: str = ""
    truncated: bool = False  # as in a verdict


class CitationCheck(Record):
    """What an answer cites, and how well its claims are supported."""

    cited: tuple[str, ...] = ()  # distinct ids, real or not
    claims: tuple[float, ...] = ()  # the F1 of each


class Support(Record):
    """How far an answer's own tool results support its claims."""

    claims: int = 0
    unsupported: tuple[str, ...] = ()
    credit: float = 0  # the supported share, in which repeats and a pasted run earn once
    says_not_found: bool = False  # and nothing else

    @property
    def share(self) -> float | None:
        return 1 - len(self.unsupported) / self.claims if self.claims else None


class RubricChange(Record):
    """How a group changed its question's evolving rubrics."""

    added: tuple[Rubric, ...]
    kept: tuple[Rubric, ...]  # the buffer from now on
    retired: tuple[Rubric, ...]


class Evidence(Record):
    """All that a group's rewards are computed from."""

    question: Question
    entries: tuple[Entry, ...]
    matches: tuple[Match, ...] = ()
    grades: tuple[Grade | None, ...] = ()  # None for a blank answer
    citations: tuple[CitationCheck, ...] = ()
    rematch: Match | None = None  # one match again in the other order, to test the judge. It earns no win.
    lists: tuple[Listing, ...] = ()  # in place of matches, under the listwise schedule
    support: tuple[Support | None, ...] = ()  # None for a blank answer; empty if it is off, or nothing was looked up
    functions: dict[str, tuple[float | None, ...]] = {}  # the values of the user's reward functions, by name


class Score(Record):
    """A group's rewards and advantages, with a value for each answer."""

    wins: tuple[float, ...]
    tournament: tuple[float, ...]
    format: tuple[float, ...]
    rewards: tuple[float | None, ...]  # None where the method gave no total; that answer is not trained on
    advantages: tuple[float, ...]
    terms: dict[str, tuple[float | None, ...]] = {}  # other parts of the reward, by name
    hard_fallback: bool = False  # soft verdicts were asked for, but the judge gave no probabilities
    no_signal: NoSignal = ""


class Group(Record):
    """One question's tournament. `rollouts` are journal ids; `score` is None if the group was skipped."""

    question: Question
    rollouts: tuple[str, ...] = ()
    matches: tuple[Match, ...] = ()
    grades: tuple[Grade | None, ...] = ()
    score: Score | None = None
    rubrics: RubricChange | None = None
    skipped: str = ""
    rematch: Match | None = None
    replaced: int = 0  # groups without signal that were played in this place before it
    lists: tuple[Listing, ...] = ()
    support: tuple[Support | None, ...] = ()


class Commit(Record):
    """A finished step. The commit that a run starts from has no metrics."""

    weights: Weights
    parent: str | None = None
    cursor: int = 0  # questions consumed
    trained_on: tuple[str, ...] = ()  # fingerprints of the step's questions; in a first commit, of all before it
    checkpoint: bool = False
    buffers: dict[str, tuple[Rubric, ...]] = {}  # the evolving rubrics that this step changed, by a digest of the query
    metrics: dict[str, float] = {}

    @property
    def step(self) -> int:
        return self.weights.step


class Source(Record):
    """A search hit or a page."""

    title: str
    url: str
    text: str
    date: str = ""


class Observation(Record):
    """A tool's result, as the policy will see it."""

    body: str
    failed: bool = False
