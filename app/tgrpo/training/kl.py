"""The KL penalty: how far each sampled token is from the policy that the run started with."""

import statistics
from array import array
from collections.abc import Sequence

from tgrpo.core.concurrency import together
from tgrpo.core.records import Weights
from tgrpo.models.examples import Batch, Example
from tgrpo.runtime.jobs import Jobs
from tgrpo.training.jobs import REFERENCE, ReferenceRequest


async def with_kl(
    jobs: Jobs, step: int, start: Weights, batches: Sequence[Batch]
) -> tuple[list[Batch], dict[str, float]]:
    """Takes coefficient x (sampler's logprob - the start's) off each token's advantage: the gradient of that KL."""
    coefficient, gaps = jobs.config.optimizer.kl_coefficient, array("d")

    async def penalised(example: Example) -> Example:
        request = ReferenceRequest(weights=start, example=example)
        reference = await jobs.call(REFERENCE, f"step-{step}", request)
        own = [sampled - theirs for sampled, theirs in zip(example.logprobs, reference.values, strict=True)]
        gaps.extend(own)
        return example.model_copy(update={"penalties": array("d", [coefficient * gap for gap in own])})

    async def whole(batch: Batch) -> Batch:
        return batch.model_copy(update={"examples": tuple(await together(map(penalised, batch.examples)))})

    return await together(map(whole, batches)), {"train/kl": statistics.fmean(gaps or [0])}
