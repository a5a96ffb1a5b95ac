"""What the Trio and Tinker backends share: their SDKs take the same losses, inputs and parameters."""

import math
import re
from array import array
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeVar

import anyio
import numpy

from tgrpo.core.chunks import chunks_by_size
from tgrpo.core.errors import Fault, ServiceError
from tgrpo.core.records import Completion
from tgrpo.core.schema import Usage
from tgrpo.core.settings.config import OptimizerSettings
from tgrpo.core.text import excerpt
from tgrpo.models.base import SampleRequest
from tgrpo.models.examples import Batch, Example
from tgrpo.models.health import SAMPLING_CAUSE, not_finite
from tgrpo.runtime.calls import caller, paid_call, record, timed_out

T = TypeVar("T")
SAMPLE_SECONDS = 1800.0
_TOKENS_A_PASS = 2**18  # a batch goes in several backward passes, since the SDKs hold a token in many bytes


async def sampler_call(
    name: str, attempt: Callable[[], Awaitable[T]], estimate: Usage, usual_seconds: float | None = SAMPLE_SECONDS
) -> T:
    """Makes a paid call to a sampler. A turn may take many minutes, so a low patience does not shorten its timeout."""
    seconds = caller.get().timing.timeout_seconds or usual_seconds

    async def in_time() -> T:
        with anyio.move_on_after(seconds):
            return await attempt()
        raise timed_out(f"{name}'s sampler", seconds or 0)

    return await paid_call("sampler", in_time, estimate, name)


def sampling_fields(request: SampleRequest) -> dict[str, Any]:
    fields = {name: getattr(request, name) for name in ("max_tokens", "seed", "temperature", "top_p")}
    return fields | ({"stop": list(request.stop)} if request.stop else {})


def completion_of(service: str, request: SampleRequest, sequences: Sequence[Any]) -> Completion:
    """Returns a hosted sampler's reply.

    An empty or aborted sample is the service's fault, and must not be read as the policy's silence.
    """
    written = sum(len(sequence.tokens) for sequence in sequences)
    record("sampler", request.usage(written))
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


async def accumulate_gradient(
    service: str, batch: Batch, backward: Callable[[Sequence[Example]], Awaitable[Any]]
) -> list[Sequence[float]]:
    """Runs a batch's backward passes, which count as one call, and returns each example's logprobs.

    It raises after a bad pass, so that the optimizer does not apply it.
    """
    rows: list[Sequence[float]] = []
    for examples in chunks_by_size(batch.examples, lambda example: len(example.tokens), _TOKENS_A_PASS):
        reply = await backward(examples)
        record("trainer", Usage(calls=not rows, input_tokens=sum(len(example.tokens) - 1 for example in examples)))
        gradient_norm(service, reply.metrics)
        for example, output in zip(examples, reply.loss_fn_outputs, strict=True):
            row = numpy.asarray(output["logprobs"].data, dtype=float)[example.positions]
            if not numpy.isfinite(row).all():
                raise not_finite(f"The logprobs of {service}'s backward pass are")
            rows.append(array("d", row.tobytes()))
    return rows


def gradient_norm(service: str, report: Mapping[str, float] | None) -> float | None:
    """Returns the gradient norm among a step's metrics, if there is one. It raises if that or a loss is not finite."""
    metrics = report or {}
    if broken := [name for name, value in metrics.items() if re.search("loss|norm", name) and not math.isfinite(value)]:
        raise not_finite(f"{service}'s {broken[0]} is")
    return next((value for name, value in metrics.items() if re.search(r"grad(ient)?_(l2_)?norm|grad_l2", name)), None)
