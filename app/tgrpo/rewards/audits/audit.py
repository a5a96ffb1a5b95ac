"""Is the judge any good, and would fewer matches do? All from verdicts that are already paid for."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

from tgrpo.core.intervals import Interval, ratio_interval
from tgrpo.core.records import Entry, Match
from tgrpo.core.schema import Record
from tgrpo.core.settings.config import RewardSettings
from tgrpo.rewards.audits.replay import correlation, replay, sparse_sizes
from tgrpo.rewards.ratings import has_probabilities
from tgrpo.rewards.schedules import most_calls
from tgrpo.rewards.signal import decisive, judged
from tgrpo.rewards.tournament import tournament_rewards

MIN_GROUPS = 8
GOOD_ENOUGH = 0.9
_LEVEL = 0.99  # several things are tested at once, and a false alarm sends a user hunting


@dataclass(frozen=True)
class Tournament:
    """A group's answers and its stored matches."""

    answers: Sequence[str]  # as entrants, so that equal answers on different evidence differ
    matches: Sequence[Match]
    rematch: Match | None = None
    entries: Sequence[Entry] = ()


class Alternative(Record):
    """A cheaper schedule, replayed on stored verdicts."""

    label: str
    calls: int
    agreement: float  # the mean correlation of its rewards with those that the run used


class Audit(Record):
    """What a run's stored verdicts say of its judge."""

    groups: int
    verdicts: int
    first_wins: Interval | None
    longer_wins: Interval | None
    cycles: Interval | None  # among triples whose three matches were all decided
    alternatives: list[Alternative]
    findings: list[str]
    recommendation: str


def share(outcomes_by_group: Sequence[Sequence[bool]]) -> Interval | None:
    """Returns the share of true outcomes. Matches of one group share answers, so whole groups are resampled."""
    groups = [outcomes for outcomes in outcomes_by_group if outcomes]
    return ratio_interval(list(map(sum, groups)), list(map(len, groups)), _LEVEL) if groups else None


def _decided(tournament: Tournament) -> list[Match]:
    """Returns the matches with a winner, each ordered pair of texts once, since copies share one verdict."""
    answers = tournament.answers
    return list({(answers[m.first], answers[m.second]): m for m in decisive(tournament.matches)}.values())


def _longer_won(tournament: Tournament) -> Iterator[bool]:
    for match in _decided(tournament):
        first, second = (
            len(tournament.entries[slot].answer if tournament.entries else tournament.answers[slot])
            for slot in (match.first, match.second)
        )
        if first != second:
            yield (match.winner == match.first) == (first > second)


def _is_cycle(tournament: Tournament) -> Iterator[bool]:
    winners = {frozenset((match.first, match.second)): match.winner for match in _decided(tournament)}
    for triple in combinations(range(len(tournament.answers)), 3):
        won = [winners.get(frozenset(pair)) for pair in combinations(triple, 2)]
        if None not in won:
            yield len(set(won)) == 3


def _cheaper(size: int, calls: int, *, soft: bool) -> dict[str, RewardSettings]:
    options = {
        f"knockout, reward.repeats = {repeats}": RewardSettings(schedule="knockout", repeats=repeats)
        for repeats in (1, 2, 3)
    } | {"elo": RewardSettings(schedule="elo")}
    for matches in sparse_sizes(size):
        label = f"sparse, reward.matches = {matches}" + ", reward.verdicts = soft" * soft
        options[label] = RewardSettings(schedule="sparse", matches=matches, verdicts="soft" if soft else "hard")
    return {label: option for label, option in options.items() if most_calls(option, size) < calls}


async def _agreement(tournament: Tournament, used: Sequence[float], option: RewardSettings, seed: int) -> float:
    known = {(match.first, match.second): match for match in tournament.matches}
    return correlation(used, (await replay(option, tournament.answers, known, seed))[0])


async def alternatives_to(settings: RewardSettings, tournaments: Sequence[Tournament]) -> list[Alternative]:
    """Replays cheaper schedules on the verdicts of a round robin, which holds every match that they could ask for."""
    rewards = ((t, tournament_rewards(settings, t.answers, t.matches, t.rematch)) for t in tournaments)
    usable = [(tournament, used) for tournament, used in rewards if len(set(used)) > 1]
    if settings.schedule != "round_robin" or not usable:
        return []
    size, soft = len(usable[0][1]), all(has_probabilities(judged(t.matches)) for t in tournaments)
    alternatives = []
    for label, option in _cheaper(size, most_calls(settings, size), soft=soft).items():
        agreement = statistics.fmean([await _agreement(*pair, option, seed) for seed, pair in enumerate(usable)])
        alternatives.append(Alternative(label=label, calls=most_calls(option, size), agreement=agreement))
    return sorted(alternatives, key=lambda alternative: (alternative.calls, -alternative.agreement))


def percent(interval: Interval | None) -> str:
    return f"{interval.mean:.0%} ({interval.low:.0%} to {interval.high:.0%})" if interval else "unknown"


def _findings(first: Interval | None, longer: Interval | None, cycles: Interval | None, schedule: str) -> Iterator[str]:
    if first and first.excludes(0.5) and schedule == "listwise":
        yield (
            f"Position bias: of two answers in a list, the earlier wins {percent(first)}. "
            "With an even reward.repeats, each order is also shown in reverse, which cancels it."
        )
    elif first and first.excludes(0.5):
        yield (
            f"Position bias: the answer shown first wins {percent(first)} of matches. Balanced orders blunt this, and "
            "reward.verdicts = soft or reward.both_orders removes it."
        )
    if longer and longer.excludes(0.5):
        yield (
            f"Length bias: the longer answer wins {percent(longer)} of matches. Length may go with quality; "
            "`tgrpo audit --length-bias` tells the two apart."
        )
    if cycles and cycles.low > 0.15:
        yield f"Inconsistency: {percent(cycles)} of triples form a cycle. Coin flips would give 25%."


def _recommendation(settings: RewardSettings, alternatives: Sequence[Alternative]) -> str:
    if settings.schedule != "round_robin":
        return "Cheaper schedules can be replayed only on a round robin's verdicts."
    if enough := next((option for option in alternatives if option.agreement >= GOOD_ENOUGH), None):
        return (
            f"{enough.calls} calls a group would do: reward.schedule = {enough.label} agrees at {enough.agreement:.2f}."
        )
    return f"Keep the round robin: no cheaper schedule agrees with it at {GOOD_ENOUGH} or more."


async def audit(settings: RewardSettings, tournaments: Sequence[Tournament]) -> Audit:
    tournaments = [tournament for tournament in tournaments if judged(tournament.matches)]
    first = share([[match.winner == match.first for match in _decided(t)] for t in tournaments])
    longer, cycles = (share([list(outcomes(t)) for t in tournaments]) for outcomes in (_longer_won, _is_cycle))
    cycles = None if settings.schedule == "listwise" else cycles  # scores cannot form one
    alternatives, enough = await alternatives_to(settings, tournaments), len(tournaments) >= MIN_GROUPS
    too_few = f"Conclusions need {MIN_GROUPS} groups with judged matches, and this run has {len(tournaments)}."
    return Audit(
        groups=len(tournaments),
        verdicts=sum(len(judged(tournament.matches)) for tournament in tournaments),
        first_wins=first,
        longer_wins=longer,
        cycles=cycles,
        alternatives=alternatives,
        findings=list(_findings(first, longer, cycles, settings.schedule)) if enough else [],
        recommendation=_recommendation(settings, alternatives) if enough else too_few,
    )


def audit_rows(result: Audit) -> list[tuple[str, str]]:
    return [
        ("First shown wins (fair: 50%)", percent(result.first_wins)),
        ("Longer answer wins", percent(result.longer_wins)),
        ("Triples in a cycle (coin flips: 25%)", percent(result.cycles)),
    ]
