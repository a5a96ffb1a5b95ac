"""Signs of collapse and of reward hacking in a run's metrics, each with the groups that show it."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tgrpo.training.studied import ABSOLUTE_REWARDS
from tgrpo.training.validations import WIN_RATE, Validations, describe

MIN_STEPS = 4
SUPPORTED = "support/supported_claims"
_LENGTH, _CALLS = "rollout/answer_chars", "rollout/tool_calls"
_SEARCHES, _PAGES = "rollout/search_calls", "rollout/browse_calls"
_MASTERED, _COMMON = 0.9, 0.25


@dataclass(frozen=True)
class Finding:
    title: str
    detail: str
    examples: dict[str, str] = field(default_factory=dict)  # filters for the list of groups
    is_warning: bool = True  # or else only worth knowing


class _Trends:
    """Compares a run's first quarter with its last."""

    def __init__(self, steps: Sequence[Mapping[str, float]], validations: Validations) -> None:
        self.steps, self.window = steps, max(len(steps) // 4, min(2, len(steps)))
        self.validated = validations.steps[max(validations.steps)] if validations.steps else {}
        self.has_gained = self.validated.get(f"{WIN_RATE}_low", 0) > 0.5

    def ends(self, name: str, *, where_known: bool = False) -> tuple[float, float]:
        steps = [step for step in self.steps if name in step or not where_known] or [{}]
        parts = (steps[: self.window], steps[-self.window :])
        early, late = (statistics.fmean(step.get(name, 0) for step in part) for part in parts)
        return (early if len(steps) >= MIN_STEPS else late), late

    def late(self, name: str) -> float:
        return self.ends(name)[1]


def _for_trends(step: Mapping[str, float]) -> dict[str, float]:
    """A step of blank answers says nothing of their length. Only a user's agent comes with a count of all its calls."""
    extra = sum(count for name, count in step.items() if name.startswith("tools/") and name.endswith("_calls"))
    calls = step.get(_SEARCHES, 0) + step.get(_PAGES, 0) + extra
    return {_CALLS: calls} | {name: value for name, value in step.items() if value or name != _LENGTH}


def findings(steps: Mapping[int, Mapping[str, float]], validations: Validations, groups_a_step: int) -> list[Finding]:
    """Returns what a run deserves to be told, warnings first."""
    if not steps:
        return []
    trends = _Trends(list(map(_for_trends, steps.values())), validations)
    recent = {"from": str(list(steps)[-trends.window])}
    found = [*_of_answers(trends, recent), *_of_tools(trends, recent), *_of_judging(trends, recent, groups_a_step)]
    found += _of_signal(trends, recent, groups_a_step)
    return sorted(found, key=lambda finding: not finding.is_warning)


def _of_answers(trends: _Trends, recent: dict[str, str]) -> Iterator[Finding]:
    early, late = trends.ends(_LENGTH, where_known=True)
    change = f"From {early:,.0f} to {late:,.0f} characters."
    if late > 1.5 * early > 0:  # validation is no comfort here, since it has the same judge
        advice = "Check that the judge is not simply rewarding length."
        yield Finding("Answers are growing", f"{change} {advice}", recent | {"sort": "longest"})
    elif late < 0.5 * early and late:
        change += " They win on held-out questions." if trends.has_gained else " Check that they still say enough."
        yield Finding("Answers are getting shorter", change, recent | {"sort": "shortest"}, is_warning=False)
    early, late = trends.ends("format/ok")
    if late < early - 0.2:
        detail = f"Valid in {early:.0%} of early rollouts and {late:.0%} of recent ones."
        yield Finding("The format is collapsing", detail, recent | {"failure": "any"})
    early, late = trends.ends("reward/has_answer")
    if late > early + 0.2:
        detail = f"From {early:.0%} to {late:.0%}. That alone raises rewards and scores, even if no answer is better."
        yield Finding("The policy answers more often", detail, {"failure": "blank_answer"}, is_warning=False)
    if trends.validated.get(f"{WIN_RATE}_high", 1) < 0.5:
        detail = f"Its win rate on held-out questions is {describe(trends.validated)}."
        yield Finding("The policy is worse than at the start", detail, recent)


def _of_tools(trends: _Trends, recent: dict[str, str]) -> Iterator[Finding]:
    early, late = trends.ends(SUPPORTED, where_known=True)
    rewards = map(trends.ends, ("reward/mean", *ABSOLUTE_REWARDS))
    if late < early - 0.1 and (
        any(before < after for before, after in rewards) or trends.validated.get(WIN_RATE, 0) > 0.5
    ):
        yield Finding(
            "Claims are losing their support",
            f"The share that tool results support fell from {early:.0%} to {late:.0%} while the reward rose. "
            "The policy may be learning to invent: raise reward.support_weight.",
            recent | {"unsupported": "1"},
        )
    searches, calls = trends.ends(_SEARCHES), trends.ends(_CALLS)
    moved = max((calls[1] - searches[1]) - (calls[0] - searches[0]), 0)  # to other tools, which give evidence too
    for title, (early, late), elsewhere in (("Searches", searches, moved), ("Tool calls", calls, 0)):
        if late + elsewhere < min(0.5 * early, 0.9):  # one call where there were three may just be skill
            detail = f"From {early:.1f} to {late:.1f} a rollout. The policy may be learning to answer without evidence."
            yield Finding(f"{title} are vanishing", detail, recent)
            break
    if (late := trends.late("tools/error_rate")) >= 0.3:
        detail = f"{late:.0%} of recent calls led to a dead page or were malformed."
        yield Finding("Many tool calls fail", detail, recent | {"failure": "failed_call"})
    for ending, title in (("agent_error", "The agent raises errors"), ("timeout", "The agent runs out of time")):
        if (late := trends.late(f"rollout/finish_{ending}")) >= 0.05:
            yield Finding(
                title, f"In {late:.0%} of recent rollouts, which score as blanks.", recent | {"failure": ending}
            )


def _of_judging(trends: _Trends, recent: dict[str, str], groups: int) -> Iterator[Finding]:
    if skipped := sum(step.get("reward/skipped_groups", 0) for step in trends.steps):
        detail = f"{skipped:.0f} of them could not be judged, and gave no training data."
        yield Finding("Groups were skipped", detail, {"failure": "skipped"})
    if (share := trends.late("reward/one_position_groups") / groups) >= _COMMON:
        detail = f"In {share:.0%} of recent groups it did so whatever stood there, so its verdicts were not counted."
        yield Finding("The judge picks one position", detail, recent | {"failure": "position_bias"})


def _of_signal(trends: _Trends, recent: dict[str, str], groups: int) -> Iterator[Finding]:
    """Equal rewards are also what a mastered task looks like, so they alone are no failure."""
    early, late = trends.ends("reward/degenerate_group_rate")
    if late < 0.5 or trends.late("reward/one_position_groups") / groups > late / 2:
        return
    detail, examples = f"In {late:.0%} of recent groups every rollout got the same reward", recent | {"signal": "no"}
    is_blank = trends.late("reward/blank_groups") / groups > late / 2
    scores = [trends.late(name) for name in ABSOLUTE_REWARDS if name in trends.steps[-1]]
    if not is_blank and (trends.has_gained or max(scores, default=0) >= _MASTERED):
        detail += ", and the answers have become good. To learn more, it needs harder questions."
        yield Finding("There is little left to learn", detail, examples, is_warning=False)
    elif is_blank or scores or trends.validated or early >= late:
        cause = ", mostly for blank answers" * is_blank
        yield Finding("Groups are without signal", f"{detail}{cause}, so they taught nothing.", examples)
    else:
        doubt = "The task may be mastered, or the policy stuck on one answer. The examples, or validation, will tell."
        yield Finding("A group's answers have become alike", f"{detail}. {doubt}", examples, is_warning=False)
