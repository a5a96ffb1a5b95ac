"""A run that an earlier release began continues. The fixtures were written by those releases, on the stand-in."""

import shutil
import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

from tests.harness import read_jsonl, write_jsonl
from tgrpo.core.records import Rollout
from tgrpo.runtime.journal import Posting
from tgrpo.session.folders import hold_folder

RELEASED = Path(__file__).parents[1] / "released"


def test_a_run_killed_in_the_middle_of_a_step_continues_by_its_name_and_keeps_what_it_bought(hosted, standin):
    """It holds the first question's rollouts, and one turn of each of the second's rollouts."""
    shutil.copytree(RELEASED / "killed-run-format-1", hosted.run_folder())
    hosted.run("train", "--run-name", "run")

    prompts = [request.json["prompt"]["chunks"][0]["tokens"] for request in standin.world.requests["sample"]]
    texts = list(map(standin.trio.tokenizer.decode, prompts))
    assert texts
    assert all("topic 1?" in text and "</tool_output>" in text.rpartition("assistant")[2] for text in texts)
    assert standin.trio.audit(hosted.checkpoint(1)["state_path"])["updates"] == 1


def test_a_run_goes_on_with_its_data_as_it_was_read_then(hosted, standin):
    """Version 0.1 passed over these columns. They would now be the rubrics, a reference and metadata."""
    shutil.copytree(RELEASED / "killed-run-format-1", hosted.run_folder())
    more = {"answer": "So.", "criterion 1": "Is new.", "team": "a"}
    write_jsonl("datasets/train.jsonl", [row | more for row in read_jsonl("datasets/train.jsonl")])
    hosted.run("train", "--run-name", "run")
    assert standin.world.requests["judge"]
    assert not any(b"Is new." in request.body for request in standin.world.requests["judge"])


def test_a_run_of_format_2_killed_in_its_second_step_pays_only_for_what_it_lacks(hosted, standin):
    """Step 2 holds all of topic 2, and one turn of each rollout of topic 3. 0.2 did not use its data's rubrics."""
    shutil.copytree(RELEASED / "killed-run-format-2", hosted.folder, dirs_exist_ok=True)
    journal = hosted.run_folder() / "journal.sqlite"
    before = journal.read_bytes()
    assert '"done":1,"steps":3' in hosted.reported()
    assert journal.read_bytes() == before
    hosted.run("train", "--run-name", "run", "--max-steps", 2)

    prompts = [request.json["prompt"]["chunks"][0]["tokens"] for request in standin.world.requests["sample"]]
    texts = list(map(standin.trio.tokenizer.decode, prompts))
    assert {("topic 3?" in text, "</tool_output>" in text.rpartition("assistant")[2]) for text in texts} == {
        (True, True)
    }
    assert {request.json["state"]["question"] for request in standin.world.requests["judge"]} == {
        "What is known about topic 3?"
    }

    hosted.run("train", "--run-name", "run", "--max-steps", 3)
    assert [line["id"] for line in read_jsonl(hosted.run_folder() / "judge.jsonl")] == [
        "q0",
        "q1",
        "q2",
        "q3",
        "q0",
        "q1",
    ]
    assert not any(b"Is new." in request.body for request in standin.world.requests["judge"])
    assert standin.trio.audit(hosted.checkpoint(3)["state_path"])["updates"] == 3


def test_a_rollout_that_an_earlier_worker_left_in_redis_is_kept():
    shutil.copytree(RELEASED / "killed-run-format-2/outputs/run", "run")
    with closing(sqlite3.connect("run/journal.sqlite")) as db:
        ((job, body),) = db.execute("SELECT job, body FROM results WHERE job GLOB 'step-2/*/rollout-0/*'").fetchall()
    with hold_folder(Path("run")) as folder:
        folder.journal.post(
            [Posting(job.replace("question-0", "question-1"), "rollout", "r", {}, zlib.decompress(body))]
        )
        early, late = folder.journal.results([f"step-2/question-{number}/rollout-0" for number in (0, 1)], Rollout)
    assert late == early
