"""`checkpoint-step-N.json`: the recipe's four fields, and ours beside them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tgrpo.core.records import Commit, Rubric, Weights
from tgrpo.core.schema import Record
from tgrpo.core.settings.config import FLAGS, Config, flatten
from tgrpo.core.text import digest

FORMAT_VERSION = 2


class CheckpointFile(Record):
    format_version: int = 0  # the recipe's files have none
    step: int
    state_path: str | None
    sampler_path: str | None = None
    config: dict[str, Any] = {}
    cursor: int | None = None
    has_optimizer: bool = True
    settings: dict[str, Any] = {}
    system_prompt: str = ""
    buffers: dict[str, tuple[Rubric, ...]] = {}
    started_in: str = ""  # the working directory, from which the settings' relative paths start
    order: str = ""  # a digest of what decides the order of its run's questions
    trained_on: tuple[str, ...] | None = None  # the fingerprint of each question


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint file that has been read."""

    path: Path
    start: Commit
    flags: dict[str, Any]  # by dotted key
    settings: dict[str, Any]  # by dotted key
    system_prompt: str
    name: str = ""  # of an export's weights, whose path says nothing of them
    order: str = ""
    is_the_recipes: bool = False
    trained_on: Callable[[], tuple[str, ...] | None] = tuple  # gives its questions' fingerprints, if they are known


def is_local(path: str | None) -> bool:
    return path is not None and "://" not in path


def locate(weights: Weights, folder: Path) -> Weights:
    """Returns the weights with local paths made absolute. The journal keeps them relative to the run folder."""
    paths = {"state_path": weights.state_path, "sampler_path": weights.sampler_path}
    return weights.model_copy(update={key: str(folder.resolve() / str(p)) for key, p in paths.items() if is_local(p)})


def checkpoint_name(step: int) -> str:
    return f"checkpoint-step-{step}.json"


def buffers_after(commits: Iterable[Commit]) -> dict[str, tuple[Rubric, ...]]:
    return {question: buffer for commit in commits for question, buffer in commit.buffers.items()}


def trained_on_in(commits: Iterable[Commit]) -> tuple[str, ...]:
    return tuple(sorted({question for commit in commits for question in commit.trained_on}))


def order_of(config: Config, contents: Mapping[str, str]) -> str:
    return digest(contents["data.path"], config.policy.seed, config.data.max_prompt_tokens)


def checkpoint_content(
    history: Sequence[Commit], config: Config, system_prompt: str, folder: Path, order: str = ""
) -> dict[str, Any]:
    """Returns what the checkpoint file of the last commit in `history` holds."""
    commit = history[-1]
    settings, weights = flatten(config.model_dump()), locate(commit.weights, folder)
    return CheckpointFile(
        format_version=FORMAT_VERSION,
        step=commit.step,
        state_path=weights.state_path,
        sampler_path=weights.sampler_path,
        config={flag: settings[key] for flag, key in FLAGS.items()},
        cursor=commit.cursor,
        has_optimizer=weights.has_optimizer,
        settings=settings,
        system_prompt=system_prompt,
        buffers=buffers_after(history),
        started_in=str(Path.cwd()),
        order=order,
        trained_on=trained_on_in(history),
    ).model_dump()
