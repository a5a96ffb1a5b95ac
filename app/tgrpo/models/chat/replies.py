"""The replies of OpenAI-compatible servers: their text, their bill, and whether they are whole."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tgrpo.core.schema import Usage
from tgrpo.core.text import word_count
from tgrpo.core.values import count_at, dig, list_at, text_at

Ending = Literal["whole", "cut", "failed", "refused"]
_ENDINGS: dict[Ending, str] = {
    "cut": "length|max_(output_)?tokens|context_window",
    "refused": "filter|sensitive|safety|refusal|recitation|prohibited|blocklist|guardrail",
    "failed": "error|abort|cancel|fail|insufficient|incomplete|in_progress|queued|timeout",
}
_CACHE_HITS = (
    ("usage", "prompt_tokens_details", "cached_tokens"),  # OpenAI and most others
    ("usage", "input_tokens_details", "cached_tokens"),  # the Responses API
    ("usage", "prompt_cache_hit_tokens"),  # DeepSeek
    ("usage", "cache_read_input_tokens"),  # Anthropic's models, through a gateway
    ("timings", "cache_n"),  # llama.cpp
)
_NO_LETTERS, _REPEATS = re.compile(r"[\W_]+"), re.compile(r"(.{1,4}?)\1{3,}")
_MOST_LETTERS_A_TOKEN = 16
_SMALLEST_WINDOW = 500  # a lower count of prompt tokens is a server's placeholder, and says nothing


@dataclass(frozen=True)
class ChatReply:
    """What a chat model answered."""

    text: str
    logprobs: list[Any]
    usage: Usage
    reasoning: str = ""  # where the server keeps it apart
    ending: Ending = "whole"
    cached_tokens: int = 0  # of the prompt; some servers leave these out of its count
    tool_calls: Sequence[Any] = ()

    def rests_on_less_than(self, prompt: str) -> bool:
        """Returns whether the server counted too few tokens to have read all of the prompt.

        Every tokenizer spends a token or more on a word. A count that stands at a usual window size needs less proof.
        Punctuation, spaces and repeated letters prove nothing, since one token can hold a long run of them.
        """
        counted, read = self.usage.input_tokens, self.usage.input_tokens + self.cached_tokens
        if counted < _SMALLEST_WINDOW or len(prompt.encode()) <= 5 * read:
            return False
        words = [word for spaced in prompt.split() if (word := _REPEATS.sub(r"\1", _NO_LETTERS.sub("", spaced)))]
        with_unspaced = word_count(" ".join(words))
        if any(abs(counted - 2**power) <= 4 for power in range(9, 19)):
            return read < max(len(words), 0.4 * with_unspaced, sum(map(len, words)) / _MOST_LETTERS_A_TOKEN)
        return read < max(0.8 * len(words), 0.3 * with_unspaced)


def _ending(*reasons: object) -> Ending:
    for reason in map(str, filter(None, reasons)):
        for ending, words in _ENDINGS.items():
            if re.search(words, reason, re.IGNORECASE):
                return ending
    return "whole"


def _usage(body: dict[str, Any], read: str, written: str) -> Usage:
    counted, hits, cached = count_at(body, "usage", read), _cache_hits(body), _cached_tokens(body)
    apart = cached if cached > counted else 0  # then the count cannot hold them
    output = count_at(body, "usage", written)
    # Most vendors count thinking as output. Gemini and xAI bill it as that, but count it only in the total.
    beyond = count_at(body, "usage", "total_tokens") - counted - output if counted else 0
    from_anthropic = any(count_at(body, "usage", f"cache_{use}_input_tokens") for use in ("read", "creation"))
    if beyond >= apart > 0 or (from_anthropic and beyond == cached):  # only the total holds the cached tokens
        beyond -= cached
    thinking = max(count_at(body, "usage", *at, "reasoning_tokens") for at in ([f"{written}_details"], []))
    output += beyond if beyond > 0 else thinking if thinking > output else 0
    return Usage(calls=1, input_tokens=counted + apart, output_tokens=output, cached_tokens=hits)


def _cache_hits(body: dict[str, Any]) -> int:
    return max(count_at(body, *path) for path in _CACHE_HITS)


def _cached_tokens(body: dict[str, Any]) -> int:
    """Returns the tokens that were read from the server's cache, or written to it."""
    return _cache_hits(body) + count_at(body, "usage", "cache_creation_input_tokens")


def _is_thought(part: object) -> bool:
    return bool(dig(part, "thought")) or bool(re.search("think|reason", text_at(part, "type")))


def _joined(parts: list[Any]) -> str:
    return "".join(part if isinstance(part, str) else text_at(part, "text") for part in parts if not _is_thought(part))


def read_completion(body: dict[str, Any]) -> ChatReply:
    """Reads a reply of /chat/completions, whose content is a text or a list of parts."""
    choice = dig(body, "choices", 0)
    message = dig(choice, "message")
    return ChatReply(
        text=text_at(message, "content") or _joined(list_at(message, "content")),
        logprobs=list_at(choice, "logprobs", "content"),
        usage=_usage(body, "prompt_tokens", "completion_tokens"),
        reasoning=text_at(message, "reasoning_content") or text_at(message, "reasoning"),
        ending=_ending(
            dig(message, "refusal") and "refusal",
            dig(choice, "finish_reason") if message else "failed",
            dig(choice, "native_finish_reason"),
        ),
        cached_tokens=_cached_tokens(body),
        tool_calls=list_at(message, "tool_calls"),
    )


def read_response(body: dict[str, Any]) -> ChatReply:
    """Reads a reply of /responses."""
    messages = [item for item in list_at(body, "output") if dig(item, "type") == "message"]
    parts = [part for message in messages for part in list_at(message, "content")]
    status = body.get("status") or "failed"
    return ChatReply(
        text=_joined(parts),
        logprobs=[],
        usage=_usage(body, "input_tokens", "output_tokens"),
        ending=_ending(
            any(dig(part, "type") == "refusal" for part in parts) and "refusal",
            dig(body, "incomplete_details", "reason"),
            "length" if status == "incomplete" else status,
        ),
        cached_tokens=_cached_tokens(body),
    )
