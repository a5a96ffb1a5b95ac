"""A user's blind votes on a run's matches. They are a file that `tgrpo audit --labels` reads."""

import fcntl
import os
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, Literal

import orjson

from tgrpo.core.errors import InputError
from tgrpo.core.files import json_line, writing_to
from tgrpo.core.intervals import score_interval
from tgrpo.core.records import Entry, Match, Message, ToolCall
from tgrpo.core.schema import Record
from tgrpo.core.settings.config import JudgeSettings
from tgrpo.core.text import excerpt, seed_from
from tgrpo.rewards.briefing import as_shown, shown_evidence
from tgrpo.runtime.journal import Journal
from tgrpo.training.judged_groups import read_group
from tgrpo.web.viewer.groups import ShownGroup
from tgrpo.web.viewer.history import History

VOTES = "votes.jsonl"
_OUTCOMES = {"left": 1, "right": 2, "tie": 3}  # as a file of labels writes them


class Pair(Record):
    """A match, by its place in the run."""

    step: int
    group: str
    match: int


class Vote(Pair):
    choice: Literal["left", "right", "tie"]


def _sides(pair: Pair, match: Match) -> tuple[int, int]:
    """The order has nothing to do with the one that the judge saw."""
    is_swapped = seed_from(pair.step, pair.group, pair.match) % 2
    return (match.second, match.first) if is_swapped else (match.first, match.second)


def _voted(content: bytes) -> list[tuple[Pair, dict[str, Any]]]:
    """Passes over the rows that a user has added by hand."""
    rows = []
    for line in content.splitlines():
        with suppress(LookupError, TypeError, ValueError):
            row = orjson.loads(line)
            if {row["preferences"][0][2], row["verdicts"][0][2]} <= {1, 2, 3} and isinstance(row["query"], str):
                rows.append((Pair.model_validate(row["source"]), row))
    return rows


def agreement_in(content: bytes) -> dict[str, Any]:
    """Agreement is over the pairs where both the user and the judge chose an answer."""
    agreed, disagreements, rows = [], [], _voted(content)
    for pair, row in rows:
        (_, _, own), (first, second, judged, *_) = row["preferences"][0], row["verdicts"][0]
        if _OUTCOMES["tie"] not in (own, judged):
            agreed.append(own - 1 == (first, second)[judged - 1])
            disagreements += [] if agreed[-1] else [dict(pair) | {"query": excerpt(row["query"], 160)}]
    interval = score_interval(list(map(float, agreed))).model_dump() if agreed else None
    return {"votes": len(rows), "decided": len(agreed), "agreement": interval, "disagreements": disagreements[::-1]}


def next_pair(journal: Journal, history: History, content: bytes) -> dict[str, Any] | None:
    """Returns a random match that has no vote yet, without anything that hints at its verdict."""
    voted = {pair for pair, _ in _voted(content)}
    places = journal.rows("SELECT step, name FROM groups WHERE json_extract(summary, '$.judged_matches') > 0")
    random.shuffle(places)
    for step, name in places:
        matches = enumerate(group.matches if (group := read_group(journal, step, name)) else ())
        pairs = [Pair(step=step, group=name, match=n) for n, match in matches if match.decided_by == "judge"]
        if fresh := [pair for pair in pairs if pair not in voted]:
            pair, shown = random.choice(fresh), ShownGroup(journal, history, step, name)
            entries = [
                as_shown(shown.entry(slot), history.config.judge) for slot in _sides(pair, shown.matches[pair.match])
            ]
            sides = [
                {"answer": each.answer, "evidence": [dict(use) for use in shown_evidence(each)]} for each in entries
            ]
            return {"pair": dict(pair), "question": shown.group.question.model_dump(), "sides": sides}
    return None


def row_for(vote: Vote, shown: ShownGroup, judge: JudgeSettings) -> dict[str, Any]:
    """Returns a group of two, with the user's vote and the judge's verdict."""
    if not 0 <= vote.match < len(shown.group.matches) or (match := shown.matches[vote.match]).decided_by != "judge":
        raise InputError("The judge has not decided this match.")
    sides, question, winner = _sides(vote, match), shown.group.question, match.verdict.winner
    verdict = [sides.index(match.first), sides.index(match.second), 3 if winner is None else winner + 1]
    return {
        "id": f"{vote.step}-{vote.group}-{vote.match}",
        **question.model_dump(include={"query", "rubrics", "messages"}, exclude_defaults=True),
        "responses": [_as_given(as_shown(shown.entry(slot), judge)) for slot in sides],
        **({"reference_answer": question.answers} if question.answers else {}),
        "preferences": [[0, 1, _OUTCOMES[vote.choice]]],
        "verdicts": [verdict + ([] if match.verdict.p_first is None else [match.verdict.p_first])],
        "source": vote.model_dump(exclude={"choice"}),
    }


def _as_given(entry: Entry) -> str | Sequence[dict[str, Any]]:
    """Returns an answer as `rank` takes it: after the tool calls and results that the judge saw, if it saw any."""
    messages = []
    for number, use in enumerate(shown_evidence(entry)):
        call = ToolCall(use.tool or "message", use.arguments or "{}", f"call_{number}")
        messages.append(Message(role="assistant", content="", tool_calls=[call]))
        messages.append(Message(role="tool", content=use.result, tool_call_id=call.id))
    answer = Message(role="assistant", content=entry.answer)
    return [message.in_openai_form() for message in (*messages, answer)] if messages else entry.answer


@contextmanager
def _locked(folder: Path) -> Iterator[BinaryIO]:
    """A link is never followed, since it could lead out of the folder."""
    with (
        writing_to(folder / VOTES),
        os.fdopen(os.open(folder / VOTES, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666), "r+b") as file,
    ):
        fcntl.flock(file, fcntl.LOCK_EX)
        yield file


def add_vote(folder: Path, row: dict[str, Any]) -> None:
    """A second vote on one match, as from a key that was held down, is not added."""
    with _locked(folder) as file:
        content = file.read()
        if Pair.model_validate(row["source"]) not in {pair for pair, _ in _voted(content)}:
            file.write(b"\n" * (content[-1:] not in (b"", b"\n")) + json_line(row))


def take_back_vote(folder: Path, pair: Pair) -> None:
    """Removes the file's last line, if that is the vote on this match."""
    with _locked(folder) as file:
        rest, newline, last = file.read().rstrip(b"\n").rpartition(b"\n")
        if [voted for voted, _ in _voted(last)] == [pair]:
            file.truncate(len(rest + newline))
