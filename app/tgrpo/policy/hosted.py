"""What the Trio and Tinker backends share: their SDKs take the same losses, inputs and parameters."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy

from tgrpo.errors import Fault, ServiceError
from tgrpo.policy.examples import Batch, Example
from tgrpo.policy.health import SAMPLING_CAUSE, not_finite
from tgrpo.records import Completion
from tgrpo.schema import Usage
from tgrpo.services.calls import record
from tgrpo.settings.config import OptimizerSettings
from tgrpo.tasks.agent import SampleRequest
from tgrpo.text import excerpt


def sampling_fields(request: SampleRequest) -> dict[str, Any]:
    fields = {name: getattr(request, name) for name in ("max_tokens", "seed", "temperature", "top_p")}
    return fields | ({"stop": [request.stop]} if request.stop else {})


def completion_of(service: str, request: SampleRequest, sequences: Sequence[Any]) -> Completion:
    """Returns a hosted sampler's reply.

    An empty or aborted sample is the service's fault, and must not be read as the policy's silence.
    """
    written = sum(len(sequence.tokens) for sequence in sequences)
    record("sampler", Usage(calls=1, input_tokens=len(request.prompt), output_tokens=written))
    try:
        sequence = sequences[0]
        if not written or re.search("abort|error|cancel", str(sequence.stop_reason)):
            raise ValueError(f"it ended with {sequence.stop_reason} after {written} tokens")
        if not numpy.isfinite(numpy.array(sequence.logprobs or [], dtype=float)).all():
            raise not_finite(f"{service}'s sampled logprobs are", SAMPLING_CAUSE)
        return Completion(tokens=sequence.tokens, logprobs=sequence.logprobs)
    except (IndexError, ValueError) as error:
        raise ServiceError(Fault.MALFORMED, f"{service} gave an unusable sample: {excerpt(str(error))}") from None


def scored(service: str, example: Example, logprobs: Sequence[float | None]) -> list[float]:
    """Returns the logprobs of an example's trained tokens, from those of all its tokens."""
    record("sampler", Usage(calls=1, input_tokens=len(example.tokens)))
    whole = numpy.array(logprobs if len(logprobs) == len(example.tokens) else [None] * len(example.tokens), dtype=float)
    if not numpy.isfinite(picked := whole[1:][example.positions]).all():
        raise ServiceError(Fault.MALFORMED, f"{service} gave no usable logprob for each token of a rollout.")
    return list(picked.tolist())


def loss_of(batch: Batch) -> tuple[str, dict[str, float] | None]:
    if batch.clip is None:
        return "cross_entropy", None
    return "ppo", {"clip_low_threshold": batch.clip.low, "clip_high_threshold": batch.clip.high}


def loss_inputs(example: Example, batch: Batch, *, with_logprobs: bool = False) -> dict[str, Any]:
    """Returns an example's arrays for the service's loss.

    The divisor goes into the weights, since the built-in losses are sums.
    """

    def spread(values: Any) -> Any:
        row = numpy.zeros(len(example.targets), dtype=numpy.float32)
        row[example.positions] = values
        return row

    weights = spread((example.advantage - numpy.array(example.penalties or 0.0)) / batch.divisor)
    targets = numpy.array(example.targets, dtype=numpy.int64)
    if batch.clip is None and not with_logprobs:
        return {"target_tokens": targets, "weights": weights}
    return {"target_tokens": targets, "advantages": weights, "logprobs": spread(example.logprobs)}


def adam_fields(optimizer: OptimizerSettings) -> dict[str, float]:
    same = optimizer.model_dump(include={"learning_rate", "beta1", "beta2", "eps", "weight_decay"})
    return same | {"grad_clip_norm": optimizer.grad_clip}


def trained_logprobs(service: str, batch: Batch, outputs: Sequence[Any]) -> list[list[float]]:
    """Counts a backward pass. Called before the optimizer step, so that a bad pass is not applied."""
    record("trainer", Usage(calls=1, input_tokens=sum(len(example.inputs) for example in batch.examples)))
    pairs = zip(batch.examples, outputs, strict=True)
    rows = [numpy.asarray(output["logprobs"].data)[example.positions] for example, output in pairs]
    if not all(numpy.isfinite(row).all() for row in rows):
        raise not_finite(f"The logprobs of {service}'s backward pass are")
    return [row.tolist() for row in rows]


def gradient_norm(service: str, *reports: Mapping[str, float] | None) -> float | None:
    """Returns the gradient norm among a step's metrics, if there is one. It raises if that or a loss is not finite."""
    metrics = {name: value for report in reports for name, value in (report or {}).items()}
    if broken := [name for name, value in metrics.items() if re.search("loss|norm", name) and not math.isfinite(value)]:
        raise not_finite(f"{service}'s {broken[0]} is")
    return next((value for name, value in metrics.items() if re.search(r"grad(ient)?_(l2_)?norm|grad_l2", name)), None)
