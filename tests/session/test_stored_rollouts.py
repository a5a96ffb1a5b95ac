"""Rollouts that earlier releases stored become chains of model calls, with nothing lost."""

import json
import shutil
import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

import pytest
from pydantic import ValidationError

from tgrpo.core.records import Rollout
from tgrpo.models.examples import examples_of
from tgrpo.models.tags import transcript_of
from tgrpo.session.migrations.rollouts import in_present_form, migrate_rollouts

RELEASED = Path(__file__).parents[1] / "released"


def before_and_after(journal, folder):
    """Returns each job's stored JSON, before and after the migration."""

    def bodies():
        results = {job: zlib.decompress(body) for job, body in db.execute("SELECT job, body FROM results")}
        return results | dict(db.execute("SELECT job, body FROM progress"))

    with closing(sqlite3.connect(shutil.copy(journal, folder))) as db:
        before = bodies()
        migrate_rollouts(db)
        after = bodies()
    return {job: (body, after[job]) for job, body in before.items()}


@pytest.mark.parametrize("journal", sorted(str(f.relative_to(RELEASED)) for f in RELEASED.rglob("journal.sqlite")))
def test_ids_logprobs_and_text_stay_and_other_results_are_untouched(journal, tmp_path):
    for before, after in before_and_after(RELEASED / journal, tmp_path).values():
        assert in_present_form(after) == after
        if "segments" not in (old := json.loads(before)):
            assert after == before
            continue
        with pytest.raises(ValidationError):  # it must never pass for a rollout without calls
            Rollout.model_validate_json(before)
        new, segments = Rollout.model_validate_json(after), old["segments"]
        (example,) = examples_of(new)
        assert [*example.tokens, *new.unsent.tokens] == old["prompt"] + [t for s in segments for t in s["tokens"]]
        assert [example.targets[position] for position in example.positions] == [
            token for segment in segments if segment["author"] == "policy" for token in segment["tokens"]
        ]
        assert list(example.logprobs) == [value for segment in segments for value in segment["logprobs"]]
        assert transcript_of(new) == old["opening"] + "".join(segment["text"] for segment in segments)
        assert [(m.tool, m.failed) for m in new.response] == [(s["tool"], s["failed"]) for s in segments]
        assert (new.finish, new.entry.model_dump()) == (old["finish"], old["entry"])


@pytest.mark.parametrize("run", ["run-format-1", "run-format-2/outputs/run"])
def test_a_committed_rollout_has_its_question_and_each_result_its_call(run, tmp_path):
    stored = before_and_after(RELEASED / run / "journal.sqlite", tmp_path)
    rollouts = [after for job, (_, after) in stored.items() if job.startswith("step-1/question-0/rollout-")]
    assert rollouts
    for body in rollouts:
        system, question, *response = (each.in_openai_form() for each in Rollout.model_validate_json(body).messages)
        assert system["content"].startswith("You are a research agent.")
        assert question == {"role": "user", "content": "What is known about topic 0?"}
        for reply, result in zip(response[::2], response[1::2], strict=False):
            assert reply["tool_calls"][0]["id"] == result["tool_call_id"]
