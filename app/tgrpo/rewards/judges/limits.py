"""The user's limit on what a hosted judge reads in one call. Without one, only the judge's own window counts."""

import re

from tgrpo.core.errors import Fault, TooLong
from tgrpo.core.settings.config import JudgeSettings
from tgrpo.core.text import UNSPACED

FRAME_TOKENS = 300  # for the instructions, and the marks around each text
_USUAL_BYTES_A_TOKEN = 4
_TOKEN = re.compile(rf"[a-zA-Z]{{1,8}}|\d{{1,3}}|[{UNSPACED}]|[^\W\d{UNSPACED}]{{1,3}}|[^\w\s]{{1,2}}")


def likely_tokens(text: str) -> int:
    """Estimates a text's tokens. Digits, symbols and other scripts take more of them than English does."""
    return max(len(text.encode()) // _USUAL_BYTES_A_TOKEN, len(_TOKEN.findall(text)))


def check_limit(settings: JudgeSettings, *texts: str) -> None:
    """Raises if one call that reads these texts would pass `judge.max_input_tokens`."""
    limit = settings.max_input_tokens
    if limit and (tokens := FRAME_TOKENS + sum(map(likely_tokens, texts))) > limit:
        raise TooLong(
            Fault.REJECTED,
            f"The call would take about {tokens:,} tokens, and judge.max_input_tokens is {limit:,}. "
            "To send it, add --set judge.max_input_tokens=none.",
        )
