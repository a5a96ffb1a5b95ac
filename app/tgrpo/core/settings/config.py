"""The config: what the experiment is, and how the run is operated. Most defaults are the published recipe's."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, cast

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, model_validator

from tgrpo.core import registry
from tgrpo.core.schema import Rates
from tgrpo.core.settings.effects import FIXED, OPERATIONAL, Effect, Work

_AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Count = Annotated[int, Field(ge=1, le=10**15)]
Amount = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, lt=1)]


def _one_of(table: registry.Table) -> AfterValidator:
    def check(name: str) -> str:
        if name not in registry.names(table):
            raise ValueError(f"choose from {', '.join(registry.names(table))}")
        return name

    return AfterValidator(check)


def _listed(value: object) -> object:
    """Lets --set give a list as `a,b` or `["a", "b"]`."""
    return re.findall(r"[^\s,\[\]\"']+", value) if isinstance(value, str) else value


def references_in(value: Any) -> Any:
    """Lets --set give functions as `a.py:f,b.py:g` or as a list. Their paths may hold spaces."""
    return [item for part in value.split(",") if (item := part.strip(" []\"'"))] if isinstance(value, str) else value


def _fields_other_than(*reserved: str) -> AfterValidator:
    def check(fields: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if taken := [name for name in reserved if name in fields]:
            raise ValueError(f"tgrpo sets {taken[0]} itself, so remove it")
        return fields

    return AfterValidator(check)


ToolNames = Annotated[tuple[Annotated[str, _AnyCase], ...], BeforeValidator(_listed)]
ChatBackend = Annotated[Literal["openai", "openrouter", "chat"], _AnyCase]
JudgeBackend = Annotated[str, _AnyCase, _one_of("judges")]
ExtraBody = Annotated[
    dict[str, JsonValue], _fields_other_than("model", "messages", "input", "stream", "state", "questions")
]
TemplateOptions = Annotated[dict[str, JsonValue], _fields_other_than("messages", "add_generation_prompt")]
OPEN_SETTINGS = (
    *("policy.template_options", "plugins", "reward.weights"),
    *("judge.extra_body", "rubrics.extra_body", "evaluator.extra_body", "teacher.extra_body"),
)
"""The settings that hold fields of the user's own naming, which are passed on as they are."""


_AGENT: tuple[Work, ...] = ("rollouts", "transcripts")
_POLICY: tuple[Work, ...] = (*_AGENT, "logprobs", "updates", "warm start")
_SEARCH: tuple[Work, ...] = (*_AGENT, "searches", "pages")


def _file(*keys: Work) -> Effect:
    return Effect(keys, may_change=True, names_a_file=True)


class Section(BaseModel):
    """A limit on a chat model's tokens keys nothing, since a reply that it cut off is never stored."""

    effect: ClassVar[Effect] = FIXED
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    def __hash__(self) -> int:
        """Lets a section be the key of a cache, though some hold dicts."""
        return hash(self.model_dump_json())


class OperationalSection(Section):
    """Settings that key no job, and may change when a run is continued."""

    effect = OPERATIONAL


class RunSettings(OperationalSection):
    name: str = "recipe"
    output_dir: str = "outputs"
    max_steps: Annotated[int, Field(ge=0, le=10**9)] = 20
    save_every: Count = 10


class ColumnSettings(OperationalSection):
    query: str = ""
    rubrics: str = ""
    answers: str = ""
    id: str = ""


class DataSettings(Section):
    path: Annotated[str, _file()] = "datasets/train.jsonl"
    columns: ColumnSettings = ColumnSettings()
    sheet: Annotated[str, OPERATIONAL] = ""
    questions_per_batch: Annotated[int, Field(ge=1, le=1024)] = 8
    shuffle: bool = True
    drop_last: bool = False
    max_prompt_tokens: Count = 4096
    replacements: Annotated[int, Field(ge=0, le=16)] = 0


class TaskSettings(Section):
    effect = Effect((*_AGENT, "served"))

    kind: Annotated[str, _AnyCase, _one_of("tasks")] = "research"


class AgentSettings(Section):
    effect = Effect(_AGENT)

    function: str = ""
    command: str = ""
    timeout_seconds: Annotated[Positive, OPERATIONAL] = 600

    @property
    def is_set(self) -> bool:
        return bool(self.function or self.command)


class PolicySettings(Section):
    effect = Effect(_POLICY)

    backend: Annotated[str, _AnyCase, _one_of("policies")] = "trio"
    base_model: str = "Qwen/Qwen3.5-4B"
    tokenizer: str = ""
    template_options: TemplateOptions = {}
    lora_rank: Count = 32
    lora_layers: Count | None = None
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 42


class LocalSettings(OperationalSection):
    device: Annotated[str, _AnyCase, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")] = "auto"
    dtype: Annotated[Literal["auto", "float32", "bfloat16", "float16"], _AnyCase, Effect(_POLICY, may_change=True)] = (
        "auto"
    )
    sample_batch: Count = 32
    cache_tokens: Count | None = None
    decoder: Annotated[Literal["auto", "paged", "own"], _AnyCase] = "auto"
    micro_batch_tokens: Count = 1024
    gradient_checkpointing: bool = True


class RolloutSettings(Section):
    effect = Effect((*_AGENT, "served"))

    group_size: Annotated[int, Field(ge=2, le=64)] = 8
    system_prompt: Annotated[str, _file(*_AGENT, "served")] = ""
    temperature: Amount = 1.0
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    max_turns: Count = 6
    max_tool_calls: Count = 4
    max_turn_tokens: Count | None = None
    max_response_tokens: Count = 18000
    max_total_tokens: Count = 25000


class ServedTool(Section):
    """A tool as its MCP server describes it. It names the server, and says nothing of how to reach it."""

    name: str  # that the policy calls it by
    server: str
    tool: str  # its name on the server
    description: str
    arguments: dict[str, JsonValue]  # a JSON schema


class ToolSettings(Section):
    effect = Effect((*_AGENT, "searches"))

    search: Annotated[str, _AnyCase, _one_of("search"), Effect(_SEARCH)] = "deepseek"
    extra: ToolNames = ()
    definitions: Annotated[Sequence[ServedTool], AfterValidator(tuple)] = ()
    timeout_seconds: Annotated[Positive, OPERATIONAL] = 60
    index: Annotated[str, _file(*_SEARCH)] = ""
    results: Annotated[int, Field(ge=1, le=50)] = 3
    max_result_chars: Annotated[int, Field(ge=100, le=10**7)] = 3000
    cache_seconds: Annotated[int, Field(ge=0, le=10**9), OPERATIONAL] = 86400
    cache_entries: Annotated[Count, OPERATIONAL] = 5000
    cache_extra: Annotated[ToolNames, OPERATIONAL] = ()

    @property
    def served(self) -> tuple[str, ...]:
        """The entries of `extra` that name an MCP server, or one of its tools."""
        return tuple(name for name in self.extra if name not in registry.names("tools"))

    @property
    def searches_papers(self) -> bool:
        return "snippet_search" in self.extra or "paper_search" in self.extra

    @property
    def extra_names(self) -> tuple[str, ...]:
        """The further tools, by the names that the policy calls."""
        own = (name for name in self.extra if name not in self.served)
        return tuple(dict.fromkeys([*own, *(tool.name for tool in self.definitions)]))


class JudgeSettings(Section):
    effect = Effect(("verdicts",))

    backend: JudgeBackend | None = None
    model: str = ""
    sees: Annotated[Literal["trajectory", "answer"], _AnyCase, FIXED] = "trajectory"  # these two travel in each request
    instructions: Annotated[str, Field(max_length=20_000), FIXED] = ""
    max_input_tokens: Annotated[Annotated[int, Field(ge=500, le=10**8)] | None, OPERATIONAL] = None
    max_output_tokens: Annotated[Count, OPERATIONAL] = 1024
    logprobs: bool = True
    show_references: bool = False
    extra_body: Annotated[ExtraBody, Effect(("verdicts",), may_change=True)] = {}
    coverage_threshold: float = -4.0
    focus: bool = False
    ties: bool = False
    warm_cache: Annotated[bool, OPERATIONAL] = True


class GroundedSettings(Section):
    check_quotes: bool = True
    penalise_guesses: bool = True
    evidence: Annotated[Literal["joined", "best"], _AnyCase] = "joined"
    evidence_weight: Amount = 2
    answer_weight: Amount = 3


class RewardSettings(Section):
    method: Annotated[str, _AnyCase, _one_of("rewards")] = "pairwise"
    schedule: Annotated[Literal["round_robin", "knockout", "elo", "sparse", "listwise"], _AnyCase] = "round_robin"
    verdicts: Annotated[Literal["hard", "soft"], _AnyCase] = "hard"
    both_orders: bool = False
    repeats: Annotated[int, Field(ge=1, le=64)] = 4
    matches: Annotated[int, Field(ge=2, le=4096)] | None = None
    alpha: Amount = 0.5
    divide_by_std: bool = True
    format_weight: Amount = 1.0
    exact_match_weight: Amount = 0
    f1_weight: Amount = 0
    support_weight: Amount = 0
    functions: Annotated[tuple[str, ...], BeforeValidator(references_in)] = ()
    weights: dict[str, float] = {}
    timeout_seconds: Annotated[Positive, OPERATIONAL] = 60
    citations: bool = True
    overlong_after: Count | None = None
    overlong_scale: Count = 1024
    grounded: GroundedSettings = GroundedSettings()

    @model_validator(mode="before")
    @classmethod
    def _sparse_is_soft(cls, given: Any) -> Any:
        """Makes soft verdicts the sparse schedule's default, since a few matches need their probabilities."""
        sparse = isinstance(given, dict) and str(given.get("schedule")).strip().lower() == "sparse"
        return {"verdicts": "soft"} | given if sparse else given

    @property
    def is_by_reference_alone(self) -> bool:
        return self.method in ("exact_match", "f1")

    @property
    def is_fitted(self) -> bool:
        """Whether strengths are fitted. Counting wins would be unfair where entrants meet different opponents."""
        return self.verdicts == "soft" or self.schedule == "sparse"


class SupportSettings(Section):
    effect = Effect(("support",))

    backend: Annotated[Literal["judge", "local"], _AnyCase] = "judge"
    model: str = "cross-encoder/nli-MiniLM2-L6-H768"


class RubricSettings(Section):
    effect = Effect(("rubrics",))

    evolve: Annotated[bool, FIXED] = False
    max_active: Annotated[int, Field(ge=1, le=50), FIXED] = 5
    backend: ChatBackend = "openai"
    model: str = "gpt-4.1"
    max_output_tokens: Annotated[Count, OPERATIONAL] = 4096
    extra_body: Annotated[ExtraBody, Effect(("rubrics",), may_change=True)] = {}


class TeacherSettings(Section):
    effect = Effect(("teacher", "transcripts"), may_change=True)

    backend: ChatBackend = "openai"
    model: str = "gpt-4.1"
    max_output_tokens: Annotated[Count, OPERATIONAL] = 4096
    extra_body: ExtraBody = {}


HIGHEST_LEARNING_RATE = 0.1
"""AdamW moves each weight by about its learning rate, so a higher one ruins a model in one step. It is checked when a
run starts and not here, so that a run that began with more still opens."""
RUINOUS_LEARNING_RATE = 1
"""No step of a run that began at this rate can be kept."""


class OptimizerSettings(Section):
    effect = Effect(("updates", "warm start"))

    learning_rate: Positive = 4e-5
    beta1: Share = 0.9
    beta2: Share = 0.999
    eps: Positive = 1e-8
    weight_decay: Amount = 0.01
    grad_clip: Amount = 1.0
    ratio_clip: Annotated[float, Field(gt=0, lt=1)] = 0.2
    ratio_clip_high: Positive | None = None
    dual_clip: Annotated[float, Field(gt=1)] | None = None
    kl_coefficient: Amount = 0
    mini_batches: Count = 1
    warmup_steps: Annotated[int, Field(ge=0, le=10**9)] = 0
    decay_steps: Count | None = None


class WarmStartSettings(Section):
    effect = Effect(("warm start",))

    path: Annotated[str, _file("warm start")] = ""
    epochs: Count = 2
    batch_size: Count = 2
    learning_rate: Positive = 1e-4


class ValidationSettings(OperationalSection):
    path: str = ""
    every: Count = 10
    questions: Count = 100
    include_trained: bool = False


class EvaluatorSettings(Section):
    effect = Effect(("evaluator",), may_change=True)

    model: str = ""
    max_output_tokens: Annotated[Count, OPERATIONAL] = 8192
    extra_body: ExtraBody = {}


class ConcurrencySettings(OperationalSection):
    rollout: Count = 128
    judge: Count = 32
    score: Count = 16
    trainer: Count = 4


class PipelineSettings(OperationalSection):
    max_staleness: Annotated[int, Field(ge=0, le=8), FIXED] = 0
    patience_seconds: Amount = 300
    lease_seconds: Annotated[float, Field(ge=1)] = 8
    retry_wait_seconds: Amount = 1
    timeout_seconds: Positive | None = None
    skip_unjudgeable: bool = False
    max_logprob_gap: Positive = 1
    max_steps_without_signal: Annotated[int, Field(ge=0, le=10**9)] = 3


class BudgetSettings(OperationalSection):
    max_cost: Positive | None = None
    max_tokens: Count | None = None
    max_calls: Count | None = None


class Price(OperationalSection):
    call: Amount | None = None
    input: Amount | None = None
    output: Amount | None = None
    cached: Amount | None = None

    @property
    def is_set(self) -> bool:
        """Whether any price was given, be it 0."""
        return any(price is not None for _, price in self)

    @property
    def rates(self) -> Rates:
        cached = self.input if self.cached is None else self.cached
        return Rates(self.call or 0, (self.input or 0) / 1e6, (self.output or 0) / 1e6, (cached or 0) / 1e6)


class PriceSettings(OperationalSection):
    currency: str = "USD"
    sampler: Price = Price()
    trainer: Price = Price()
    judge: Price = Price()
    evaluator: Price = Price()
    rubrics: Price = Price()
    teacher: Price = Price()
    tools: Price = Price()
    search: Price = Price()
    reader: Price = Price()


class SwanLabSettings(OperationalSection):
    project: str = "tournament-grpo"
    mode: Annotated[Literal["online", "offline", "local", "disabled"], _AnyCase] = "online"


class WandBSettings(OperationalSection):
    project: str = "tournament-grpo"
    mode: Annotated[Literal["online", "offline", "disabled"], _AnyCase] = "disabled"


class Config(Section):
    run: RunSettings = RunSettings()
    data: DataSettings = DataSettings()
    task: TaskSettings = TaskSettings()
    agent: AgentSettings = AgentSettings()
    policy: PolicySettings = PolicySettings()
    local: LocalSettings = LocalSettings()
    rollout: RolloutSettings = RolloutSettings()
    tools: ToolSettings = ToolSettings()
    judge: JudgeSettings = JudgeSettings()
    reward: RewardSettings = RewardSettings()
    support: SupportSettings = SupportSettings()
    rubrics: RubricSettings = RubricSettings()
    teacher: TeacherSettings = TeacherSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    warm_start: WarmStartSettings = WarmStartSettings()
    validation: ValidationSettings = ValidationSettings()
    evaluator: EvaluatorSettings = EvaluatorSettings()
    pipeline: PipelineSettings = PipelineSettings()
    concurrency: ConcurrencySettings = ConcurrencySettings()
    budget: BudgetSettings = BudgetSettings()
    prices: PriceSettings = PriceSettings()
    swanlab: SwanLabSettings = SwanLabSettings()
    wandb: WandBSettings = WandBSettings()
    plugins: Annotated[dict[str, JsonValue], Effect((*_SEARCH, "verdicts"))] = {}

    @property
    def tool_names(self) -> tuple[str, ...]:
        """The tools on offer: the task's own and the further ones, or none if the task calls no tools."""
        own = registry.load("tasks", self.task.kind).tools
        return tuple(dict.fromkeys(own + self.tools.extra_names)) if self.offers_tools else ()

    @property
    def offers_tools(self) -> bool:
        """Whether the built-in agent calls tools, so that `tools.extra` can add to them."""
        return bool(registry.load("tasks", self.task.kind).tools) or self.task.kind == "native"

    @property
    def searches(self) -> bool:
        """Whether the search provider or the page reader is called."""
        return bool({"google_search", "browse_webpage"} & set(self.tool_names))

    @property
    def uses_tools(self) -> bool:
        """Whether rollouts may have tool results, from our tools or from a user's agent."""
        return self.offers_tools or self.task.kind == "agent"

    @property
    def is_native(self) -> bool:
        """Whether tool calls are in the model's own form, and not in our tags."""
        return self.task.kind in ("native", "agent")

    @property
    def tokenizer(self) -> str:
        return self.policy.tokenizer or self.policy.base_model


FLAGS = {
    "max_steps": "run.max_steps",
    "questions_per_batch": "data.questions_per_batch",
    "group_size": "rollout.group_size",
    "learning_rate": "optimizer.learning_rate",
    "save_every": "run.save_every",
    "run_name": "run.name",
    "data": "data.path",
    "base_model": "policy.base_model",
    "lora_rank": "policy.lora_rank",
    "seed": "policy.seed",
    "output_dir": "run.output_dir",
    "swanlab_project": "swanlab.project",
    "swanlab_mode": "swanlab.mode",
}
"""The recipe's flags, and the key that each one sets."""


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Returns nested settings by dotted key, in lower case. The fields of an open setting stay as they are written."""
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        written = prefix + name.strip()
        key = written.lower().replace("-", "_")
        if setting := next((setting for setting in OPEN_SETTINGS if f"{key}.".startswith(f"{setting}.")), None):
            flat[setting + written[len(setting) :]] = value
        else:
            flat |= flatten(value, f"{key}.") if isinstance(value, dict) else {key: value}
    return flat


def nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Returns settings by dotted key as a tree. A later key overrides an earlier one."""
    tree: dict[str, Any] = {}
    for key, value in flat.items():
        *sections, name = key.split(".")
        branch = tree
        for section in sections:
            branch[section] = branch = dict(inner) if isinstance(inner := branch.get(section), dict) else {}
        branch[name] = value
    return tree


@cache
def effect_of(key: str) -> Effect:
    """Returns what a setting affects. A digest named after a section, such as judge.server, has the section's."""
    section: Any = Config
    for name in key.split("."):
        if not (field := section.model_fields.get(name)):
            break
        if own := [each for each in field.metadata if isinstance(each, Effect)]:
            return own[0]
        if not (isinstance(field.annotation, type) and issubclass(field.annotation, Section)):
            break
        section = field.annotation
    return Effect(("served",)) if key == "server" else cast(Effect, section.effect)


def experiment_of(config: Config) -> dict[str, Any]:
    """Returns the settings that must stay the same for as long as a run lasts."""
    return {key: value for key, value in flatten(config.model_dump()).items() if not effect_of(key).may_change}


EXPERIMENT_KEYS = frozenset(experiment_of(Config()))
