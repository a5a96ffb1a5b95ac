"""What a reward method declares: what it gathers from the judge, and its terms."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

from tgrpo.core import registry
from tgrpo.core.records import Entry, Evidence, Score
from tgrpo.core.settings.config import RewardSettings

Terms = dict[str, Sequence[float]]
"""Named parts of a reward, each with a value for every answer. "reward" is their total.

An answer whose total is None or NaN is left out.
"""


@dataclass(frozen=True)
class Method:
    """A way to reward a group. The flags say what is gathered into its evidence before `terms` is called."""

    terms: Callable[[RewardSettings, Evidence], Terms]
    plays_matches: bool = False
    grades_answers: bool = False
    checks_citations: bool = False
    # The weight of each term in a group's reward, so that the viewer can show how it adds up.
    weights: Callable[[RewardSettings, Score], Mapping[str, float]] = lambda settings, score: {}

    @property
    def needs_judge(self) -> bool:
        return self.plays_matches or self.grades_answers


def method_named(name: str) -> Method:
    return cast(Method, registry.load("rewards", name))


def format_rewards(entries: Sequence[Entry]) -> list[float]:
    return [float(entry.format == "ok") for entry in entries]


def and_format(term: str) -> Callable[[RewardSettings, Score], Mapping[str, float]]:
    """Returns the weights of a method whose reward is one term, `with_format`."""
    return lambda settings, score: {term: 1, "format": settings.format_weight}


def with_format(settings: RewardSettings, evidence: Evidence, values: Sequence[float]) -> Terms:
    """Returns the total reward: `values` plus the weighted format reward."""
    pairs = zip(values, format_rewards(evidence.entries), strict=True)
    return {"reward": [value + settings.format_weight * formed for value, formed in pairs]}
