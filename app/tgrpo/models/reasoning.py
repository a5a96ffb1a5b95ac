"""Telling what a model says from its reasoning and its end tokens, for the policy and for judges alike."""

import re

_THOUGHTS = {  # how each family of models opens and closes its reasoning
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|channel>": "<channel|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
}
_FINAL_CHANNEL = (
    r"(?:<\|end\|>(?:<\|start\|>assistant)?)?<\|channel\|>\s*+final\b(?:[^<]|<\|constrain\|>){0,80}<\|message\|>"
)
_FAMILIES = (
    *((re.escape(opening), re.escape(closing)) for opening, closing in _THOUGHTS.items()),
    (r"(?:<\|start\|>assistant)?<\|channel\|>", _FINAL_CHANNEL),
    (r"analysis(?=(?s:.*)assistantfinal)", "assistantfinal"),  # channels, decoded without special tokens
)
_CLOSERS = {re.compile(rf"\s*+{opening}"): re.compile(closing) for opening, closing in _FAMILIES}
CLOSER = re.compile("|".join(closing for _, closing in _FAMILIES[:-1]))
_WITHIN_A_SENTENCE = re.compile(r"(?:[^\s.!?。] ++|[`\"'“‘(「])\Z")
_GOES_ON = re.compile(r"[`\"'”’)」.,;]| [a-z]")
_NEW_BLOCK = re.compile(r"\s*+<\w|\n\n")
_END_TOKEN = re.compile(
    r"<\|(?:im_end|endoftext|end_of_text|eot_id|eom_id|return|END_OF_TURN_TOKEN)\|>"
    r"|<｜end▁of▁sentence｜>|<end_of_turn>|<turn\|>|<eos>"
)
_LAST_TOKEN = re.compile(r"(?:</s>|<\|\w+\|>|<pad>)\Z")  # these are end tokens only where nothing follows


def closer_awaited(text: str, start: int = 0) -> re.Pattern[str] | None:
    """Returns what would close the reasoning that a text opens at `start`, or None if it opens none."""
    return next((closer for opener, closer in _CLOSERS.items() if opener.match(text, start)), None)


def without_reasoning(response: str, *, may_lack_think: bool = True) -> str:
    """Returns what a response says to its reader. That is nothing if its reasoning never ended.

    A chat template may have written the opening tag. Where it is known to have written no `<think>`, say so with
    `may_lack_think`. Tags that come after the reasoning are text.
    """
    ended = None
    if not closer_awaited(response) and (ended := unopened_closer(response)) and ended[0] == "</think>":
        ended = ended if may_lack_think else None
    while awaited := closer_awaited(response, start := ended.end() if ended else 0):
        if not (closers := list(awaited.finditer(response, start))):
            return ""
        real = (closer for closer in closers if not (_is_mentioned(closer) and _GOES_ON.match(response, closer.end())))
        ended = next(real, closers[0])
    said = response[start:]
    return (said.partition("<|end|>")[0] if ended and ended[0].endswith("<|message|>") else said).strip()


def unopened_closer(response: str) -> re.Match[str] | None:
    """Returns the tag that ends reasoning which a chat template opened. One that is only spoken of ends nothing."""
    for closer in CLOSER.finditer(response):
        before = response[: closer.start()]
        if any(closing == closer[0] and opening in before for opening, closing in _THOUGHTS.items()):
            return None
        if not _is_mentioned(closer) and before.count("```") % 2 == 0:
            return closer
    return None


def _is_mentioned(tag: re.Match[str]) -> bool:
    text = tag.string
    within = _WITHIN_A_SENTENCE.search(text, max(tag.start() - 20, 0), tag.start())
    return bool(within and not _NEW_BLOCK.match(text, tag.end()))


def before_end_token(text: str) -> tuple[str, bool]:
    """Returns decoded text up to its first end token, and whether it had one. It serves where no tokenizer is known."""
    found = _END_TOKEN.search(text)
    end = len((text[: found.start()] if found else text).rstrip())
    had_one = bool(found)
    while last := _LAST_TOKEN.search(text, max(end - 40, 0), end):
        end, had_one = last.start(), True
    return (text[:end] if had_one else text), had_one
