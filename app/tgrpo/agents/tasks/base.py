"""What a task declares: its prompt, its tools, and how a response is read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from operator import attrgetter
from typing import TYPE_CHECKING

from tgrpo.core import registry
from tgrpo.core.log import log
from tgrpo.core.records import Entry, Message, Question
from tgrpo.core.settings.config import Config, PolicySettings
from tgrpo.models.renderer import TagRenderer
from tgrpo.models.tags import THINKING_SWITCHES, as_sampled, call_in
from tgrpo.models.tokenizer import Tokenizer, load_tokenizer

if TYPE_CHECKING:
    from tgrpo.models.native.renderer import NativeRenderer

Reading = Callable[[Sequence[Message], str, Sequence[str]], Entry]
"""From a response's messages, any tag that the chat template left open, and the tools on offer, to its entry."""


@dataclass(frozen=True)
class Task:
    """What the policy is asked to do."""

    system_prompt: str
    reading: Reading
    tools: tuple[str, ...] = ()
    stop: str | None = None  # the text at which a turn ends, so that a tool can run
    conversation: Callable[[Question], Sequence[Message]] = attrgetter("conversation")
    label: Callable[[str, Sequence[Message]], str] = lambda result, earlier: result  # a tool result, before it is shown

    thinks: bool = False  # whether its format asks for reasoning, so that a template's switch for it is turned on
    cites: bool = False  # whether answers cite search hits, which must then never run into each other

    def renderer(self, tokenizer: Tokenizer) -> TagRenderer:
        return TagRenderer(tokenizer, self.stop, reads_calls=bool(self.tools))

    def read(self, response: Sequence[Message], opening: str = "") -> Entry:
        """Returns a response's answer, its count of tool calls, and the first format rule that it broke."""
        answered = (call_in(turn.content) for turn, after in pairwise(response) if after.role == "tool")
        calls = sum(bool(call and call.tool and call.argument) for call in answered) if self.tools else 0
        return self.reading(response, opening, self.tools).model_copy(update={"calls": calls})

    def read_transcript(self, transcript: str, *, thinks: bool = True) -> Entry:
        """Reads a response that was sampled elsewhere as it would have been read here."""
        return self.read(*as_sampled(transcript, thinks=thinks))


def cut_off(entry: Entry) -> Entry:
    """Returns the entry of a reply that a limit ended. However it reads so far, it is not well formed."""
    return entry.model_copy(update={"format": "cut_off"}) if entry.format == "ok" else entry


def task_for(config: Config) -> Task:
    """Returns the run's task, with the run's further tools on offer."""
    task: Task = registry.load("tasks", config.task.kind)
    return replace(task, tools=config.tool_names)


def thinking_is_on(config: Config) -> bool:
    """Returns False if the user has turned the chat template's thinking off."""
    return all(config.policy.template_options.get(switch) is not False for switch in THINKING_SWITCHES)


def tokenizer_for(config: Config, hub: str) -> Tokenizer:
    """Returns a run's tokenizer, with its template's options."""
    return load_tokenizer(config.tokenizer, hub).with_options(
        config.policy.template_options, thinks=task_for(config).thinks
    )


@lru_cache(maxsize=4)
def _native_renderer(policy: PolicySettings, hub: str) -> "NativeRenderer":
    from tgrpo.models.native.renderer import NativeRenderer  # its parser takes most of a second to import

    name = policy.tokenizer or policy.base_model
    return NativeRenderer(load_tokenizer(name, hub).with_options(policy.template_options, thinks=False), name)


def native_renderer_for(config: Config, hub: str) -> "NativeRenderer":
    """Returns the renderer for a model's own tool calls. It raises if one that it writes cannot be read back."""
    return _native_renderer(config.policy, hub)


def check_tool_calls(config: Config, hub: str) -> None:
    """Raises if the model's tool calls could not be read, and logs it if they are not its own."""
    if native_renderer_for(config, hub).added_template:
        log.info(
            f"The chat template of {config.tokenizer} ignores tools, so it gets them in the Hermes form. "
            "An export carries that template."
        )
