"""From what a caller gave, on the command line or in Python, to a config and to what workers are told of it."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from tgrpo.core import registry
from tgrpo.core.errors import InputError
from tgrpo.core.files import MEGABYTE, read_text
from tgrpo.core.schema import Usage
from tgrpo.core.settings.config import Config, references_in
from tgrpo.core.settings.environment import Environment, load_environment
from tgrpo.core.settings.loading import Layer, build_config, file_layer, flag_layers, python_layer, set_layer
from tgrpo.core.settings.secrets import refuse_literal_secrets
from tgrpo.core.text import digest
from tgrpo.core.user_code import Function, reference_to
from tgrpo.runtime.spec import RunSpec
from tgrpo.runtime.status import Status
from tgrpo.session.migrations.index import migrate_index
from tgrpo.training.checkpoints import Checkpoint
from tgrpo.training.demo.files import DEMO_CONFIGS, write_demo_files
from tgrpo.training.inputs import index_contents, model_contents

PathName = str | os.PathLike[str]
Settings = Mapping[str, Any] | None
Functions = Iterable[str | Function]
_NOT_INHERITED = (
    "evaluator.",
    "teacher.",
    "budget.",
    "local.device",
    "data.drop_last",
    "validation.include_trained",
    "agent.function",
    "agent.command",
    "reward.functions",
    "reward.weights",
)  # these belong to the command, not to the weights. A checkpoint never makes code load.
_MODEL = ("policy.backend", "policy.base_model", "policy.tokenizer", "policy.lora_rank", "policy.lora_layers")
_FILE_NAME, _LONGEST_PATH = re.compile(r"(\S+|.*/\S+)\.(txt|md)|\S*/\S+\.\w+|[.~]*/\S+", re.IGNORECASE), 250
EVALUATION = Layer("evaluation", {"pipeline.patience_seconds": 60})
"""An evaluation reports a judgement that keeps failing as missing, so it has less reason to wait."""


@dataclass(frozen=True)
class Invocation:
    """One use of a command or of the Python API: its environment, and the settings that it names."""

    environment: Environment
    config_name: str | None = None
    overrides: tuple[Layer, ...] = ()  # later ones win
    show_status: Callable[[Status], None] | None = None  # called twice a second while jobs run
    spend: dict[str, Usage] = field(default_factory=dict, compare=False)  # outside training; all copies share it
    rewards: tuple[str, ...] = ()  # reward functions that were passed in Python, beside those of the config
    objects: Mapping[str, Function] = field(default_factory=dict)  # the functions behind such names

    @classmethod
    def from_python(cls, config: PathName | None, settings: Settings, rewards: Functions = ()) -> Self:
        if not isinstance(config, str | os.PathLike | None):
            raise InputError("config: give a config's name or a TOML file. A dict of settings goes in `settings`.")
        given = [rewards] if isinstance(rewards, str) or callable(rewards) else list(rewards)
        invocation = cls(load_environment(), os.fspath(config) if config else None, (python_layer(settings),))
        objects = {reference_to(each): each for each in given if not isinstance(each, str)}
        return replace(invocation, rewards=tuple(map(reference_to, given)), objects=objects)

    @classmethod
    def from_command(cls, config: str | None, assignments: Sequence[str] | None, flags: Mapping[str, Any]) -> Self:
        """Reads a command's arguments.

        `flags` are the recipe's flags by name, and `assignments` the values of --set.
        """
        return cls(load_environment(), config, (*flag_layers(flags), set_layer(assignments or [])))

    @property
    def given(self) -> dict[str, Any]:
        """The settings that the caller named, by dotted key."""
        return merged(self.overrides)

    def with_agent(self, agent: str | Function | None) -> Self:
        """Returns this with the agent that a Python call gave, if it gave one."""
        if agent is None:
            return self
        reference = reference_to(agent)
        objects = {**self.objects, **({} if isinstance(agent, str) else {f"agent {reference}": agent})}
        return replace(
            self, overrides=(*self.overrides, Layer("agent", {"agent.function": reference})), objects=objects
        )

    def with_defaults(self, settings: Mapping[str, Any], source: str = "this command") -> Self:
        """Returns this with settings that beat the config, but not the caller."""
        return replace(self, overrides=(Layer(source, settings), *self.overrides))

    def with_fixed(self, settings: Mapping[str, Any]) -> Self:
        """Returns this with settings that the caller cannot change."""
        return replace(self, overrides=(*self.overrides, Layer("this command", settings)))

    def with_judge(self, judge: str) -> Self:
        """Returns this with the judge that --judge names as BACKEND:MODEL, if it names one."""
        if not judge:
            return self
        backend, colon, model = judge.partition(":")
        if not colon and backend.lower() not in registry.names("judges"):
            backends = ", ".join(registry.names("judges"))
            raise InputError(
                f"--judge {judge}: write BACKEND:MODEL, such as openai:gpt-4.1-mini, or one of {backends}."
            )
        values = {"judge.backend": backend, "judge.model": model, "judge.max_input_tokens": None}
        return self.with_defaults(values, "--judge")

    def with_teacher(self, teacher: str) -> Self:
        """Returns this with the teacher that --teacher names as BACKEND:MODEL, if it names one."""
        if not teacher:
            return self
        backend, colon, model = teacher.partition(":")
        if not colon:
            raise InputError(f"--teacher {teacher}: write BACKEND:MODEL, such as openai:gpt-4.1-mini.")
        return self.with_defaults({"teacher.backend": backend, "teacher.model": model}, "--teacher")

    def layers(self, *beneath: Layer, checkpoint: Checkpoint | None = None) -> list[Layer]:
        """Returns the layers of settings, of which later ones win.

        Flags beat the config file, which beats what a checkpoint or a run remembers, which beats the defaults.
        `beneath` is what a run remembers, or the command's own defaults.
        """
        if self.config_name in DEMO_CONFIGS:
            write_demo_files(str(self.config_name))
        file = [file_layer(self.config_name)] if self.config_name else []
        name = Layer("the config's name", {"run.name": Path(file[0].source).stem if file else Config().run.name})
        saved = [Layer(str(checkpoint.path), checkpoint.flags | inherited(checkpoint.settings))] if checkpoint else []
        # No file can make saved weights another model's.
        model = [replace(layer, values={k: v for k, v in layer.values.items() if k in _MODEL}) for layer in saved]
        for layer in (*file, *self.overrides):
            refuse_literal_secrets(layer.source, layer.values)
        file, overrides = list(map(_with_instructions_read, file)), list(map(_with_instructions_read, self.overrides))
        named = merged([*file, *overrides])
        if self.rewards:
            listed = references_in(named.get("reward.functions") or ())
            overrides.append(Layer("rewards", {"reward.functions": [*listed, *self.rewards]}))
        return [name, *(_for_judge_in(named, layer) for layer in (*saved, *beneath)), *file, *model, *overrides]

    def config(self, *beneath: Layer, checkpoint: Checkpoint | None = None) -> Config:
        return self.config_from(self.layers(*beneath, checkpoint=checkpoint))

    def config_from(self, layers: Sequence[Layer]) -> Config:
        config = build_config(layers, self.environment)
        if config.tools.index:
            with suppress(InputError):  # whatever uses the index says what is wrong with it
                migrate_index(Path(config.tools.index))
        return config


def merged(layers: Iterable[Layer]) -> dict[str, Any]:
    return {key: value for layer in layers for key, value in layer.values.items()}


def _with_instructions_read(layer: Layer) -> Layer:
    """Reads the file that `judge.instructions` names, so that a run keeps the text. Never give it a checkpoint's."""
    given = layer.values.get("judge.instructions")
    if not isinstance(given, str) or "\n" in given.strip() or len(given.encode()) > _LONGEST_PATH:
        return layer
    file = Path(os.path.expanduser(given.strip()))  # noqa: PTH111 - text may begin with "~"
    if not (_FILE_NAME.fullmatch(given.strip()) or file.is_file()):
        return layer
    if not (text := read_text(file, MEGABYTE).strip()):
        raise InputError(f"{layer.source}: judge.instructions names {file}, which is empty. Write them there.")
    return replace(layer, values={**layer.values, "judge.instructions": text})


def _for_judge_in(named: Mapping[str, Any], remembered: Layer) -> Layer:
    """Leaves out what was remembered of one judge, if the caller names another."""
    before = remembered.values.get("judge.backend")
    is_the_backend = str(named.get("judge.backend", before)).lower() == str(before)
    if before and not (is_the_backend and named.get("judge.model") in (None, "", remembered.values.get("judge.model"))):
        values = {key: value for key, value in remembered.values.items() if not key.startswith("prices.judge.")}
        remembered = replace(remembered, values=values)
    if is_the_backend:
        return remembered
    own: tuple[str, ...] = (
        "judge.model",
        "judge.max_input_tokens",
        "judge.focus",
        "judge.extra_body",
        "support.backend",
    )
    own += ("reward.support_weight",) * (not registry.spec("judges", before).reads_evidence)
    return replace(remembered, values={key: value for key, value in remembered.values.items() if key not in own})


def inherited(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings of a run that hold wherever its weights are used."""
    return {key: value for key, value in settings.items() if not key.startswith(_NOT_INHERITED)}


def spec_for(config: Config, environment: Environment, system_prompt: str = "", *, uses_tools: bool = True) -> RunSpec:
    """Returns the spec for work outside a training run, where nothing else holds its inputs to what they were.

    A self-hosted model's name says little, so its server's address counts too, by a digest.
    """
    addresses = {"server": environment.tgrpo_server_url}
    if not environment.tgrpo_redis_url:  # otherwise only the workers know these
        is_versioned = registry.spec("judges", config.judge.backend).has_versioned_models
        addresses |= {
            "judge.server": "" if is_versioned else environment.judge_access(config.judge.backend)[0],
            "rubrics.server": environment.judge_access(config.rubrics.backend)[0],
            "teacher.server": environment.judge_access(config.teacher.backend)[0],
            "evaluator.server": environment.race_judge_api_url,
        }
    fingerprints = {name: digest(address.rstrip("/")) for name, address in addresses.items() if address}
    fingerprints |= model_contents(config) | (index_contents(config) if uses_tools else {})
    return RunSpec(config=config, system_prompt=system_prompt, fingerprints=fingerprints)
