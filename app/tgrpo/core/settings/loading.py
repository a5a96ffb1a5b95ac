"""From a TOML file, flags and `--set` to a checked config."""

import os
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import orjson
from pydantic import ValidationError

from tgrpo.core import registry
from tgrpo.core.errors import InputError
from tgrpo.core.files import MEGABYTE, read_text
from tgrpo.core.settings.config import FLAGS, OPEN_SETTINGS, ColumnSettings, Config, Section, flatten, nested
from tgrpo.core.settings.conflicts import conflicts_in
from tgrpo.core.settings.environment import Environment
from tgrpo.core.text import excerpt, suggestion

_PACKAGE = Path(__file__).resolve().parents[2]
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent.parent / "configs"
_EMPTY_VALUES: dict[str, object] = {  # of the optional settings that cannot be None
    **{f"data.columns.{name}": "" for name in ColumnSettings.model_fields},
    **dict.fromkeys(("data.sheet", "validation.path", "warm_start.path", "tools.index"), ""),
    **dict.fromkeys(("rollout.system_prompt", "policy.tokenizer", "judge.instructions"), ""),
    **dict.fromkeys(("agent.function", "agent.command"), ""),
    **dict.fromkeys(("tools.extra", "tools.cache_extra", "tools.definitions", "reward.functions"), ()),
    **{key: {} for key in OPEN_SETTINGS},
}
FILLED_IN = (
    "judge.backend",
    "judge.model",
    "judge.focus",
    "reward.support_weight",
    "support.backend",
    "evaluator.model",
)
"""The settings that follow from the environment, or from the judge, where nobody names them."""
DEFAULT_EVALUATOR = "deepseek-flash"
_AGENT_FLAGS = {"agent": "agent.function", "agent_command": "agent.command"}
_MAX_DEPTH = 50
_AGENTS_LIMITS, _COMMANDS_AT_ONCE = {"max_turns": 100, "max_tool_calls": 400}, 64
_SUPPORT_WEIGHT = 3.0  # at 2 or less, an invention that wins its matches would beat an honest "not found"
_SHORTHANDS = {"lr": "learning_rate", "rank": "lora_rank", "steps": "max_steps"}


@dataclass(frozen=True)
class Layer:
    """Settings by dotted key, and where they came from."""

    source: str
    values: Mapping[str, Any]


def known_keys(section: type[Section] = Config, prefix: str = "") -> dict[str, Any]:
    """Returns every dotted key, with its type."""
    keys: dict[str, Any] = {}
    for name, field in section.model_fields.items():
        kind = field.annotation
        is_section = isinstance(kind, type) and issubclass(kind, Section)
        keys |= known_keys(kind, f"{prefix}{name}.") if is_section else {prefix + name: kind}  # type: ignore[arg-type]
    return keys


def find_config(name: str) -> Path | None:
    """Returns a file by its path, or by its name in ./configs or among the shipped ones."""
    places = (Path(name).expanduser(), Path("configs", f"{name}.toml"), SHIPPED / f"{name}.toml")
    return next((path for path in places if path.is_file()), None)


def file_layer(name: str) -> Layer:
    path = find_config(name)
    if path is None:
        shipped = sorted(file.stem for file in SHIPPED.glob("*.toml"))
        raise InputError(f"--config {name}: no such file or config.{suggestion(name, shipped)} Shipped: {shipped}.")
    try:
        values = flatten(tomllib.loads(read_text(path, MEGABYTE)))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}.") from None
    except RecursionError:
        raise InputError(f"{path}: its values are nested too deeply. Write plain settings.") from None
    # TOML has no null, so an open setting may be written as JSON text.
    as_json = {key: _typed(text) for key in OPEN_SETTINGS if isinstance(text := values.get(key), str)}
    return Layer(str(path), values | as_json)


def flag_layers(flags: Mapping[str, Any]) -> list[Layer]:
    given = {flag: value for flag, value in flags.items() if value is not None}
    return [
        Layer("--" + flag.replace("_", "-"), {(FLAGS | _AGENT_FLAGS)[flag]: value}) for flag, value in given.items()
    ]


def set_layer(assignments: Iterable[str]) -> Layer:
    values: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"--set {assignment}: write key=value, such as --set pipeline.max_staleness=1.")
        value = value.strip()
        quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
        ((key, value),) = flatten({key: value[1:-1] if quoted else value}).items()
        values[key] = _typed(value) if key.startswith(OPEN_SETTINGS) and not quoted else value
    return Layer("--set", values)


def _typed(text: str) -> object:
    """Returns a value for an open setting, whose type only its spelling shows: JSON, TOML, or else text."""
    with suppress(ValueError):
        return orjson.loads(text.lower() if text in ("True", "False") else text)
    with suppress(RecursionError, ValueError):
        return orjson.loads(orjson.dumps(tomllib.loads(f"value = {text}")["value"]))
    return text


def python_layer(settings: Mapping[str, Any] | None) -> Layer:
    """Returns the `settings` of a Python call as a layer. Paths may be path objects."""
    if not isinstance(settings, Mapping | None) or not all(isinstance(key, str) for key in settings or {}):
        raise InputError('settings: give a dict of dotted keys, such as {"run.max_steps": 1}.')
    values = flatten(settings or {})
    return Layer("settings", {key: os.fspath(v) if isinstance(v, os.PathLike) else v for key, v in values.items()})


def build_config(layers: Sequence[Layer], environment: Environment) -> Config:
    """Returns the checked config. Later layers override earlier ones."""
    known = known_keys()
    values: dict[str, Any] = {}
    sources = {}
    for layer in layers:
        for key, value in layer.values.items():
            setting = next((setting for setting in OPEN_SETTINGS if key.startswith(f"{setting}.")), key)
            if setting not in known:
                raise InputError(f"{layer.source}: unknown setting {key}.{_hint(key, known)}")
            values.pop(key, None)  # so that it comes after an earlier layer's fields within it
            values[key] = _cleared(key, known[key], value) if key == setting else value
            sources[setting] = layer.source
    tree = nested(values)
    if deep := [setting for setting, value in flatten(tree).items() if _depth_is_over(value, _MAX_DEPTH)]:
        raise InputError(f"{sources.get(deep[0], 'The config')}: {deep[0]} is nested too deeply. Write plain settings.")
    try:
        config = Config.model_validate(tree)
    except ValidationError as error:
        lines = []
        for problem in error.errors():
            key = ".".join(part for part in problem["loc"] if isinstance(part, str))
            given, cause = excerpt(repr(problem["input"]), 60), problem["msg"].removeprefix("Value error, ")
            lines.append(f"{sources.get(key, 'The config')}: {key} = {given}: {cause}.")
        raise InputError("\n".join(lines)) from None
    config = _with_agent(_with_support(_with_judges(config, environment)))
    if conflicts := conflicts_in(config):
        raise InputError("\n".join(conflicts))
    return config


def _depth_is_over(value: object, limit: int) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return any(not limit or _depth_is_over(item, limit - 1) for item in inner)


def _cleared(key: str, kind: object, value: object) -> object:
    """Returns an optional setting's empty value in place of `none`, and any other value as it is."""
    if str(value).lower() not in ("", "none"):
        return value
    return _EMPTY_VALUES.get(key, None if type(None) in get_args(kind) else value)


def _hint(key: str, known: Iterable[str]) -> str:
    name = _SHORTHANDS.get(name := key.rpartition(".")[2], name)
    elsewhere = [other for other in known if other.rpartition(".")[2] == name]
    hint = suggestion(key, elsewhere, cutoff=0) or suggestion(key, known)
    return hint or " docs/settings.md lists the settings."


def _with_judges(config: Config, environment: Environment) -> Config:
    """Fills in the judge and the evaluator.

    The judge is part of the experiment, but the recipe's users name it in the environment.
    """
    backend = config.judge.backend or environment.judge_backend
    from_environment = environment.tournament_judge_model_name if backend == environment.judge_backend else ""
    spec = registry.spec("judges", backend)
    default_model = spec.default_model or (backend if backend in registry.plugins("judges") else "")
    focus = config.judge.focus if "focus" in config.judge.model_fields_set else spec.is_local
    resolved = {"backend": backend, "model": config.judge.model or from_environment or default_model, "focus": focus}
    model = config.evaluator.model or environment.race_judge_model_name or DEFAULT_EVALUATOR
    evaluator = config.evaluator.model_copy(update={"model": model})
    return config.model_copy(update={"judge": config.judge.model_copy(update=resolved), "evaluator": evaluator})


def _with_agent(config: Config) -> Config:
    """A user's agent is the task, and has its own loop, so the built-in agent's limits on turns do not apply."""
    if not config.agent.is_set or config.task.kind == "grounded":
        return config
    rollout, slots = config.rollout, config.concurrency
    wider = {name: limit for name, limit in _AGENTS_LIMITS.items() if name not in rollout.model_fields_set}
    fewer = {"rollout": _COMMANDS_AT_ONCE} if config.agent.command and "rollout" not in slots.model_fields_set else {}
    task = config.task.model_copy(update={"kind": "agent"})
    return config.model_copy(
        update={
            "task": task,
            "rollout": rollout.model_copy(update=wider),
            "concurrency": slots.model_copy(update=fewer),
        }
    )


def _with_support(config: Config) -> Config:
    """Turns support on for a judge that cannot read the evidence which it is meant to see."""
    if registry.spec("judges", config.judge.backend).reads_evidence:
        return config
    reward, support = config.reward, config.support
    is_wanted = config.judge.sees == "trajectory" and registry.load("rewards", reward.method).needs_judge
    if is_wanted and "support_weight" not in reward.model_fields_set:
        reward = reward.model_copy(update={"support_weight": _SUPPORT_WEIGHT})
    if "backend" not in support.model_fields_set:
        support = support.model_copy(update={"backend": "local"})
    return config.model_copy(update={"reward": reward, "support": support})
