"""Telling what a model says from its reasoning and its end tokens, for the policy and for judges alike."""

import re

_THOUGHTS = (  # how each family of models opens and closes its reasoning
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("<seed:think>", "</seed:think>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|channel>", "<channel|>"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
)
_CHANNEL = re.compile(r"<\|channel\|>\s*+(\w++)(?:[^<]|<\|constrain\|>){0,80}<\|message\|>")
_END_TOKEN = re.compile(
    r"<\|(?:im_end|endoftext|end_of_text|eot_id|eom_id|return|END_OF_TURN_TOKEN)\|>"
    r"|<｜end▁of▁sentence｜>|<end_of_turn>|<turn\|>|<eos>"
)
_LAST_TOKEN = re.compile(r"(?:</s>|<\|\w+\|>|<pad>)\Z")  # these are end tokens only where nothing follows


def without_reasoning(response: str) -> str:
    """Returns what a response says to its reader. That is nothing if its reasoning never ended."""
    if channels := list(_CHANNEL.finditer(response)):
        final = [channel for channel in channels if channel[1] == "final"]
        return response[final[-1].end() :].partition("<|end|>")[0].strip() if final else ""
    if response.startswith("analysis") and "assistantfinal" in response:  # channels, decoded without special tokens
        return response.rpartition("assistantfinal")[2].strip()
    for _, closing in _THOUGHTS:
        if closing in response:
            response = response.rpartition(closing)[2]
            break
    response = response.strip()
    return "" if response.startswith(("<|channel|>", *(opening for opening, _ in _THOUGHTS))) else response


def before_end_token(text: str) -> tuple[str, bool]:
    """Returns decoded text up to its first end token, and whether it had one. It serves where no tokenizer is known."""
    found = _END_TOKEN.search(text)
    end = len((text[: found.start()] if found else text).rstrip())
    had_one = bool(found)
    while last := _LAST_TOKEN.search(text, max(end - 40, 0), end):
        end, had_one = last.start(), True
    return (text[:end] if had_one else text), had_one
