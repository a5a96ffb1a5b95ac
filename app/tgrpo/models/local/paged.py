"""Sampling with transformers' continuous batching, which has a paged cache, flash attention and CUDA graphs.

We turn its loop ourselves, a step at a time, so that it shares the model thread with the trainer and the judge.
"""

import logging
import math
import uuid
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
import transformers

from tgrpo.core.log import log
from tgrpo.core.text import excerpt, seed_from
from tgrpo.models.local.architectures import layer_types, longest_sequence, rope_switch
from tgrpo.models.local.attention import ATTENTION
from tgrpo.models.local.decoders import agrees_with_a_forward_pass
from tgrpo.models.local.drawing import Extend
from tgrpo.models.local.streams import PREFILL_CHUNK, Generation

_PAGE, _MOST_IDLE_STEPS = 256, 100


class PagedBatching:
    """Its scheduler admits what the cache holds. It draws from one stream of random numbers, seeded by a request."""

    def __init__(self, model: Any, cache_tokens: int, rows: int, *, with_flash: bool) -> None:
        self._model, self._capacity, self._rows, self._with_flash = model, cache_tokens, rows, with_flash
        self._manager: Any = None
        self._idle_steps = 0
        self._shape: tuple[float, float] | None = None  # the temperature and top_p that it was started with
        self._running: dict[str, tuple[Generation, int]] = {}  # by id, each with how many tokens it had on joining

    def advance(self, waiting: Sequence[Generation], extend: Extend) -> None:
        """Takes one step for the generations that are sampled as the running ones are."""
        for name, (generation, _) in list(self._running.items()):
            if generation not in waiting:  # at a stop string, or cancelled
                self._manager.cancel_request(name)
                del self._running[name]
                # After an overflow it admits nobody until a request ends, and it does not count these.
                self._manager.batch_processor.scheduler.block_new_requests = False
        lead = next((generation for generation, _ in self._running.values()), waiting[0]).request
        batch = [
            each for each in waiting if (each.request.temperature, each.request.top_p) == (lead.temperature, lead.top_p)
        ]
        longest = max(len(each.stream.tokens) for each in batch) + 2
        if self._shape != (lead.temperature, lead.top_p) or longest > self._capacity:
            self._capacity = self._capacity if longest <= self._capacity else longest + 4 * _PAGE
            # A sequence that goes on after a release must not meet the random numbers that it has used.
            progress = [(each.request.seed, len(each.stream.tokens)) for each in batch]
            self._start(lead.temperature, lead.top_p, seed_from(*progress))
        known = {generation for generation, _ in self._running.values()}
        for generation in (each for each in batch if each not in known):
            self._running[name := uuid.uuid4().hex] = generation, len(generation.logprobs)
            self._manager.add_request(generation.stream.tokens, name, generation.room, streaming=True)
        for output in self._step():
            if output.request_id in self._running:
                generation, before = self._running[output.request_id]
                for index in range(len(generation.logprobs) - before, len(output.logprobs)):
                    extend(generation, output.generated_tokens[index], output.logprobs[index])

    def _start(self, temperature: float, top_p: float, seed: int) -> None:
        self._manager, self._running, self._shape = None, {}, (temperature, top_p)
        if self._model.config._attn_implementation == ATTENTION:
            self._model.set_attn_implementation("sdpa")
        drawn = (
            {"do_sample": True, "temperature": float(temperature), "top_p": top_p, "top_k": 0} if temperature else {}
        )
        batching = transformers.ContinuousBatchingConfig(
            page_size=_PAGE,
            # Sliding and full layers each get this many blocks, which together hold so many tokens of all layers.
            num_blocks=math.ceil(self._capacity / _PAGE) + 1,
            max_blocks_per_request=math.ceil(min(longest_sequence(self._model) or 2**15, self._capacity) / _PAGE),
            max_batch_tokens=PREFILL_CHUNK,
            max_requests_per_batch=self._rows,
            return_logprobs=True,
            use_async_batching=False,
            seed=seed,
            auto_switch_to_flash=self._with_flash,
        )
        generation = transformers.GenerationConfig(eos_token_id=-1, **drawn)  # we end a sequence ourselves
        logging.getLogger("ContinuousBatchingLogger").setLevel(logging.ERROR)  # it has a handler of its own
        with self._on_its_card():
            self._manager = self._model.init_continuous_batching(generation, batching)
            self._manager.warmup()

    def _on_its_card(self) -> AbstractContextManager[None]:
        return torch.cuda.device(self._model.device) if self._model.device.type == "cuda" else nullcontext()

    def _step(self) -> list[Any]:
        processor, outputs = self._manager.batch_processor, self._manager.output_router.output_queue
        with self._on_its_card():
            if has_work := processor.prepare_next_batch():
                processor._generation_step(self._model)
                processor.update_batch()
        self._idle_steps = 0 if has_work else self._idle_steps + 1
        if self._idle_steps > _MOST_IDLE_STEPS:
            raise RuntimeError("Continuous batching takes none of the waiting sequences. Set local.decoder=own.")
        results = [outputs.get() for _ in range(outputs.qsize())]
        if failure := next((result.error for result in results if result.error), None):
            raise RuntimeError(failure)
        return results


def paging_for(load: Callable[[], Any]) -> Callable[[Any, int, int], PagedBatching] | None:
    """Returns how to batch the model that `load` gives copies of, if a trial agrees with a plain forward pass."""
    plain = load()
    if not set(layer_types(plain)) <= {"full_attention", "sliding_attention"} or rope_switch(plain):
        return None
    for with_flash in (True, False) if plain.device.type == "cuda" else (False,):  # its kernel may be out of reach
        paging = partial(PagedBatching, with_flash=with_flash)
        if not (problem := _trial(paging(load(), 4 * _PAGE, 2), plain)):
            return paging
        log.info(f"Continuous batching{' with flash attention' * with_flash} is not used for this model: {problem}")
    return None


def _trial(batching: PagedBatching, plain: Any) -> str:
    prompts = [list(range(5, 45)), [9, 8, 7]]
    try:
        batching._start(0, 1, 0)
        for prompt in prompts:
            batching._manager.add_request(prompt, max_new_tokens=3)
        results = [result for _ in range(4) for result in batching._step()]
    except Exception as error:  # it refuses a model in many ways
        return excerpt(str(error)) or type(error).__name__
    is_exact = len(results) == len(prompts) and all(
        agrees_with_a_forward_pass(plain, each.prompt_ids, each.generated_tokens, torch.tensor(each.logprobs))
        for each in results
    )
    return "" if is_exact else "its logprobs differ from a plain forward pass's."
