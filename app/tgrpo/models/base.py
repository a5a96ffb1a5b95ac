"""What a policy backend provides."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from tgrpo.core import registry
from tgrpo.core.records import Completion, Weights
from tgrpo.core.schema import Record, Usage
from tgrpo.core.settings.config import Config, OptimizerSettings
from tgrpo.models.examples import Batch, Example
from tgrpo.models.tokenizer import Tokenizer


@dataclass(frozen=True)
class SampleRequest:
    """What a sampler is asked for one turn."""

    prompt: tuple[int, ...]
    max_tokens: int
    seed: int
    temperature: float = 1.0
    top_p: float = 1.0
    stop: tuple[str, ...] = ()

    def usage(self, written: int) -> Usage:
        """Returns what the turn costs if it has so many tokens."""
        return Usage(calls=1, input_tokens=len(self.prompt), output_tokens=written)


class Sampler(Protocol):
    """Samples from any saved weights."""

    async def context_window(self, weights: Weights) -> int | None:
        """Returns the longest sequence that the model takes, if the backend knows."""

    async def sample(self, weights: Weights, request: SampleRequest) -> Completion: ...

    async def score(self, weights: Weights, example: Example) -> list[float]:
        """Returns the logprobs of the example's trained tokens."""


@dataclass(frozen=True)
class StepResult:
    """What one optimizer step saw, before it changed the weights."""

    logprobs: Sequence[Sequence[float]]  # of each example, at its trained positions
    gradient_norm: float | None = None  # before clipping, if the backend says


class Trainer(Protocol):
    """Holds one state at a time. After any error, nothing may be assumed of it until `restore`."""

    max_tokens: int | None
    """The longest example that it takes, once restored."""

    async def restore(self, weights: Weights) -> None: ...

    async def step(self, batch: Batch, optimizer: OptimizerSettings) -> StepResult:
        """Takes one optimizer step."""

    async def probe(self, example: Example) -> list[float]:
        """Returns an example's logprobs under the weights as they are now, without training on it."""

    async def save(self, name: str) -> Weights:
        """Saves weights and optimizer state under a name that has never been used."""

    async def delete(self, weights: Weights) -> None: ...


class Outlook(Record):
    """What training on this machine will be like, known before a weight is read."""

    notes: tuple[str, ...] = ()  # for the log
    problem: str = ""  # why it cannot go well, with the setting to change


@dataclass(frozen=True)
class HostedSave:
    """A state, or weights for sampling, that a service keeps."""

    path: str
    size: int | None  # in bytes, if the service says
    delete: Callable[[], Awaitable[None]]


@dataclass(frozen=True)
class PolicyBackend:
    """How a backend builds its sampler and its trainer. Both are built on the model thread."""

    sampler: Callable[[Config, Tokenizer, int], Sampler]  # the number is how many rollouts may run at once
    trainer: Callable[[Config, Tokenizer, Path], Trainer]  # the path is the run's folder
    # A hosted backend fetches a save into an empty folder, as an adapter's files or as one archive of them.
    download: Callable[[Config, Weights, Path], Awaitable[None]] | None = None
    how_to_download: str = ""  # by hand; {path} stands for the save
    outlook: Callable[[Config], Outlook] = lambda config: Outlook()
    list_saves: Callable[[], Awaitable[list[HostedSave]]] | None = None  # all of the account's


def outlook_of(config: Config) -> Outlook:
    backend: PolicyBackend = registry.load("policies", config.policy.backend)
    return backend.outlook(config)
