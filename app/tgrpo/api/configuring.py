"""From a command's options to its config, and to what workers are told of it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tgrpo.demo.files import DEMO_CONFIG, write_demo_files
from tgrpo.jobs.kinds import RunSpec
from tgrpo.runs.checkpoints import Checkpoint
from tgrpo.settings.config import Config
from tgrpo.settings.environment import Environment
from tgrpo.settings.loading import Layer, build_config, file_layer, flag_layers, set_layer

_NOT_INHERITED = ("evaluator.", "budget.", "local.device")  # these belong to the command, not to the weights


def inherited(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if not key.startswith(_NOT_INHERITED)}


def evaluation_layer() -> Layer:
    """A judgement that keeps failing is reported as missing, so there is less to wait for."""
    return Layer("evaluation", {"pipeline.patience_seconds": 60})


def configure(
    environment: Environment,
    name: str | None,
    assignments: Sequence[str] | None,
    flags: Mapping[str, Any] | None = None,
    checkpoint: Checkpoint | None = None,
    *,
    training: bool = True,
) -> Config:
    """The config, then what a checkpoint remembers, then flags, then --set."""
    layers = [file_layer(name or "recipe")]
    if name == DEMO_CONFIG:
        write_demo_files()
    if checkpoint:
        remembered = checkpoint.flags if name else checkpoint.flags | inherited(checkpoint.settings)
        layers.append(Layer(str(checkpoint.path), remembered))
    layers += [] if training else [evaluation_layer()]
    return build_config([*layers, *flag_layers(flags or {}), set_layer(assignments or [])], environment)


def spec_for(config: Config, system_prompt: str = "", folder: Path | None = None) -> RunSpec:
    """With local paths made absolute, since workers may have started in another directory."""

    def anchored(name: str) -> str:
        return str(Path(name).resolve()) if name and Path(name).is_dir() else name

    policy, judge = config.policy, config.judge
    sections = {
        "policy": policy.model_copy(
            update={"base_model": anchored(policy.base_model), "tokenizer": anchored(policy.tokenizer)}
        ),
        "tools": config.tools.model_copy(update={"index": anchored(config.tools.index)}),
        "judge": judge.model_copy(update={"model": anchored(judge.model)}) if judge.backend == "local" else judge,
    }
    return RunSpec(
        config=config.model_copy(update=sections),
        system_prompt=system_prompt,
        folder=str(folder.resolve()) if folder else "",
    )
