"""Work that version 0.1 paid for is never bought again. The fixtures were written by that version, on the stand-in."""

import json
import shutil
from pathlib import Path

from tests.harness import read_jsonl, write_jsonl
from tests.standin import MODEL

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


def test_an_evaluation_gives_the_same_figures_without_a_call(hosted, standin):
    shutil.copytree(RELEASED / "evaluation-format-1", hosted.folder, dirs_exist_ok=True)
    summaries = {file: json.loads(file.read_text()) for file in hosted.folder.glob("outputs/**/*summary.json")}
    flags = ["--base-model", MODEL, "--swanlab-mode", "disabled", "--set", "tools.max_result_chars=200"]
    for command in ("generate", "score", "fact"):
        hosted.run("eval", command, *flags)
    assert not standin.world.calls
    assert len(summaries) == 3
    assert all(before.items() <= json.loads(file.read_text()).items() for file, before in summaries.items())


def test_a_run_goes_on_with_its_data_as_it_was_read_then(hosted, standin):
    """Version 0.1 passed over these columns. They would now be the rubrics, a reference and metadata."""
    shutil.copytree(RELEASED / "killed-run-format-1", hosted.run_folder())
    more = {"answer": "So.", "criterion 1": "Is new.", "team": "a"}
    write_jsonl("datasets/train.jsonl", [row | more for row in read_jsonl("datasets/train.jsonl")])
    hosted.run("train", "--run-name", "run")
    assert standin.world.requests["judge"]
    assert not any(b"Is new." in request.body for request in standin.world.requests["judge"])
