"""What a setting affects. Job keys, the checks on continuing a run and the docs' table all come from this."""

from dataclasses import dataclass
from typing import Literal

Work = Literal[
    "rollouts", "transcripts", "served", "searches", "pages", "logprobs", "updates", "warm start",
    "verdicts", "support", "evaluator", "rubrics", "teacher",
]  # fmt: skip
"""A family of jobs whose results depend on the same settings."""


@dataclass(frozen=True)
class Effect:
    """Each section of the config has one, and a setting that differs from its section has its own."""

    keys: tuple[Work, ...] = ()  # a stored result of these jobs is not used once the setting changes
    may_change: bool = False  # when a run is continued
    names_a_file: bool = False  # its content counts and its path does not, so it may move


FIXED, OPERATIONAL = Effect(), Effect(may_change=True)
