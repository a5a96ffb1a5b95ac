"""The policy that an evaluation or a question is put to: the base model, or a checkpoint."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import orjson

from tgrpo.agents.answering import answer
from tgrpo.core.records import Question, Rollout, Weights
from tgrpo.core.settings.config import Config, effect_of, experiment_of, flatten
from tgrpo.core.settings.secrets import shareable_settings
from tgrpo.core.text import digest
from tgrpo.data.held_out import held_out
from tgrpo.data.questions import read_questions
from tgrpo.evaluation.results import folder_name
from tgrpo.models.folders import content_of_model
from tgrpo.runtime.jobs import Jobs
from tgrpo.runtime.spec import RunSpec
from tgrpo.session.checkpoints import read_checkpoint
from tgrpo.session.configuring import EVALUATION, Invocation, spec_for
from tgrpo.session.exports import AGENT_FILE
from tgrpo.session.starting_weights import check_weights
from tgrpo.session.tool_definitions import with_tool_definitions
from tgrpo.training.checkpoints import is_local
from tgrpo.training.experiment import check_fit
from tgrpo.training.inputs import system_prompt_for

_ALWAYS_NAMED = {
    *("task.kind", "tools.search", "tools.results", "tools.max_result_chars"),
    *(f"policy.{name}" for name in ("backend", "base_model", "tokenizer", "lora_rank", "lora_layers", "seed")),
    *(f"rollout.{name}" for name in ("group_size", "temperature", "top_p", "max_turns", "max_tool_calls")),
    *(f"rollout.max_{name}_tokens" for name in ("turn", "response", "total")),
}


@dataclass(frozen=True)
class EvaluatedPolicy:
    """Some weights, with the settings and the system prompt that they answer under."""

    invocation: Invocation
    config: Config
    weights: Weights
    system_prompt: str
    name: str = ""  # of its weights, where their path does not tell
    trained_on: Callable[[], Collection[str] | None] = tuple  # gives its questions' fingerprints, if they are known

    @cached_property
    def spec(self) -> RunSpec:
        return spec_for(self.config, self.invocation.environment, self.system_prompt)

    @cached_property
    def weights_name(self) -> str:
        """A save of ours has a name that no other has. Any other adapter is known by its content."""
        if self.name or (path := self.weights.sampler_path) is None or not is_local(path):
            return self.name or self.weights.sampler_path or "base"
        return Path(path).name if Path(path).name.startswith("tgrpo-") else content_of_model(Path(path))

    @property
    def folder(self) -> Path:
        """The relative folder for its results."""
        return Path(folder_name(self.config.policy.base_model), folder_name(self.weights_name))

    @cached_property
    def settings(self) -> dict[str, Any]:
        """All that its answers depend on. It names their folder, so a setting that is new must not change it."""
        unusual = flatten(self.config.model_dump(exclude_defaults=True))
        settings = {
            key: value
            for key, value in experiment_of(self.config).items()
            if "rollouts" in effect_of(key).keys and (key in unusual or key in _ALWAYS_NAMED)
        }
        contents = {"weights": self.weights_name, "system_prompt": self.system_prompt}
        contents |= {key: value for key, value in self.spec.fingerprints.items() if "rollouts" in effect_of(key).keys}
        return dict(orjson.loads(orjson.dumps(settings | contents)))

    @property
    def shown_settings(self) -> dict[str, Any]:
        """The same, without any secret that a run of an earlier release holds."""
        masked = {key: value for key, value in shareable_settings(self.config).items() if key.startswith("plugins")}
        return {key: masked.get(key, value) for key, value in self.settings.items()}

    def questions_in(self, file: Path) -> list[Question]:
        """Reads a file of questions. Columns that only a checkpoint names may be meant for its training file."""
        is_named = any(key.startswith("data.columns.") for key in self.invocation.given)
        return read_questions(file, self.config.data, strict=is_named)

    def held_out(self, questions: Iterable[Question], source: Path) -> list[Question]:
        """Returns the questions that it was not trained on, or all if the user has asked for them."""
        trained_on = () if self.config.validation.include_trained else self.trained_on() or ()
        return held_out(questions, trained_on, source)

    async def answer(self, jobs: Jobs, question: Question) -> Rollout:
        return await answer(jobs, f"answers-{digest(self.settings)}", question, self.weights)


def policy_to_evaluate(invocation: Invocation, path: Path | None) -> EvaluatedPolicy:
    """Returns the base model, or the checkpoint at `path` with the settings and the prompt that it was trained with."""
    checkpoint = read_checkpoint(path) if path else None
    config = with_tool_definitions(invocation, invocation.config(EVALUATION, checkpoint=checkpoint))
    if checkpoint is None:
        merged = Path(config.policy.base_model, AGENT_FILE)  # an export may be given as a base model
        trained_on = read_checkpoint(merged).trained_on if merged.is_file() else tuple
        return EvaluatedPolicy(invocation, config, Weights(), system_prompt_for(config)[0], trained_on=trained_on)
    check_fit(checkpoint, config)
    check_weights(checkpoint)
    trained = {} if checkpoint.is_the_recipes else checkpoint.settings
    same_tools = list(config.tools.extra) == trained.get("tools.extra", [])
    own = trained and same_tools and config.rollout.system_prompt in ("", trained.get("rollout.system_prompt"))
    prompt = checkpoint.system_prompt if own else system_prompt_for(config)[0]
    return EvaluatedPolicy(invocation, config, checkpoint.start.weights, prompt, checkpoint.name, checkpoint.trained_on)
