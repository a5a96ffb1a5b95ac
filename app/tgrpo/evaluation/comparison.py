"""Whether one evaluation beats another on the same questions, and why."""

import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tgrpo.core.errors import InputError
from tgrpo.core.intervals import Interval, mean_interval
from tgrpo.core.records import Question, ToolUse
from tgrpo.core.schema import Record
from tgrpo.evaluation.base import is_on_the_floor

_FEWEST_DIFFERING = 6  # with fewer, even a clean sweep comes up by chance more than once in twenty
BY_RULE = ("exact_match", "f1", "path_accuracy", "rouge_l", "bleu", "format")  # no judge has a part in these


@dataclass(frozen=True)
class Outcome:
    """One question's row in an evaluation."""

    question: Question  # its query is empty if the file has only ids
    status: str = "scored"
    scores: Mapping[str, float] = field(default_factory=dict)  # with the headline first; none if it failed
    answer: str | None = None  # None if the file does not hold it
    judge: str = ""  # as it is shown
    judging: Mapping[str, object] = field(default_factory=dict)  # all that the files say of how it was judged
    evidence: Sequence[ToolUse] | None = None  # None if the file does not say which tools were used


Pair = tuple[Outcome, Outcome]


class Difference(Record):
    """One metric of A and B. `answered_more_often` and `answered_better` add up to `gain`."""

    a: float
    b: float
    gain: Interval
    answered_more_often: Interval  # from questions that only one of the two answered
    answered_better: Interval  # from questions that both answered
    differing: int = 0  # questions on which the two scores differ


class HeadToHead(Record):
    """B's share of the matches against A, each question in both orders."""

    win_rate: Interval
    win_rate_both_answered: float | None
    questions: int
    failed: int
    judge: str


class Comparison(Record):
    """Two evaluations of the same questions."""

    tasks: int
    left_out: int  # scored on one side only
    both_answered: int
    blank: tuple[int, int]
    judges: tuple[str, ...]
    differences: dict[str, Difference]
    not_compared: tuple[str, ...] = ()  # the judged metrics, if the judges differ
    head_to_head: HeadToHead | None = None


def paired(a: Sequence[Outcome], b: Sequence[Outcome]) -> tuple[list[Pair], int]:
    """Returns the rows that are about one question, and the number of questions on either side.

    Ids are often row numbers, so questions are told by their text wherever both sides have it.
    """
    by_text = all(outcome.question.query for outcome in (*a, *b))

    def keyed(side: Sequence[Outcome]) -> dict[tuple[str, int], Outcome]:
        seen, rows = Counter[str](), {}
        for outcome in side:
            name = " ".join(outcome.question.query.split()) if by_text else outcome.question.id
            seen[name] += 1
            rows[name, seen[name]] = outcome
        return rows

    first, second = keyed(a), keyed(b)
    pairs = [(first[key], second[key]) for key in first.keys() & second.keys()]
    return sorted(pairs, key=lambda pair: pair[0].question.id), len(first | second)


def _difference(pairs: Sequence[Pair], name: str) -> Difference:
    gains = [(two.scores[name] - one.scores[name], one.status == two.status == "scored") for one, two in pairs]
    return Difference(
        a=statistics.fmean(one.scores[name] for one, _ in pairs),
        b=statistics.fmean(two.scores[name] for _, two in pairs),
        gain=mean_interval([gain for gain, _ in gains]),
        answered_more_often=mean_interval([0 if both else gain for gain, both in gains]),
        answered_better=mean_interval([gain if both else 0 for gain, both in gains]),
        differing=sum(gain != 0 for gain, _ in gains),
    )


def _judges_differ(one: Outcome, two: Outcome) -> bool:
    """A judge that is named is not taken for one that is not."""
    both_say = one.judging.keys() & two.judging.keys()
    return bool(one.judge) != bool(two.judge) or any(one.judging[name] != two.judging[name] for name in both_say)


def compare(a: Sequence[Outcome], b: Sequence[Outcome], head_to_head: HeadToHead | None = None) -> Comparison:
    """Compares each metric over the questions that have it on both sides. Two judges' scores are not compared."""
    all_pairs, questions = paired(a, b)
    pairs = [(one, two) for one, two in all_pairs if one.scores.keys() & two.scores.keys()]
    if len(pairs) < 2 and not head_to_head:
        advice = " To have a judge compare their answers, add --head-to-head." if all_pairs[1:] else ""
        raise InputError(
            f"The two have {len(pairs)} scored tasks in common, and a comparison needs at least 2.{advice}"
        )
    names = dict.fromkeys(name for one, two in pairs for name in one.scores if name in two.scores)
    judges_differ = any(_judges_differ(*pair) for pair in pairs)
    withheld = [name for name in names if judges_differ and name not in BY_RULE]
    having = {name: [pair for pair in pairs if all(name in side.scores for side in pair)] for name in names}
    return Comparison(
        tasks=len(pairs),
        left_out=questions - len(pairs),
        both_answered=sum(one.status == two.status == "scored" for one, two in pairs),
        blank=[sum(pair[side].status == "blank" for pair in pairs) for side in (0, 1)],
        judges=sorted({outcome.judge for pair in pairs for outcome in pair} - {""}),
        differences={name: _difference(those, name) for name, those in having.items() if name not in withheld},
        not_compared=withheld,
        head_to_head=head_to_head,
    )


def conclusion(comparison: Comparison) -> str:
    """Says what the first metric shows that is off the floor, and then what the matches show."""
    metrics = sorted(comparison.differences.items(), key=lambda named: is_on_the_floor([named[1].a, named[1].b]))
    sentences = [_of_scores(*headline) for headline in metrics[:1]]
    if comparison.not_compared:
        sentences.append(
            f"The judges differ in model, prompts or settings, or one is unknown ({', '.join(comparison.judges)}), "
            f"so no conclusion is drawn from {', '.join(comparison.not_compared)}. Score both with one judge"
            + ("." if comparison.head_to_head else ", or add --head-to-head.")
        )
    if duel := comparison.head_to_head:
        rate = duel.win_rate
        is_shown = rate.excludes(0.5) and duel.questions >= _FEWEST_DIFFERING
        leader = f"the judge prefers {'B' if rate.mean > 0.5 else 'A'}" if is_shown else "no difference is shown"
        few = f": {duel.questions} questions are too few" if duel.questions < _FEWEST_DIFFERING else ""
        sentences.append(f"Head to head, {leader}{few}.")
    return " ".join(sentences)


def _of_scores(name: str, headline: Difference) -> str:
    if not headline.gain.excludes(0):
        return f"No difference is shown in {name}: the interval includes 0."
    if headline.differing < _FEWEST_DIFFERING:
        return f"No difference is shown in {name}: only {headline.differing} questions differ, which may be chance."
    leader = f"B scores {'higher' if headline.gain.mean > 0 else 'lower'} than A in {name}"
    if abs(headline.answered_more_often.mean) > abs(headline.answered_better.mean):
        return f"{leader}, mostly because of how often each answers at all."
    return f"{leader}, mostly on tasks that both answered."
