"""The tables of tools, tasks, backends, reward methods and benchmarks, and the plugins that add to them.

To add one, write its module and give it a line here. A module is imported only when it is chosen.
Plugins are found through entry points, so a config or a job can name only code that was installed on purpose.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Any, Literal

from tgrpo.core.errors import InputError

Table = Literal["tools", "tasks", "policies", "judges", "search", "rewards", "benchmarks"]
OPEN_TO_PLUGINS = ("tools", "judges", "search", "rewards")
EXTRAS = {
    "local": ("peft", "torch"),
    "tinker": ("tinker",),
    "documents": ("anydoc", "lxml", "pypdfium2"),
    "mcp": ("mcp",),
}
"""The packages that show whether each of the install's extras is present."""


@dataclass(frozen=True)
class Spec:
    """Where one built-in part is defined, what a worker needs in order to use it, and what it can do."""

    target: str  # module:name, within the tgrpo package
    variables: Mapping[str, str] = field(default_factory=dict)  # those that must be set, each with its purpose
    addresses: tuple[str, ...] = ()  # the variables that say where it is reached: its address, then any proxies
    extra: str = ""
    is_local: bool = False  # it needs the coordinator's files or torch, so the compose stack cannot serve it
    default_model: str = ""
    is_free: bool = False  # though it is not local
    has_training_window: bool = False  # its trainer has a limit on tokens of its own, and tells it
    lora_ranks: range | None = None  # those that its trainer takes, if it does not take all
    scores_lists: bool = False  # as a judge
    caches_prefixes: bool = False  # a judge's provider bills less for the start of a prompt that it has just read
    can_tie: bool = True
    reads_evidence: bool = True  # a judge that does not sees only answers, and follows no instructions
    has_versioned_models: bool = False  # a name means the same model at any address
    needs_index: bool = False  # it searches the folder that tools.index names


JUDGE_URL, _JUDGE_PROXY = "TOURNAMENT_JUDGE_API_URL", "TGRPO_JUDGE_PROXY"
_JUDGE_KEY = {"TOURNAMENT_JUDGE_API_KEY": "for the judge; write EMPTY if it needs none"}
_READER = ("JINA_READER_BASE_URL", "JINA_READER_PROXY", "JINA_READER_HTTPS_PROXY", "JINA_HTTPS_PROXY")
_SCHOLAR = ("TGRPO_SCHOLAR_URL", "TGRPO_SCHOLAR_PROXY")
_chat_judge = partial(Spec, "rewards.judges.chat:build", scores_lists=True, caches_prefixes=True)
TABLES: dict[Table, dict[str, Spec]] = {
    "tools": {
        "google_search": Spec("tools.browsing:GOOGLE_SEARCH"),
        "browse_webpage": Spec("tools.browsing:BROWSE_WEBPAGE", addresses=_READER),
        "snippet_search": Spec("tools.scholarly:SNIPPET_SEARCH", addresses=_SCHOLAR),
        "paper_search": Spec("tools.scholarly:PAPER_SEARCH", addresses=_SCHOLAR),
    },
    "tasks": {
        "research": Spec("agents.tasks.research:RESEARCH"),
        "citing": Spec("agents.tasks.citing:CITING"),
        "native": Spec("agents.tasks.native:NATIVE"),
        "agent": Spec("agents.tasks.native:AGENT"),
        "chat": Spec("agents.tasks.chat:CHAT"),
        "grounded": Spec("agents.tasks.grounded:GROUNDED"),
    },
    "policies": {
        "trio": Spec(
            "models.trio:BACKEND",
            {"PYTRIO_API_KEY": "for Trio; `trio login` does as well"},
            ("PYTRIO_BASE_URL", "HF_ENDPOINT"),
            has_training_window=True,
            lora_ranks=range(4, 65),
        ),
        "tinker": Spec(
            "models.tinker.backend:BACKEND",
            {"TINKER_API_KEY": "for Tinker; SkyRL takes tml-local"},
            ("TINKER_BASE_URL", "HF_ENDPOINT"),
            extra="tinker",
        ),
        "local": Spec("models.local.backend:BACKEND", extra="local", is_local=True),
    },
    "judges": {
        "jev": Spec(
            "rewards.judges.jev:build",
            _JUDGE_KEY,
            (JUDGE_URL, _JUDGE_PROXY),
            default_model="jev-1.14.0",
            can_tie=False,
            has_versioned_models=True,
        ),
        "chat": _chat_judge({JUDGE_URL: "for the chat judge"} | _JUDGE_KEY, (JUDGE_URL, _JUDGE_PROXY)),
        "openai": _chat_judge({"OPENAI_API_KEY": "for the judge"}, ("OPENAI_BASE_URL", _JUDGE_PROXY)),
        "openrouter": _chat_judge({"OPENROUTER_API_KEY": "for the judge"}, ("OPENROUTER_BASE_URL", _JUDGE_PROXY)),
        "local": Spec(
            "rewards.judges.local:build",
            extra="local",
            is_local=True,
            default_model="cross-encoder/ms-marco-MiniLM-L6-v2",
            scores_lists=True,
            reads_evidence=False,
        ),
    },
    "search": {
        "deepseek": Spec(
            "tools.web:DeepSeekSearch",
            {"DEEPSEEK_API_KEY": "for tools.search = deepseek"},
            ("DEEPSEEK_SEARCH_URL", "DEEPSEEK_SEARCH_PROXY"),
        ),
        "serper": Spec(
            "tools.web:SerperSearch",
            {"SERPER_API_KEY": "for tools.search = serper"},
            ("TGRPO_SERPER_URL", "TGRPO_SERPER_PROXY"),
        ),
        "searxng": Spec(
            "tools.web:SearxngSearch",
            {"TGRPO_SEARXNG_URL": "for tools.search = searxng"},
            ("TGRPO_SEARXNG_URL", "TGRPO_SEARXNG_PROXY"),
            is_free=True,
        ),
        "corpus": Spec("tools.retrieval.corpus:build", is_local=True, needs_index=True),
    },
    "rewards": {
        "pairwise": Spec("rewards.tournament:PAIRWISE"),
        "pointwise": Spec("rewards.methods.pointwise:POINTWISE"),
        "mixture": Spec("rewards.methods.pointwise:MIXTURE"),
        "exact_match": Spec("rewards.methods.references:EXACT_MATCH"),
        "f1": Spec("rewards.methods.references:F1"),
        "rubric": Spec("rewards.methods.rubric:RUBRIC"),
        "grounded": Spec("rewards.methods.grounded:GATED"),
    },
    "benchmarks": {
        "simpleqa": Spec("evaluation.benchmarks.simpleqa:BENCHMARK"),
        "2wiki": Spec("evaluation.benchmarks.short_answers:TWO_WIKI"),
        "webwalkerqa": Spec("evaluation.benchmarks.short_answers:WEBWALKER"),
        "researchqa": Spec("evaluation.benchmarks.researchqa:BENCHMARK"),
        "scholarqa": Spec("evaluation.benchmarks.scholarqa.scoring:BENCHMARK"),
        "genetic-diseases": Spec("evaluation.benchmarks.genetic_diseases:BENCHMARK"),
        "healthbench": Spec("evaluation.benchmarks.healthbench:BENCHMARK"),
        "healthbench-hard": Spec("evaluation.benchmarks.healthbench:HARD"),
        "healthbench-consensus": Spec("evaluation.benchmarks.healthbench:CONSENSUS"),
        "race": Spec("evaluation.benchmarks.deep_research.scoring:RACE_BENCHMARK"),
        "fact": Spec("evaluation.benchmarks.deep_research.scoring:FACT_BENCHMARK"),
        "grounded": Spec("evaluation.benchmarks.grounded:BENCHMARK"),
        "rubrics": Spec("evaluation.benchmarks.rubrics:BENCHMARK"),
    },
}


@cache
def plugins(table: Table) -> dict[str, EntryPoint]:
    """Returns the entry points that installed packages add to a table."""
    points = entry_points(group=f"tgrpo.{table}") if table in OPEN_TO_PLUGINS else ()
    return {point.name.lower(): point for point in points}


def names(table: Table) -> list[str]:
    return list(TABLES[table] | plugins(table))


def spec(table: Table, name: str | None) -> Spec:
    """Returns a part's spec. A plugin's is empty, since it looks after its own keys and packages."""
    return TABLES[table].get(str(name), Spec(""))


def load(table: Table, name: str) -> Any:
    """Imports a built-in part, or else the plugin of that name."""
    if name in TABLES[table]:
        return resolve_name(f"tgrpo.{TABLES[table][name].target}")
    return plugins(table)[name].load()


def how_to_install(extra: str) -> str:
    return f"run `make setup`, or install tournament-grpo with its {extra} extra"


def require_extra(extra: str, purpose: str) -> None:
    """Raises if an extra is not installed. `purpose` is the subject of the sentence, such as "--merge"."""
    if not all(map(find_spec, EXTRAS[extra])):
        raise InputError(f"{purpose} needs the {extra} extra: {how_to_install(extra)}.")
