"""Each group as soon as it is judged, with what it takes to list it, to search its text and to show its tokens."""

import re
import sqlite3
import statistics
import zlib
from collections.abc import Callable, Iterator, Sequence
from itertools import chain

from tgrpo.core.records import Finish, Group, Rollout
from tgrpo.core.schema import Record
from tgrpo.core.text import UNSPACED, excerpt
from tgrpo.runtime.journal import Journal

_PLACE = re.compile(r"step-(\d+)/question-(\d+(?:-\d+)?)")
_UNSPACED_LETTER = re.compile(f"[{UNSPACED}\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]")
_SHORTEST_PREFIX, _LONGEST_QUERY = 3, 16  # letters; words


class Summary(Record):
    """A group, as a list shows it."""

    query: str
    rewards: tuple[float, float, float] | None  # the lowest, the mean and the highest; None if it has none
    no_signal: str  # why its advantages are all 0, if they are
    failures: tuple[str, ...]  # its rollouts' broken format rules, early endings and failed calls, and its judge's
    tools: tuple[str, ...]
    unsupported: int  # claims
    answer_chars: int
    judged_matches: int


def summary_of(group: Group, rollouts: Sequence[Rollout]) -> Summary:
    score, results = group.score, [result for rollout in rollouts for result in rollout.results]
    rewards = [reward for reward in score.rewards if reward is not None] if score else []
    failures = {rollout.entry.format for rollout in rollouts} | {str(rollout.finish) for rollout in rollouts}
    failures |= {"blank_answer" for rollout in rollouts if not rollout.entry.answer}
    failures |= {"failed_call" for result in results if result.failed} | ({"skipped"} if group.skipped else set())
    failures |= {"position_bias"} if score and score.no_signal == "one_position" else set()
    called = (call.tool for rollout in rollouts for made in rollout.calls for call in made.reply.tool_calls)
    return Summary(
        query=excerpt(group.question.query, 160),
        rewards=(min(rewards), statistics.fmean(rewards), max(rewards)) if rewards else None,
        no_signal="" if not score or any(score.advantages) else score.no_signal or "equal",
        failures=sorted(failures - {"ok", Finish.NO_TOOL_CALL}),
        tools=sorted({excerpt(tool, 60) for tool in called} - {""}),
        unsupported=sum(len(check.unsupported) for check in group.support if check),
        answer_chars=round(statistics.fmean([len(rollout.entry.answer) for rollout in rollouts] or [0])),
        judged_matches=sum(match.decided_by == "judge" for match in group.matches),
    )


def _texts_in(group: Group, rollouts: Sequence[Rollout]) -> Iterator[str]:
    yield from (group.question.id, group.question.query)
    for rollout in rollouts:
        sent = chain.from_iterable((*call.prompt.messages, call.reply) for call in rollout.calls)
        said = [message for message in (*sent, *rollout.unsent.messages) if message.role != "system"]
        yield from (text for message in said for text in (message.content, message.reasoning))
        yield from (call.argument for message in said for call in message.tool_calls if not call.is_plain)
        yield rollout.traceback
        yield rollout.entry.answer * all(rollout.entry.answer not in message.content for message in said)


def _spaced(text: str) -> str:
    """In scripts without spaces, each letter counts as a word, so that any run of them can be found."""
    return text if text.isascii() else _UNSPACED_LETTER.sub(r" \g<0> ", text)


def write_group(db: sqlite3.Connection, group: Group, rollouts: Sequence[Rollout]) -> None:
    """Adds a group, or replaces an earlier judging in its place. Its name is its question's number in its step."""
    place = _PLACE.match(group.rollouts[0])
    assert place, "a step's rollouts are named by their place"
    row = (
        int(place[1]),
        place[2],
        summary_of(group, rollouts).model_dump_json(),
        zlib.compress(group.model_dump_json().encode()),
    )
    if (
        db.execute("SELECT step, name, summary, body FROM groups WHERE step = ? AND name = ?", row[:2]).fetchone()
        != row
    ):
        number = db.execute("INSERT OR REPLACE INTO groups VALUES (NULL, ?, ?, ?, ?)", row).lastrowid
        text = _spaced("\n".join(dict.fromkeys(_texts_in(group, rollouts))))
        db.execute("INSERT INTO group_texts (rowid, text) VALUES (?, ?)", (number, text))


class JudgedGroups:
    """Keeps a run's groups as they come."""

    def __init__(self, journal: Journal, spell: Callable[[int], str | None], decoder: str) -> None:
        """`spell` gives a token as the vocabulary has it, and `decoder` is the JSON of what turns those into text."""
        self._journal, self._spell = journal, spell
        self._spelled = {token for (token,) in journal.rows("SELECT id FROM tokens")}
        if journal.fact("decoder") != decoder:
            journal.set_facts(decoder=decoder)

    def keep(self, group: Group, rollouts: Sequence[Rollout]) -> None:
        ids = (ids for rollout in rollouts for call in rollout.calls for ids in (call.prompt.tokens, call.sampled))
        new = set[int]().union(*ids) - self._spelled
        with self._journal.writing() as db:
            db.executemany("INSERT OR IGNORE INTO tokens VALUES (?, ?)", ((each, self._spell(each)) for each in new))
            write_group(db, group, rollouts)
        self._spelled |= new


def read_group(journal: Journal, step: int, name: str) -> Group | None:
    with journal.reading():
        rows = journal.rows("SELECT body FROM groups WHERE step = ? AND name = ?", step, name)
        return Group.model_validate_json(zlib.decompress(rows[0][0])) if rows else None


def read_rollout(journal: Journal, name: str) -> Rollout | None:
    """One that was set aside, because its agent was broken, is found until it has been run again."""
    aside = (
        "SELECT job FROM results WHERE job BETWEEN 'failed-' AND 'failed.' AND job GLOB ? ORDER BY rowid DESC LIMIT 1"
    )
    names = chain([name], (job for (job,) in journal.rows(aside, f"failed-*-{name}")))
    return next(filter(None, (journal.result(job, Rollout) for job in names)), None)


def search_groups(journal: Journal, query: str) -> list[int]:
    """Returns the numbers of the groups that hold every word, or the start of it, and every "quoted phrase"."""
    parts = re.findall(r'"([^"]*)"|([^\s"]+)', query.replace("\0", " "))[:_LONGEST_QUERY]
    phrases = [
        f'"{_spaced(quoted or word)}"' + "*" * (len(word) >= _SHORTEST_PREFIX)
        for quoted, word in parts
        if re.search(r"[^\W_]", quoted or word)
    ]
    found = "SELECT rowid FROM group_texts WHERE group_texts MATCH ?"
    return [number for (number,) in journal.rows(found, " AND ".join(phrases))] if phrases else []
