"""The records of training: questions, rollouts, verdicts, scores and commits.

They travel through Redis and are stored in the journal, so a new field needs a default and none may be renamed.
"""

from array import array
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal, Self

from pydantic import model_validator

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


class Message(Record):
    """One turn of a conversation."""

    role: Literal["system", "user", "assistant"]
    content: str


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

    def without_extras(self) -> "Question":
        """Returns it without metadata and, outside the grounded task, without references."""
        if not self.metadata and (self.passages or not self.answers):
            return self
        return self.model_copy(update={"metadata": {}, "answers": self.answers if self.passages else ()})


class Weights(Record):
    """The policy after `step` committed steps. With no paths, it is the base model under a fresh LoRA."""

    step: int = 0
    state_path: str | None = None
    sampler_path: str | None = None
    has_optimizer: bool = True
    owner: str = ""  # what the backend needs, beside the paths, to delete this save


class Segment(Record):
    """One sampled turn, or the tool result that follows it."""

    author: Literal["policy", "tool"]
    text: str
    tokens: Tokens = array("i")
    logprobs: Floats = array("d")
    tool: str = ""
    failed: bool = False


class Finish(StrEnum):
    """Why a rollout ended."""

    NO_TOOL_CALL = "no_tool_call"
    MAX_TURNS = "max_turns"
    MAX_TOOL_CALLS = "max_tool_calls"
    MAX_RESPONSE_TOKENS = "max_response_tokens"


class Entry(Record):
    """What a rollout brings to its tournament. `format` is "ok", or the first rule that it broke."""

    answer: str = ""
    format: str = "ok"
    tokens: int = 0  # sampled
    calls: int = 0  # of tools, that got a result
    sources: dict[str, str] = {}  # by id, in the citing task
    quote: str | None = None  # the grounded task's evidence; None if it abstained


class Rollout(Record):
    """One run of the agent on one question, as token ids and as text."""

    weights: Weights
    prompt: Tokens
    opening: str = ""  # a tag that the chat template left open at the end of the prompt
    segments: tuple[Segment, ...] = ()
    finish: Finish | None = None  # None while under way
    entry: Entry = Entry()

    @property
    def turns(self) -> list[Segment]:
        return [segment for segment in self.segments if segment.author == "policy"]

    @property
    def results(self) -> list[Segment]:
        return [segment for segment in self.segments if segment.author == "tool"]

    @property
    def response_tokens(self) -> int:
        return sum(len(segment.tokens) for segment in self.segments)

    @property
    def sampled_tokens(self) -> int:
        return sum(len(turn.tokens) for turn in self.turns)

    @property
    def transcript(self) -> str:
        return self.opening + "".join(segment.text for segment in self.segments)


class Completion(Record):
    """The tokens that a sampler drew, with the logprob of each."""

    tokens: tuple[int, ...]
    logprobs: tuple[float, ...]

    @model_validator(mode="after")
    def _one_logprob_a_token(self) -> Self:
        if len(self.tokens) != len(self.logprobs):
            raise ValueError(f"{len(self.tokens)} tokens came with {len(self.logprobs)} logprobs")
        return self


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


@dataclass(frozen=True)
class ToolCall:
    """A tool call, as the policy wrote it."""

    tool: str  # empty when the tag does not name a tool in the prescribed way
    argument: str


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
