"""The policy that an evaluation or a question is put to: the base model, or a checkpoint."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tgrpo.api.configuring import configure, spec_for
from tgrpo.jobs.kinds import RunSpec
from tgrpo.records import Weights
from tgrpo.runs.checkpoints import is_local, read_checkpoint
from tgrpo.runs.inputs import check_fit, index_contents, system_prompt_for
from tgrpo.settings.config import Config, experiment_of
from tgrpo.settings.environment import Environment
from tgrpo.text import digest


def file_label(file: Path) -> str:
    """Differs for two files of one name."""
    return f"{folder_name(file.stem)}-{digest(str(file.resolve()))[:6]}"


def folder_name(text: str) -> str:
    name = re.sub(r"[^A-Za-z0-9._-]+", "--", text)
    return name if 0 < len(name) <= 200 and name.strip(".") else f"{name[:180]}--{digest(text)}"


@dataclass(frozen=True)
class Subject:
    config: Config
    weights: Weights
    system_prompt: str

    @property
    def spec(self) -> RunSpec:
        return spec_for(self.config, self.system_prompt)

    @property
    def weights_name(self) -> str:
        path = self.weights.sampler_path
        return "base" if path is None else Path(path).name if is_local(path) else path

    @property
    def folder(self) -> Path:
        return Path(folder_name(self.config.policy.base_model), folder_name(self.weights_name))

    def settings(self) -> dict[str, Any]:
        """All that its answers depend on."""
        sections = ("policy.", "rollout.", "tools.", "task.")
        settings = {key: value for key, value in experiment_of(self.config).items() if key.startswith(sections)}
        contents = {"weights": self.weights_name, "system_prompt": self.system_prompt} | index_contents(self.config)
        return settings | contents

    def scope(self) -> str:
        return f"answers-{digest(self.settings())}"


def subject_of(
    environment: Environment,
    name: str | None,
    assignments: Sequence[str] | None,
    flags: Mapping[str, Any],
    path: Path | None,
) -> Subject:
    """A checkpoint brings the settings and the system prompt that it was trained with."""
    checkpoint = read_checkpoint(path) if path else None
    config = configure(environment, name, assignments, flags, checkpoint, training=False)
    if checkpoint is None:
        return Subject(config, Weights(), system_prompt_for(config)[0])
    check_fit(checkpoint, config)
    own = config.rollout.system_prompt in ("", checkpoint.settings.get("rollout.system_prompt"))
    prompt = checkpoint.system_prompt if own and checkpoint.settings else system_prompt_for(config)[0]
    return Subject(config, checkpoint.start.weights, prompt)
