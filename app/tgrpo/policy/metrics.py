"""What an update tells about the health of training."""

from collections.abc import Sequence

import numpy

from tgrpo.policy.base import StepResult
from tgrpo.policy.examples import Batch


def update_metrics(batches: Sequence[Batch], results: Sequence[StepResult]) -> dict[str, float]:
    """Returns the loss, the gradient norm, and how far the trainer's logprobs are from the sampler's."""
    gaps = [
        numpy.concatenate(result.logprobs) - numpy.concatenate([example.logprobs for example in batch.examples])
        for batch, result in zip(batches, results, strict=True)
    ]
    ratios = numpy.exp(numpy.concatenate(gaps).clip(max=20))
    metrics = {
        "train/loss": numpy.mean([_loss(*step) for step in zip(batches, results, gaps, strict=True)]),
        "train/logprob_gap": numpy.abs(gaps[0]).mean(),  # later mini-batches differ by design
        "train/ratio_mean": ratios.mean(),
        "train/ratio_max": ratios.max(),
    }
    if norms := [result.gradient_norm for result in results if result.gradient_norm is not None]:
        metrics["train/grad_norm"] = numpy.mean(norms)
    if clip := batches[0].clip:
        metrics["train/clip_fraction"] = ((ratios < clip.low) | (ratios > clip.high)).mean()
    return {name: float(value) for name, value in metrics.items()}


def _loss(batch: Batch, result: StepResult, gaps: numpy.ndarray) -> float:
    """Returns the loss as `Batch` defines it, so that it means the same on every backend."""
    advantages = numpy.concatenate([example.advantages for example in batch.examples])
    if (clip := batch.clip) is None:
        return float(-advantages @ numpy.concatenate(result.logprobs) / batch.divisor)
    ratios = numpy.exp(gaps.clip(max=20))
    clipped = numpy.where(advantages > 0, ratios.clip(max=clip.high), ratios.clip(clip.low, clip.dual))
    return float(-advantages @ clipped / batch.divisor)
