"""Tinker, or a server that speaks its protocol, through the tinker SDK."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import tinker
from async_lru import alru_cache
from tinker.lib.internal_client_holder import InternalClientHolder
from tinker.lib.retry_handler import RetryConfig

from tgrpo.errors import Fault, ServiceError
from tgrpo.policy import hosted
from tgrpo.policy.base import PolicyBackend
from tgrpo.policy.examples import Batch, Example
from tgrpo.records import Completion, Weights
from tgrpo.scrubbing import scrub
from tgrpo.services.calls import paid_call
from tgrpo.services.faults import error_for
from tgrpo.services.threads import in_thread
from tgrpo.settings.config import OptimizerSettings, PolicySettings
from tgrpo.tasks.agent import SampleRequest
from tgrpo.text import excerpt


def connect() -> Any:
    os.environ["TINKER_TELEMETRY"] = "0"
    logging.getLogger("tinker").setLevel(logging.CRITICAL)  # errors are raised as well, and reported without keys
    InternalClientHolder._should_pause_on_billing = lambda *_: False  # it would wait out a 402 for an hour, silently
    with _faults():
        return tinker.ServiceClient()


@contextmanager
def _faults(opening: str | None = None) -> Iterator[None]:
    try:
        yield
    except (tinker.TinkerError, ValueError) as error:
        # The SDK reports some HTTP errors as a ValueError that quotes the status.
        quoted = re.search(r"(?:status|Error code:)\D{0,16}(\d{3})", str(error))
        status = getattr(error, "status_code", None) or (int(quoted[1]) if quoted else None)
        message = scrub(f"Tinker: {excerpt(str(error))}")
        if opening and status in (404, 410):
            raise ServiceError(Fault.LOST, f"The save {opening} is gone. {message}") from None
        if status in (401, 402, 403):
            raise error_for(status, "", message, "TINKER_API_KEY") from None
        ours = status is None and not isinstance(error, tinker.APIConnectionError | tinker.RequestFailedError)
        if ours or status in (400, 413, 422) or "user" in str(getattr(error, "category", "")).lower():
            raise ServiceError(Fault.FATAL, message) from None
        raise ServiceError(Fault.THROTTLED if status == 429 else Fault.PASSING, message) from None


class TinkerSampler:
    """Samples through a client for each set of weights."""

    def __init__(self, base_model: str) -> None:
        self._service, self._base_model = connect(), base_model
        self._client = alru_cache(maxsize=12)(self._open_client)

    async def context_window(self, weights: Weights) -> int | None:
        return None

    def _open(self, path: str | None) -> Any:
        source = {"model_path": path} if path else {"base_model": self._base_model}
        with _faults(opening=path):
            return self._service.create_sampling_client(
                **source, retry_config=RetryConfig(enable_retry_logic=False)
            ).result()

    async def _open_client(self, path: str | None) -> Any:
        return await in_thread(lambda: self._open(path))

    async def sample(self, weights: Weights, request: SampleRequest) -> Completion:
        parameters = tinker.SamplingParams(**hosted.sampling_fields(request))

        async def attempt() -> Completion:
            client = await self._client(weights.sampler_path)
            with _faults():
                reply = await client.sample(tinker.ModelInput.from_ints(list(request.prompt)), 1, parameters)
            return hosted.completion_of("Tinker", request, reply.sequences)

        return await paid_call("sampler", attempt)

    async def score(self, weights: Weights, example: Example) -> list[float]:
        async def attempt() -> list[float]:
            client, tokens = await self._client(weights.sampler_path), tinker.ModelInput.from_ints(list(example.tokens))
            with _faults():
                reply = await client.sample(
                    tokens, 1, tinker.SamplingParams(max_tokens=1), include_prompt_logprobs=True
                )
            return hosted.scored("Tinker", example, reply.prompt_logprobs or [])

        return await paid_call("sampler", attempt)


class TinkerTrainer:
    """Trains through one training client.

    Nothing here is retried: after an error the caller restores the last saved state and starts the step anew.
    """

    max_tokens: int | None = None

    def __init__(self, policy: PolicySettings) -> None:
        self._service, self._policy = connect(), policy
        self._client: Any = None
        with _faults():
            self._rest = tinker.RestClient()

    def _open(self, weights: Weights) -> Any:
        service, policy, path = self._service, self._policy, weights.state_path
        with _faults(opening=path):
            if path is None:
                return service.create_lora_training_client(policy.base_model, policy.lora_rank, policy.seed).result()
            if weights.has_optimizer:
                return service.create_training_client_from_state_with_optimizer(path).result()
            return service.create_training_client_from_state(path).result()

    async def restore(self, weights: Weights) -> None:
        self._client = None
        self._client = await in_thread(lambda: self._open(weights))

    async def step(self, batch: Batch, optimizer: OptimizerSettings) -> list[list[float]]:
        data = [
            tinker.Datum(
                model_input=tinker.ModelInput.from_ints(list(example.inputs)),
                loss_fn_inputs=hosted.loss_inputs(example, batch),
            )
            for example in batch.examples
        ]
        with _faults():
            backward = await self._client.forward_backward(data, *hosted.loss_of(batch))
            logprobs = hosted.trained_logprobs("Tinker", batch, backward.loss_fn_outputs)
            await self._client.optim_step(tinker.AdamParams(**hosted.adam_fields(optimizer)))
        return logprobs

    async def save(self, name: str) -> Weights:
        with _faults():
            state = self._client.save_state(f"{name}-state")
            sampler = self._client.save_weights_for_sampler(f"{name}-weights")
            return Weights(state_path=(await state).path, sampler_path=(await sampler).path)

    async def delete(self, weights: Weights) -> None:
        with _faults():
            for path in (weights.state_path, weights.sampler_path):
                await self._rest.delete_checkpoint_from_tinker_path(path)


BACKEND = PolicyBackend(
    sampler=lambda config, *_: TinkerSampler(config.policy.base_model),
    trainer=lambda config, *_: TinkerTrainer(config.policy),
)
