"""What an update tells about the health of training."""

import statistics
from collections.abc import Sequence

import numpy

from tgrpo.models.base import StepResult
from tgrpo.models.examples import Batch, Example


def update_metrics(batches: Sequence[Batch], results: Sequence[StepResult]) -> dict[str, float]:
    """Returns the loss, the gradient norm, and how far the trainer's logprobs are from the sampler's."""
    sums = [
        numpy.array([_sums(*pair, batch) for pair in zip(batch.examples, result.logprobs, strict=True)])
        for batch, result in zip(batches, results, strict=True)
    ]
    tokens, _, ratio_sums, highest, clipped, _ = numpy.concatenate(sums).T
    metrics = {
        "train/loss": statistics.fmean(rows[:, -1].sum() for rows in sums),
        "train/logprob_gap": sums[0][:, 1].sum() / sums[0][:, 0].sum(),  # later mini-batches differ by design
        "train/ratio_mean": ratio_sums.sum() / tokens.sum(),
        "train/ratio_max": highest.max(),
    }
    if norms := [result.gradient_norm for result in results if result.gradient_norm is not None]:
        metrics["train/grad_norm"] = statistics.fmean(norms)
    if batches[0].clip:
        metrics["train/clip_fraction"] = clipped.sum() / tokens.sum()
    return {name: float(value) for name, value in metrics.items()}


def _sums(example: Example, logprobs: Sequence[float], batch: Batch) -> tuple[float, ...]:
    """Returns an example's tokens, summed gaps, summed ratios, highest ratio, clipped tokens, and part of the loss.

    The loss is as `Batch` defines it, so that it means the same on every backend.
    """
    trained, advantages = numpy.asarray(logprobs), numpy.asarray(example.advantages)
    gaps = trained - numpy.asarray(example.logprobs)
    ratios, weighted, clipped = numpy.exp(gaps.clip(max=20)), trained, 0
    if clip := batch.clip:
        weighted = numpy.where(advantages > 0, ratios.clip(max=clip.high), ratios.clip(clip.low, clip.dual))
        clipped = ((ratios < clip.low) | (ratios > clip.high)).sum()
    return len(gaps), abs(gaps).sum(), ratios.sum(), ratios.max(), clipped, -advantages @ weighted / batch.divisor
