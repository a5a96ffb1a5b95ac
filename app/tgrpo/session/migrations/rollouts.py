"""Rewriting the rollouts of formats 1 and 2, each a prompt and a list of segments, as one chain of model calls."""

import sqlite3
import zlib
from collections.abc import Sequence
from dataclasses import replace

import orjson

from tgrpo.agents.tasks import grounded
from tgrpo.core.records import Message, Prompt, Question, Rollout
from tgrpo.models.tags import call_in


def migrate_rollouts(db: sqlite3.Connection) -> None:
    """Rewrites every finished or half-finished rollout. Format 1 stored no job's kind, so they are known by shape."""
    asked = _first_messages(db)
    for (job,) in db.execute("SELECT job FROM results").fetchall():
        body = zlib.decompress(db.execute("SELECT body FROM results WHERE job = ?", (job,)).fetchone()[0])
        if (new := in_present_form(body, asked.get(job, ()))) is not body:
            db.execute("UPDATE results SET body = ? WHERE job = ?", (zlib.compress(new, 1), job))
    for job, body in db.execute("SELECT job, body FROM progress").fetchall():
        db.execute("UPDATE progress SET body = ? WHERE job = ?", (in_present_form(body), job))


def in_present_form(body: bytes, asked: Sequence[Message] = ()) -> bytes:
    """Returns an old rollout's JSON as a chain whose first prompt has the messages `asked`, and other JSON as it is."""
    if not body.startswith(b'{"weights":') or b'"segments":[' not in body:
        return body
    old = orjson.loads(body)
    first = Prompt(messages=asked, tokens=old["prompt"], opening=old["opening"])
    rollout = Rollout(weights=old["weights"], calls=(), unsent=first, finish=old["finish"], entry=old["entry"])
    for segment in old["segments"]:
        text = segment["text"]
        if segment["author"] == "policy":
            # A task without tools ends with this finish whatever its reply holds, and there a call is only text.
            call = None if segment is old["segments"][-1] and old["finish"] == "no_tool_call" else call_in(text)
            calls = [replace(call, id=f"call_{len(rollout.calls)}")] if call else []
            reply = Message(role="assistant", content=text, tool_calls=calls)
            rollout = rollout.with_call(segment["tokens"], segment["logprobs"], reply)
        else:
            content = text.removeprefix("\n<tool_output>\n").removesuffix("\n</tool_output>\n")
            about = {"tool_call_id": f"call_{len(rollout.calls) - 1}", "tool": segment["tool"]}
            result = Message(role="tool", content=content, failed=segment["failed"], **about)
            rollout = rollout.model_copy(update={"unsent": Prompt(messages=[result], tokens=segment["tokens"])})
    return rollout.model_dump_json().encode()


def _first_messages(db: sqlite3.Connection) -> dict[str, list[Message]]:
    """Returns the first prompt's messages by job. A journal holds the questions of committed steps only."""
    asked: dict[str, list[Message]] = {}
    for (experiment,) in db.execute("SELECT value FROM facts WHERE name = 'experiment'").fetchall():
        system = orjson.loads(experiment)["system_prompt"]
        for (groups,) in db.execute("SELECT groups FROM commits"):
            for group in orjson.loads(zlib.decompress(groups)):
                question = Question.model_validate(group["question"])
                turns = grounded.conversation(question) if question.passages else question.conversation
                messages = [Message(role="system", content=system)] * bool(system) + list(turns)
                asked |= dict.fromkeys(group["rollouts"], messages)
    return asked
