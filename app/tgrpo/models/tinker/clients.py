"""Sampling and training through Tinker's protocol."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import tinker
from async_lru import alru_cache
from tinker.lib.retry_handler import RetryConfig

from tgrpo.core.records import Completion, Weights
from tgrpo.core.schema import Usage
from tgrpo.core.settings.config import OptimizerSettings, PolicySettings
from tgrpo.models import hosted
from tgrpo.models.base import SampleRequest, StepResult
from tgrpo.models.examples import Batch, Example
from tgrpo.models.tinker.session import Session

T = TypeVar("T")
LossRequest = tuple[list[dict[str, Any]], str, dict[str, float] | None]
"""Each example's loss inputs, the loss's name, and its config."""


class TinkerSampler:
    """Samples through a client for each set of weights."""

    def __init__(self, session: Session, base_model: str) -> None:
        self._session, self._base_model = session, base_model
        self._client = alru_cache(maxsize=12)(self._open_client)
        self._defaults: dict[str, Any] = {}  # for the sampling fields that a request leaves out

    async def context_window(self, weights: Weights) -> int | None:
        return None

    async def _open_client(self, path: str | None) -> Any:
        source = {"model_path": path} if path else {"base_model": self._base_model}
        once = RetryConfig(enable_retry_logic=False)
        return await self._session.call(
            lambda service: service.create_sampling_client(**source, retry_config=once), opening=path
        )

    @asynccontextmanager
    async def _serving(self, weights: Weights) -> AsyncIterator[Any]:
        """Yields a client that samples from these weights."""
        yield await self._client(weights.sampler_path)

    async def _ask(self, weights: Weights, tokens: Sequence[int], fields: dict[str, Any], **options: bool) -> Any:
        prompt, parameters = tinker.ModelInput.from_ints(list(tokens)), tinker.SamplingParams(**fields)
        async with self._serving(weights) as client:
            return await self._session.call(lambda _: client.sample(prompt, 1, parameters, **options))

    async def sample(self, weights: Weights, request: SampleRequest) -> Completion:
        async def attempt() -> Completion:
            reply = await self._ask(weights, request.prompt, self._defaults | hosted.sampling_fields(request))
            return hosted.completion_of(self._session.name, request, reply.sequences)

        return await self._paid(attempt, request.usage(request.max_tokens))

    async def score(self, weights: Weights, example: Example) -> list[float]:
        async def attempt() -> list[float]:
            reply = await self._ask(weights, example.tokens, {"max_tokens": 1}, include_prompt_logprobs=True)
            return hosted.scored(self._session.name, example, reply.prompt_logprobs or [])

        return await self._paid(attempt, Usage(calls=1, input_tokens=len(example.tokens)))

    async def _paid(self, attempt: Callable[[], Awaitable[T]], estimate: Usage) -> T:
        return await hosted.sampler_call(self._session.name, attempt, estimate, self._session.sample_seconds)


class TinkerTrainer:
    """Trains through one training client.

    Nothing here is retried: after an error the caller restores the last saved state and starts the step anew.
    """

    max_tokens: int | None = None

    def __init__(self, session: Session, policy: PolicySettings) -> None:
        self._session, self._policy = session, policy
        self._client: Any = None

    async def restore(self, weights: Weights) -> None:
        policy, path = self._policy, weights.state_path

        def start(service: Any) -> Any:
            if path is None:
                return service.create_lora_training_client(policy.base_model, policy.lora_rank, policy.seed)
            if weights.has_optimizer:
                return service.create_training_client_from_state_with_optimizer(path)
            return service.create_training_client_from_state(path)

        self._client = None
        self._client = await self._session.call(start, opening=path)

    def _request(self, examples: Sequence[Example], batch: Batch) -> LossRequest:
        return [hosted.loss_inputs(example, batch) for example in examples], *hosted.loss_of(batch)

    async def step(self, batch: Batch, optimizer: OptimizerSettings) -> StepResult:
        async def backward(examples: Sequence[Example]) -> Any:
            inputs, *loss = self._request(examples, batch)
            data = [_datum(*pair) for pair in zip(examples, inputs, strict=True)]
            return await self._session.call(lambda _: self._client.forward_backward(data, *loss))

        logprobs = await hosted.accumulate_gradient(self._session.name, batch, backward)
        adam = tinker.AdamParams(**hosted.adam_fields(optimizer))
        stepped = await self._session.call(lambda _: self._client.optim_step(adam))
        return StepResult(logprobs, hosted.gradient_norm(self._session.name, stepped.metrics))

    async def probe(self, example: Example) -> list[float]:
        data = [_datum(example, hosted.loss_inputs(example, Batch(examples=[example], divisor=1)))]
        forward = await self._session.call(lambda _: self._client.forward(data, "cross_entropy"))
        return list(forward.loss_fn_outputs[0]["logprobs"].data)

    async def save(self, name: str) -> Weights:
        state = await self._session.call(lambda _: self._client.save_state(f"{name}-state"))
        sampler = await self._session.call(lambda _: self._client.save_weights_for_sampler(f"{name}-weights"))
        return Weights(state_path=state.path, sampler_path=sampler.path, owner=self._client.model_id)

    async def delete(self, weights: Weights) -> None:
        for path in (weights.state_path, weights.sampler_path):
            await delete_save(self._session, str(path))


async def delete_save(session: Session, path: str) -> None:
    scheme, _, rest = path.partition("://")
    if rest.count("/") == 1:  # SkyRL leaves the kind out of a sampler's path, and the SDK needs it
        path = f"{scheme}://{rest.replace('/', '/sampler_weights/')}"
    await session.call(lambda service: service._rest_client().delete_checkpoint_from_tinker_path(path))


def _datum(example: Example, inputs: dict[str, Any]) -> Any:
    return tinker.Datum(model_input=tinker.ModelInput.from_ints(list(example.inputs)), loss_fn_inputs=inputs)
