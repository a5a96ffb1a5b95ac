"""Trio, through the pytrio SDK."""

import os
import re
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import pytrio
from async_lru import alru_cache
from pytrio.errors.base import PyTrioError
from pytrio.types import TensorData

from tgrpo.core.errors import Fault, ServiceError
from tgrpo.core.records import Completion, Weights
from tgrpo.core.schema import Usage
from tgrpo.core.scrubbing import scrub
from tgrpo.core.settings.config import Config, OptimizerSettings, PolicySettings
from tgrpo.core.text import excerpt
from tgrpo.core.threads import in_thread
from tgrpo.models import hosted
from tgrpo.models.base import HostedSave, PolicyBackend, SampleRequest, StepResult
from tgrpo.models.examples import Batch, Example
from tgrpo.models.model_thread import on_model_thread
from tgrpo.models.tokenizer import Tokenizer
from tgrpo.runtime.calls import caller, timed_out
from tgrpo.runtime.closing import close_at_the_end
from tgrpo.runtime.faults import EMPTY_BALANCE, error_for

_OPENING_SECONDS = 120  # for a session
_FATAL_CODES = re.compile(
    r"billing_insufficient_balance|unauthorized|forbidden|api_key_|model_not_found|sdk\.compat|configuration"
)


class Connection:
    """A service session, opened again if Trio ends it."""

    def __init__(self, concurrency: int) -> None:
        self._concurrency, self._session = concurrency, alru_cache(maxsize=1)(self._open_session)

    async def _open_session(self) -> Any:
        # The SDK's settings are global, and copied when a client is made, so clients are made on one thread.
        service = await on_model_thread(lambda: connect(self._concurrency))
        close_at_the_end(lambda: in_thread(service._runtime.shutdown))  # otherwise it lasts until the process ends
        return service

    @asynccontextmanager
    async def service(self, opening: str | None = None) -> AsyncIterator[Any]:
        seconds = caller.get().timing.timeout(_OPENING_SECONDS)
        with anyio.move_on_after(seconds) as waiting:
            service = await self._session()
        if waiting.cancelled_caught:
            raise timed_out("Trio", seconds)
        try:
            with _faults(opening):
                yield service
        except ServiceError as error:
            if "session" in str(error):
                self._session.cache_invalidate()
            raise


def connect(concurrency: int) -> Any:
    """Blocks on the network."""
    pytrio.configure_observability(enabled=False)
    pytrio.configure(
        # The SDK reads these two once in a process, so a Python program could not mend a wrong key.
        api_key=os.getenv("PYTRIO_API_KEY") or None,
        base_url=os.getenv("PYTRIO_BASE_URL") or None,
        log_level="CRITICAL",  # errors are raised as well, and reported without keys
        sampling_request_max_in_flight=concurrency,
        sampling_request_queue_capacity=max(64, concurrency),
        # The SDK would retry for 15 minutes, out of sight of the run's patience and its shared rate limits.
        # Training events keep a short window, because only the SDK can resend one under the same id.
        sampling_retry_timeout_seconds=0,
        control_retry_timeout_seconds=5,
        training_retry_timeout_seconds=30,
        actor_capacity_wait_timeout_seconds=0,  # it would wait for an hour without a word
    )
    from pytrio.config.config import configuration  # configure() has no argument for this

    configuration.actor_http_max_connections = concurrency + 16
    with _faults():
        return pytrio.ServiceClient()


@contextmanager
def _faults(opening: str | None = None) -> Iterator[None]:
    """Sorts the SDK's errors by code and status: its own `retryable` is wrong in both directions."""
    try:
        yield
    except PyTrioError as error:
        status, code = error.status_code, error.code
        message = scrub(f"Trio: {excerpt(error.message)} ({code}{f', HTTP {status}' if status else ''}).")
        if code == "billing_insufficient_balance" or status == 402:
            raise ServiceError(Fault.FATAL, f"{message} {EMPTY_BALANCE}") from None
        if code == "actor_capacity_exceeded":
            waiting = "Trio has no free capacity, so the run waits for some, for up to pipeline.patience_seconds"
            raise ServiceError(Fault.TRANSIENT, f"{waiting} ({code}).") from None
        if status in (401, 403) or (code.startswith("auth") and not error.retryable):
            raise ServiceError(Fault.FATAL, f"{message} Check PYTRIO_API_KEY, or run `trio login`.") from None
        missing = status in (404, 410) or re.search("not_found|expired", code)
        if opening and missing and not re.search("model_not_found|session|actor_|api_key", code):
            raise ServiceError(Fault.LOST, f"The save {opening} is gone. {message}") from None
        if (status in (400, 413, 422) and not _FATAL_CODES.match(code)) or code.startswith("validation"):
            raise error_for(status or 400, f"{code} {error.message}", message, "--base-model") from None
        if _FATAL_CODES.match(code):
            raise ServiceError(Fault.FATAL, message) from None
        raise ServiceError(Fault.THROTTLED if status == 429 else Fault.TRANSIENT, message) from None


class TrioSampler:
    """Samples through a client for each set of weights."""

    def __init__(self, base_model: str, concurrency: int) -> None:
        self._connection, self._base_model = Connection(concurrency), base_model
        self._client = alru_cache(maxsize=12)(self._open_client)

    async def _open_client(self, path: str | None) -> Any:
        async with self._connection.service(opening=path) as service:
            return await service.create_sampling_client_async(self._base_model, path)

    async def context_window(self, weights: Weights) -> int | None:
        window: int | None = (await self._client(weights.sampler_path))._limits.max_seq_len  # not public anywhere else
        return window

    async def sample(self, weights: Weights, request: SampleRequest) -> Completion:
        parameters = pytrio.SamplingParams(**hosted.sampling_fields(request))
        prompt = pytrio.ModelInput.from_ints(list(request.prompt))

        async def attempt() -> Completion:
            client = await self._client(weights.sampler_path)
            try:
                with _faults():
                    reply = await client.sample_async(prompt, 1, parameters, return_text=False)
            except ServiceError as error:
                if re.search("HTTP 40[49]|HTTP 410", str(error)):  # the sampling run has ended: open another
                    self._client.cache_invalidate(weights.sampler_path)
                raise
            return hosted.completion_of("Trio", request, reply.sequences)

        return await hosted.sampler_call("Trio", attempt, request.usage(request.max_tokens))

    async def score(self, weights: Weights, example: Example) -> list[float]:
        async def attempt() -> list[float]:
            client = await self._client(weights.sampler_path)
            with _faults():
                logprobs = await client.compute_logprobs_async(pytrio.ModelInput.from_ints(list(example.tokens)))
            return hosted.scored("Trio", example, logprobs)

        return await hosted.sampler_call("Trio", attempt, Usage(calls=1, input_tokens=len(example.tokens)))


class TrioTrainer:
    """Trains through one training client.

    Nothing here is retried: after an error the caller restores the last saved state and starts the step anew.
    """

    def __init__(self, policy: PolicySettings, tokenizer: Tokenizer) -> None:
        # A connection of its own, so that a large batch never holds up sampling in the SDK's event loop.
        self._connection, self._policy, self._tokenizer = Connection(1), policy, tokenizer
        self.max_tokens: int | None = None
        self._client: Any = None

    async def restore(self, weights: Weights) -> None:
        self._client, policy = None, self._policy
        async with self._connection.service(opening=weights.state_path) as service:
            if weights.state_path is None:
                opened = service.create_lora_training_client_async(policy.base_model, policy.lora_rank, policy.seed)
            elif weights.has_optimizer:
                opened = service.create_training_client_from_state_with_optimizer_async(weights.state_path)
            else:
                opened = service.create_training_client_from_state_async(weights.state_path)
            self._client = await opened
        # The SDK asks a tokenizer for its length. Loading its own would download a copy and block its event loop.
        self._client.get_tokenizer = lambda: self._tokenizer
        limits = self._client._limits
        self.max_tokens = min(filter(None, (limits.max_seq_len, limits.max_tokens_per_request)), default=None)

    async def step(self, batch: Batch, optimizer: OptimizerSettings) -> StepResult:
        async def backward(examples: Sequence[Example]) -> Any:
            data = await in_thread(lambda: [_datum(example, batch) for example in examples])
            return await (await self._client.forward_backward_async(data, *hosted.loss_of(batch)))

        with _faults():
            logprobs = await hosted.accumulate_gradient("Trio", batch, backward)
            stepped = await (await self._client.optim_step_async(pytrio.AdamParams(**hosted.adam_fields(optimizer))))
        return StepResult(logprobs, hosted.gradient_norm("Trio", stepped.metrics))

    async def probe(self, example: Example) -> list[float]:
        with _faults():
            data = [_datum(example, Batch(examples=[example], divisor=1))]
            forward = await (await self._client.forward_async(data, "cross_entropy"))
        return list(forward.loss_fn_outputs[0]["logprobs"].data)

    async def save(self, name: str) -> Weights:
        with _faults():
            state = await self._client.save_state_async(f"{name}-state")
            sampler = await self._client.save_weights_for_sampler_async(f"{name}-weights")
            paths = (await state).path, (await sampler).path
        return Weights(state_path=paths[0], sampler_path=paths[1], owner=self._client.training_run_cuid)

    async def delete(self, weights: Weights) -> None:
        async with self._connection.service() as service:
            rest = service.create_rest_client()
            for checkpoint in (await rest.list_checkpoints_async(weights.owner)).checkpoints:
                if checkpoint.path in (weights.state_path, weights.sampler_path):
                    await rest.delete_checkpoint_async(weights.owner, checkpoint.checkpoint_id)


def _datum(example: Example, batch: Batch) -> Any:
    """Returns an example in the SDK's form, skipping a slow validation that the SDK repeats when it sends a batch."""
    inputs = {
        name: TensorData.model_construct(data=values.tolist(), dtype=values.dtype.name, shape=[len(values)])
        for name, values in hosted.loss_inputs(example, batch).items()
    }
    return pytrio.Datum.model_construct(
        model_input=pytrio.ModelInput.from_ints(list(example.inputs)), loss_fn_inputs=inputs
    )


async def _checkpoints(service: Any) -> list[Any]:
    rest, found = service.create_rest_client(), list[Any]()
    while page := (await rest.list_user_checkpoints_async(limit=100, offset=len(found))).checkpoints:
        found += page
    return found


async def _download(config: Config, weights: Weights, folder: Path) -> None:
    async with Connection(1).service() as service:
        for checkpoint in await _checkpoints(service):
            if checkpoint.path == weights.sampler_path:
                await service.create_rest_client().download_checkpoint_async(
                    checkpoint.checkpoint_id, folder / "archive"
                )
                return
    raise ServiceError(Fault.LOST, f"Trio does not list the save {weights.sampler_path}.")


async def _list_saves() -> list[HostedSave]:
    connection = Connection(1)

    async def delete(checkpoint: Any) -> None:
        owner = checkpoint.path.partition("://")[2].partition("/")[0]  # the SDK asks for it, and goes by the id alone
        async with connection.service() as service:
            await service.create_rest_client().delete_checkpoint_async(owner, checkpoint.checkpoint_id)

    async with connection.service() as service:
        return [HostedSave(each.path, each.size_bytes, partial(delete, each)) for each in await _checkpoints(service)]


BACKEND = PolicyBackend(
    download=_download,
    list_saves=_list_saves,
    how_to_download="find {path} with the pytrio REST client's list_user_checkpoints, and call its download_checkpoint",
    sampler=lambda config, _, concurrency: TrioSampler(config.policy.base_model, concurrency),
    trainer=lambda config, tokenizer, _: TrioTrainer(config.policy, tokenizer),
)
