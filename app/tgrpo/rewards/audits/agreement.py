"""How well a judge, under each schedule, agrees with a user's labels, and which schedule is worth its price."""

import math
import random
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tgrpo.core.intervals import Interval, mean_interval, never_certain, ratio_interval
from tgrpo.core.records import Listing
from tgrpo.core.schema import Record, Usage
from tgrpo.core.settings.config import PriceSettings, RewardSettings
from tgrpo.rewards.audits.replay import Known, correlation, replay, sparse_sizes
from tgrpo.rewards.listwise import listed_strengths
from tgrpo.rewards.ratings import has_probabilities
from tgrpo.rewards.schedules import most_calls
from tgrpo.rewards.tournament import rewards_from_strengths
from tgrpo.runtime.spend import cost_of

FEWEST_GROUPS = 20
MARGIN = 0.05  # of correlation, that a cheaper schedule may lose
_REPLAYS, _MOST_SEATINGS = 1600, 20  # many groups need fewer seatings each


@dataclass(frozen=True)
class JudgedGroup:
    """Labelled answers, with the judge's verdicts on them."""

    answers: Sequence[str]
    labels: Sequence[float | None]  # higher is better; None for an answer without a label
    matches: Known
    lists: Mapping[int, Sequence[Listing]] = field(default_factory=dict)  # by the number of repeats

    def agreement_of(self, rewards: Sequence[float]) -> float:
        pairs = [(label, reward) for label, reward in zip(self.labels, rewards, strict=True) if label is not None]
        return correlation([label for label, _ in pairs], [reward for _, reward in pairs])


class ScheduleResult(Record):
    """One schedule's agreement with the labels. Calls, tokens and cost are means for a group."""

    settings: str  # as --set takes them, with spaces between
    calls: float
    tokens: float
    cost: float | None
    agreement: Interval  # the mean correlation between a group's rewards and its labels
    against_best: Interval  # the paired difference


class Agreement(Record):
    """What a user's labels say of a judge."""

    groups: int
    pairs_agreed: Interval | None  # of the verdicts with a winner, on pairs that the labels put in an order
    schedules: list[ScheduleResult]
    recommendation: str


@dataclass(frozen=True)
class Trial:
    """One schedule on one group."""

    agreement: float
    calls: float
    usage: Sequence[Usage]  # of calls like its own


def options_for(size: int) -> list[RewardSettings]:
    """Returns the schedules to try. They stand in the same order for every size."""
    schedules: list[Mapping[str, object]] = [
        {"schedule": "round_robin"},
        {"schedule": "round_robin", "both_orders": True},
        *({"schedule": "knockout", "repeats": repeats} for repeats in (2, 4)),
        {"schedule": "elo"},
        *({"schedule": "sparse", "matches": matches} for matches in sparse_sizes(size)),
    ]
    return [
        RewardSettings.model_validate({**each, "verdicts": kind}) for each in schedules for kind in ("hard", "soft")
    ]


def _is_worth_trying(option: RewardSettings, size: int) -> bool:
    pairs = math.comb(size, 2)
    return option.schedule == "round_robin" or (size > 3 and (option.matches or most_calls(option, size) - 1) < pairs)


def _written(option: RewardSettings) -> str:
    given = {"schedule": option.schedule} | option.model_dump(exclude_unset=True)  # the schedule comes first
    return " ".join(f"reward.{key}={str(value).lower()}" for key, value in given.items())


def _reseated(group: JudgedGroup, seed: int) -> JudgedGroup:
    """Who is shown first depends on the order of the answers, which must not favour any schedule."""
    order = random.Random(seed).sample(range(len(group.answers)), len(group.answers))
    matches = {
        (order.index(a), order.index(b)): match.model_copy(update={"first": order.index(a), "second": order.index(b)})
        for (a, b), match in group.matches.items()
    }
    return JudgedGroup([group.answers[slot] for slot in order], [group.labels[slot] for slot in order], matches)


async def _trial(option: RewardSettings, seatings: Mapping[int, JudgedGroup]) -> Trial:
    agreements, calls = [], []
    for seed, seated in seatings.items():
        rewards, asked = await replay(option, seated.answers, seated.matches, seed)
        agreements.append(seated.agreement_of(rewards))
        calls.append(asked)
    usage = [match.verdict.usage for match in seated.matches.values()]
    return Trial(statistics.fmean(agreements), statistics.fmean(calls), usage)


def listwise_trial(group: JudgedGroup, lists: Sequence[Listing]) -> Trial:
    rewards = rewards_from_strengths(group.answers, listed_strengths(group.answers, lists))
    return Trial(group.agreement_of(rewards), len(lists), [each.verdict.usage for each in lists])


async def trials_of(groups: Sequence[JudgedGroup]) -> dict[str, list[Trial]]:
    """Returns each schedule's trial on every group. Schedules are named for the commonest size of group."""
    size = statistics.mode(len(group.answers) for group in groups)
    is_soft = all(has_probabilities(list(group.matches.values())) for group in groups)
    chosen = {
        _written(option): index
        for index, option in enumerate(options_for(size))
        if _is_worth_trying(option, size) and (is_soft or option.verdicts == "hard")
    }
    trials: dict[str, list[Trial]] = {name: [] for name in chosen}
    count = min(math.ceil(_REPLAYS / len(groups)), _MOST_SEATINGS)
    for number, group in enumerate(groups):
        seatings = {seed: _reseated(group, seed) for seed in range(number * count, (number + 1) * count)}
        options = options_for(len(group.answers))
        for name, index in chosen.items():
            trials[name].append(await _trial(options[index], seatings))
    for repeats in (each for each in groups[0].lists if each <= size and all(each in group.lists for group in groups)):
        name = f"reward.schedule=listwise reward.repeats={repeats}"
        trials[name] = [listwise_trial(group, group.lists[repeats]) for group in groups]
    return trials


def _result(name: str, trials: Sequence[Trial], best: Sequence[Trial], prices: PriceSettings) -> ScheduleResult:
    shares = [(trial.calls / len(trial.usage), sum(trial.usage, Usage())) for trial in trials if trial.usage]
    costs = [share * cost for share, usage in shares if usage.calls and (cost := cost_of("judge", usage, prices))]
    return ScheduleResult(
        settings=name,
        calls=statistics.fmean(trial.calls for trial in trials),
        tokens=sum(share * (usage.input_tokens + usage.output_tokens) for share, usage in shares) / len(trials),
        cost=sum(costs) / len(trials) if costs else None,
        agreement=mean_interval([trial.agreement for trial in trials]),
        against_best=mean_interval([own.agreement - top.agreement for own, top in zip(trials, best, strict=True)]),
    )


def _agreed(group: JudgedGroup) -> Iterator[bool]:
    for (a, b), match in group.matches.items():
        one, two = group.labels[a], group.labels[b]
        if one is not None and two is not None and one != two and match.winner is not None:
            yield (match.winner == a) == (one > two)


def _recommendation(groups: int, schedules: Sequence[ScheduleResult]) -> str:
    if groups < FEWEST_GROUPS:
        return (
            f"There are too few labels for a recommendation: it needs {FEWEST_GROUPS} groups, and these are {groups}."
        )
    best = max(schedules, key=lambda each: each.agreement.mean)
    if best.agreement.low <= 0:
        return "No schedule is shown to agree with these labels better than chance. Try another judge, or more labels."
    chosen = next(each for each in schedules if each.against_best.low > -MARGIN)
    flags = " ".join(f"--set {setting}" for setting in chosen.settings.split())
    why = "It agrees best, and no cheaper schedule is" if chosen is best else "It is the cheapest schedule that is"
    return f"Use {flags}. {why} shown to be within {MARGIN} of the best."


def agreement_from(
    groups: Sequence[JudgedGroup], trials: Mapping[str, Sequence[Trial]], prices: PriceSettings
) -> Agreement:
    """Intervals are 95% bootstraps over groups. Schedules come cheapest first."""
    best = max(trials.values(), key=lambda each: sum(trial.agreement for trial in each))
    schedules = [_result(name, each, best, prices) for name, each in trials.items()]
    schedules.sort(key=lambda each: (each.cost or each.tokens or each.calls, -each.agreement.mean))
    agreed = [outcomes for group in groups if (outcomes := list(_agreed(group)))]
    share = ratio_interval(list(map(sum, agreed)), list(map(len, agreed))) if agreed else None
    return Agreement(
        groups=len(groups),
        pairs_agreed=share and never_certain(share, len(agreed)),
        schedules=schedules,
        recommendation=_recommendation(len(groups), schedules),
    )
