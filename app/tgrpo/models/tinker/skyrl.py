"""Where a SkyRL server differs from Tinker: its adapter slots, its loss, its optimizer, and that it may go down."""

import asyncio
import re
import uuid
from collections import Counter
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import numpy

from tgrpo.core.errors import Fault, ServiceError
from tgrpo.core.log import log
from tgrpo.core.records import Weights
from tgrpo.core.settings.config import OptimizerSettings, PolicySettings
from tgrpo.models import hosted
from tgrpo.models.base import StepResult
from tgrpo.models.examples import Batch, Example
from tgrpo.models.tinker.clients import LossRequest, TinkerSampler, TinkerTrainer, delete_save
from tgrpo.models.tinker.session import Session
from tgrpo.runtime.closing import close_at_the_end
from tgrpo.runtime.http import Endpoint, Reply

T = TypeVar("T")
MAX_BETA2 = 0.99  # its JAX backend keeps Adam's betas in bfloat16, where 0.999 is 1 and the weights turn NaN
DOWN = "The training server at TINKER_BASE_URL cannot be reached. Start it again; the run waits for a while."
_CHECK_SECONDS = 3
_TRANSIENT = {  # the advice, by the words of the server's error
    "not loaded|unknown model_id|(model|session|future) not found": (
        "SkyRL has restarted or dropped our adapter, so it is loaded again from the last save."
    ),
    "Maximum number of LoRA adapters": (
        "SkyRL has no free adapter slot. It frees a dead client's after 5 minutes; or raise its max_lora_adapters."
    ),
}
_FATAL = {
    "second LoRA adapter": "SkyRL's fsdp backend holds one adapter, and a run needs two. Use megatron or jax.",
    "LoRA rank .* must be between": "Lower --lora-rank, or raise SkyRL's max_lora_rank.",
}


class SkyRLSession(Session):
    """A session that notices when the server is down, and gives its adapter slots back."""

    name = "SkyRL"
    sample_seconds = None  # it works through one queue, so a sample may wait behind a long update

    def __init__(self, address: str) -> None:
        super().__init__()
        self._api, self.loaded = f"{address.rstrip('/')}/api/v1", set[str]()
        self._endpoint = Endpoint("SkyRL", settings="TINKER_BASE_URL", headers={}, timeout=600)
        self._watched = Endpoint("SkyRL", settings="TINKER_BASE_URL", headers={}, timeout=None)
        self._is_down = False

    async def watch(self, work: Coroutine[Any, Any, T]) -> T:
        """Returns the result of `work`. The SDK would poll a dead server for ever."""
        try:
            if self._is_down:  # the SDK would send each abandoned request once it is back, and so fill its slots
                await self._check_health()
        except BaseException:
            work.close()
            raise
        running = asyncio.create_task(work)
        try:
            while not (await asyncio.wait([running], timeout=_CHECK_SECONDS))[0]:
                await self._check_health()
            return running.result()
        finally:
            running.cancel()

    async def _check_health(self) -> None:
        try:
            self._endpoint.check(await self._endpoint.send(f"{self._api}/healthz"))
        except ServiceError:
            self._is_down = True
            raise ServiceError(Fault.TRANSIENT, DOWN) from None
        self._is_down = False

    def fault(self, error: Exception, opening: str | None) -> ServiceError:
        words = str(error)
        if re.search("session not found", words, re.IGNORECASE):
            self._service = None
        elif opening and re.search("(model|checkpoint) not found", words, re.IGNORECASE):
            return ServiceError(Fault.LOST, f"SkyRL no longer has the save {opening}.")
        for pattern, advice in (_TRANSIENT | _FATAL).items():
            if re.search(pattern, words, re.IGNORECASE):
                return ServiceError(Fault.FATAL if pattern in _FATAL else Fault.TRANSIENT, advice)
        return super().fault(error, opening)

    async def release(self, model: str) -> None:
        """Frees an adapter's slot. Its saves stay. If this fails, the server frees it when the session ends."""
        self.loaded.discard(model)
        with suppress(ServiceError):
            await self._endpoint.send(f"{self._api}/unload_model", body={"model_id": model})

    async def open_adapter(self, policy: PolicySettings, weights: Weights) -> Any:
        """Returns a training client whose adapter holds these weights.

        The SDK asks a server to make an adapter and load a save in one request, which SkyRL refuses. So we make two.
        """
        client = await self.call(
            lambda service: service.create_lora_training_client(policy.base_model, policy.lora_rank, policy.seed)
        )
        if not self.loaded:  # what this process loads is released at the end
            close_at_the_end(lambda: asyncio.gather(*map(self.release, list(self.loaded))))
        self.loaded.add(client.model_id)
        try:
            if path := weights.state_path:
                asked = {"model_id": client.model_id, "path": path, "optimizer": weights.has_optimizer}
                started = await self._post("load_weights", asked, path)
                while (await self._post("retrieve_future", started.json, path)).status == 408:
                    pass  # the server holds each poll open for a while
        except ServiceError:
            await self.release(client.model_id)
            raise
        return client

    async def _post(self, route: str, body: object, opening: str) -> Reply:
        reply = await self.watch(self._watched.send(f"{self._api}/{route}", body=body))
        if reply.status not in (200, 408):
            raise self.fault(ValueError(f"status {reply.status}: {reply.complaint}"), opening)
        return reply


class SkyRLSampler(TinkerSampler):
    """Samples from adapters of its own, each loaded from a saved state.

    SkyRL samples a save only while the adapter that made it is loaded, and does so by overwriting that adapter's
    weights. Sampling an older save directly would therefore set the trainer back without a word.
    """

    _session: SkyRLSession

    def __init__(self, session: SkyRLSession, policy: PolicySettings, end_tokens: frozenset[int]) -> None:
        super().__init__(session, policy.base_model)
        self._policy = policy
        self._defaults = {"stop": sorted(end_tokens)}  # unless told, it writes on past the end token
        self._copies: dict[str, Weights] = {}  # by the state that they were loaded from, the least recently used first
        self._users, self._loading = Counter[str](), asyncio.Lock()

    @asynccontextmanager
    async def _serving(self, weights: Weights) -> AsyncIterator[Any]:
        state, copy = weights.state_path or "", weights
        self._users[state] += 1
        try:
            if state:
                async with self._loading:
                    copy = self._copies.pop(state) if state in self._copies else await self._load(state)
                    self._copies[state] = copy
            yield await self._client(copy.sampler_path)
        except ServiceError as error:
            if error.fault not in (Fault.FATAL, Fault.REJECTED):
                self._client.cache_invalidate(copy.sampler_path)
                if self._copies.get(state) is copy:
                    await self._drop(state)
            raise
        finally:
            self._users[state] -= 1

    async def _load(self, state: str) -> Weights:
        for idle in [other for other in self._copies if not self._users[other]][:-1]:  # the latest may be wanted again
            await self._drop(idle)
        client = await self._session.open_adapter(self._policy, Weights(state_path=state, has_optimizer=False))
        saved = await self._session.call(
            lambda _: client.save_weights_for_sampler(f"tgrpo-copy-{uuid.uuid4().hex[:8]}")
        )
        close_at_the_end(lambda: self._drop(state))
        return Weights(sampler_path=saved.path, owner=client.model_id)

    async def _drop(self, state: str) -> None:
        if copy := self._copies.pop(state, None):
            await self._session.release(copy.owner)
            with suppress(ServiceError):
                await delete_save(self._session, str(copy.sampler_path))


class SkyRLTrainer(TinkerTrainer):
    """Trains in one adapter slot at a time."""

    _session: SkyRLSession
    _has_warned = False

    async def restore(self, weights: Weights) -> None:
        # The adapter that made the save is this run's own, and may have been left behind by a killed process.
        for model in {*self._session.loaded, weights.owner} - {""}:
            await self._session.release(model)
        self._client = await self._session.open_adapter(self._policy, weights)

    def _request(self, examples: Sequence[Example], batch: Batch) -> LossRequest:
        if not batch.examples[0].logprobs:  # a warm start
            return super()._request(examples, batch)
        loss, config = hosted.loss_of(batch) if batch.clip else ("importance_sampling", None)
        return [loss_inputs(example, batch) for example in examples], loss, config

    async def step(self, batch: Batch, optimizer: OptimizerSettings) -> StepResult:
        if optimizer.beta2 > MAX_BETA2 and not self._has_warned:
            log.warning(f"SkyRL may keep Adam's betas in bfloat16, so optimizer.beta2 is lowered to {MAX_BETA2}.")
            self._has_warned = True
        return await super().step(batch, optimizer.model_copy(update={"beta2": min(optimizer.beta2, MAX_BETA2)}))


def loss_inputs(example: Example, batch: Batch) -> dict[str, Any]:
    """Returns one example's arrays, such that all of SkyRL's backends compute the batch's loss.

    Its JAX backend divides a sequence's loss by the sum of its weights, and the total by the number of sequences. So
    each sequence's weights add up to 1 / that number, and its advantages make up for them.
    """
    inputs = hosted.loss_inputs(example, batch, with_logprobs=True)
    weight = 1 / (len(batch.examples) * len(example.positions))
    weights = numpy.zeros(len(example.targets), dtype=numpy.float32)
    weights[example.positions] = weight
    return inputs | {"weights": weights, "advantages": inputs["advantages"] / numpy.float32(weight)}
