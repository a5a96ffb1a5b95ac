"""What in a batch of TRL's cannot be judged: a rollout without an answer, and a group without a common prompt."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from tgrpo.data.values import as_object
from tgrpo.rewards.trl.completions import Sample

_ALONE = (
    "The tournament reward is None for a completion that is alone with its prompt, as it has nothing to be compared "
    "with. For a reward in evaluation, set num_generations_eval to 2 or more."
)
_DIFFERENT_PROMPTS = (
    "The tournament reward is None for a group whose prompts differ, as its completions answer different questions. "
    "An environment's reset() must return the same text for all rollouts of one row."
)
ALL_CUT_OFF = (
    "Every completion was cut off by the trainer's limit, so only unfinished answers were compared. "
    "Raise max_completion_length."
)


def blank_if_unfinished(completions: Sequence[Any]) -> Sequence[Any]:
    """A rollout that ends on a tool's call or result has no answer. What it said before that is only a remark."""

    def is_unfinished(completion: Any) -> bool:
        last = as_object(completion[-1]) if isinstance(completion, list) and completion else {}
        return last.get("role") in ("tool", "function") or bool(last.get("tool_calls"))

    return completions if isinstance(completions, str) else ["" if is_unfinished(c) else c for c in completions]


def _trainer_of(columns: Mapping[str, Any]) -> Any:
    return getattr(columns.get("log_metric"), "__self__", None)  # TRL passes a method of its trainer


def were_cut_off(columns: Mapping[str, Any], count: int) -> list[bool]:
    """Returns for each completion whether it filled the trainer's limit without an end token."""
    trainer, all_ids = _trainer_of(columns), columns.get("completion_ids")
    if all_ids is None or not (limit := getattr(trainer, "max_completion_length", None)):
        return [False] * count
    tokenizer = getattr(trainer.processing_class, "tokenizer", trainer.processing_class)
    return [len(ids) >= limit and ids[-1] not in (tokenizer.eos_token_id, tokenizer.pad_token_id) for ids in all_ids]


def group_size_of(samples: Sequence[Sample], columns: Mapping[str, Any], configured: int | None) -> int:
    """Returns the size of this batch's groups: the trainer's own number, or else what the batch shows."""
    trainer = _trainer_of(columns)
    is_training = getattr(getattr(trainer, "model", None), "training", True)
    size = getattr(trainer, "num_generations" if is_training else "num_generations_eval", None)
    if isinstance(size, int) and len(samples) % size == 0:
        return size
    runs = [len(list(run)) for _, run in groupby(samples, _prompt)]
    if configured and len(samples) % configured == 0 and (max(runs) >= configured or len(set(runs)) > 1):
        return configured
    return math.gcd(*runs) if min(runs) > 1 else math.gcd(max(runs), len(samples))


def why_unranked(samples: Sequence[Sample], size: int) -> list[str]:
    """Returns for each completion why it gets no reward, or nothing if it gets one."""
    if size == 1:
        return [_ALONE] * len(samples)
    groups = [samples[start : start + size] for start in range(0, len(samples), size)]
    differ = [any(_prompt(sample) != _prompt(group[0]) for sample in group) for group in groups]
    return [_DIFFERENT_PROMPTS if differ[number // size] else "" for number in range(len(samples))]


def _prompt(sample: Sample) -> object:
    return sample[0].get("messages", sample[0].get("query"))
