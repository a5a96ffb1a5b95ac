"""`tgrpo rank RUN` and `tgrpo data export`: using a run's rollouts and verdicts again."""

import json
import shutil
from itertools import combinations
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.agents import plain_agent
from tests.harness import Workspace, read_jsonl, settings, train, write_jsonl
from tests.standin import StandIn
from tests.test_released import RELEASED
from tgrpo.agents.chats import chat_of, up_to_its_answer
from tgrpo.api.datasets import export_dataset
from tgrpo.core.errors import InputError
from tgrpo.core.records import Entry, Message, ModelCall, Prompt, Rollout, Weights
from tgrpo.core.settings.config import Config
from tgrpo.rewards.movement import movement
from tgrpo.session.rejudging import run_named_by
from tgrpo.web.viewer.report import reader_of

CHECKS = """
def long(question, trajectory):
    return len(trajectory.answer) % 7 / 7

def contrary(question, trajectory):
    return -float(trajectory.answer[4:9] or -9)
"""


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """Two steps of the built-in agent, with a reward function."""
    with StandIn() as standin, Workspace(tmp_path_factory.mktemp("run"), standin.environment()) as workspace:
        workspace.write_questions()
        (workspace.folder / "checks.py").write_text(CHECKS)
        workspace.run(*train(prices__judge__call=7, reward__functions="checks.py:long", reward__weights__long=0.01))
    return workspace.run_folder()


@pytest.fixture
def run(finished, hosted):
    return shutil.copytree(finished, hosted.run_folder())


def ranked(workspace, *arguments, source="run"):
    process = workspace.run("rank", source, *arguments)
    return [json.loads(line) for line in process.out.splitlines()], process.err


def test_the_same_judge_is_not_paid_again_and_no_code_is_loaded(run, hosted, standin):
    journal = (run / "journal.sqlite").read_bytes()
    assert not Path("checks.py").exists()
    rows, said = ranked(hosted)
    assert [(row["step"], row["group"], row["moved"]) for row in rows] == [(s, g, 0) for s in (1, 2) for g in "01"]
    assert all(row["rewards"] == row["rewards_before"] and any(row["terms"]["long"]) for row in rows)
    assert "All 4 groups are ranked as they were." in said
    assert (+standin.world.calls, (run / "journal.sqlite").read_bytes()) == ({}, journal)


def test_another_judge_is_forecast_paid_once_and_shown(run, hosted, standin):
    other = ["--judge", "openai:another", "--steps", 2, *settings(prices__judge__call=0.5)]
    assert "6.0000 USD" in hosted.run("rank", "run", *other, "--dry-run").out
    assert "Cost: unknown" in hosted.run("rank", "run", "--judge", "jev:jev-2", "--dry-run").out
    assert not +standin.world.calls
    standin.judges.sharpness = -9
    rows, said = ranked(hosted, *other)
    assert (set(+standin.world.calls), standin.world.calls["judge"] in (12, 13, 14)) == ({"judge"}, True)
    assert "2 of 2 groups are ranked otherwise" in said
    assert "There is nothing to pay for." in hosted.run("rank", "run", *other, "--dry-run").out
    (shown,) = reader_of([run]).rejudged("run")["judgings"]
    assert "judge.model = another" in shown["changes"]
    assert [group["moved"] for group in shown["groups"]] == sorted((row["moved"] for row in rows), reverse=True)


def test_other_functions_cost_nothing_and_a_runs_own_file_stands_for_its_step(run, hosted, standin):
    Path("checks.py").write_text(CHECKS)
    contrary = settings(reward__functions="checks.py:contrary", reward__weights__contrary=100)
    rows, _ = ranked(hosted, *contrary, source=run / "rollout-step-1.jsonl")
    assert [(row["step"], "long" in row["terms"], row["moved"] > 0.5) for row in rows] == [(1, False, True)] * 2
    assert not +standin.world.calls


def test_other_rubrics_are_paid_for_only_where_they_differ(run, hosted, standin):
    write_jsonl("new.jsonl", [{"query": "what is known about Topic 1", "rubrics": ["Is in verse."]}])
    assert "1 of 4 groups take their rubrics" in ranked(hosted, "--rubrics", "new.jsonl")[1]
    assert {"Is in verse." in request.json["state"]["rubrics"] for request in standin.world.requests["judge"]} == {True}
    write_jsonl("new.jsonl", [{"query": "Another question", "rubrics": ["Is in verse."]}])
    assert "matched by their text" in hosted.run("rank", "run", "--rubrics", "new.jsonl", status=2).err


def test_what_names_a_run_and_what_a_file(run):
    outputs = Path("outputs")
    assert run_named_by(Path("run"), outputs) == (outputs / "run", "all")
    assert run_named_by(run / "judge.jsonl", outputs) == (run, "all")
    assert run_named_by(Path("datasets/train.jsonl"), outputs) is run_named_by(Path("absent.csv"), outputs) is None
    with pytest.raises(InputError, match="There is no run rnu"):
        run_named_by(Path("rnu"), outputs)
    with pytest.raises(InputError, match="Give its run, with --steps 1"):
        run_named_by(Path(shutil.copy(run / "rollout-step-1.jsonl", ".")), outputs)


@pytest.mark.slow
def test_a_run_of_the_last_release_is_judged_again_for_nothing_and_exported(hosted, standin):
    shutil.copytree(RELEASED / "run-format-2", hosted.folder, dirs_exist_ok=True)
    stored = (hosted.run_folder() / "journal.sqlite").read_bytes()
    rows, _ = ranked(hosted)
    assert (len(rows), +standin.world.calls) == (1, {})
    hosted.run("data", "export", "run", "--as", "best", "--output", "best.jsonl")
    assert (len(read_jsonl("best.jsonl")), (hosted.run_folder() / "journal.sqlite").read_bytes()) == (len(rows), stored)


rewards = st.lists(st.sampled_from([None, 0, 0.25, 0.5, 1, 2]), min_size=6, max_size=6)


@given(rewards, rewards)
def test_movement_is_a_distance_that_only_order_decides(before, after):
    there, back = movement(before, after), movement(after, before)
    assert (there.moved, there.flipped, there.gained_signal) == (back.moved, back.flipped, back.lost_signal)
    assert 0 <= there.moved <= 1
    rescaled = movement(before, [each if each is None else 3 * each - 1 for each in before])
    assert (rescaled.moved, rescaled.flipped, rescaled.has_new_best) == (0, 0, False)


def test_a_reversal_moves_every_pair_and_a_new_tie_half_of_one():
    assert movement([0, 1, 2], [2, 1, 0]).model_dump(include={"moved", "flipped", "has_new_best"}) == {
        "moved": 1,
        "flipped": 2,
        "has_new_best": True,
    }
    assert (movement([0, 1, 2], [0, 2, 2]).moved, movement([0, 1, 2], [0, 2, 2]).has_new_best) == (1 / 6, False)


def exported(run, shape, steps="all", margin=0.4, held_out=()):
    export_dataset(run, shape, Path("rows.jsonl"), steps, margin, held_out)
    return read_jsonl("rows.jsonl")


def test_pairs_have_a_clear_margin_that_their_own_match_agrees_with(run):
    played = {(row["step"], row["id"]): row for row in read_jsonl(run / "judge.jsonl")}
    written = {(r["step"], r["id"], r["slot"]): r for s in (1, 2) for r in read_jsonl(run / f"rollout-step-{s}.jsonl")}
    rows = exported(run, "preferences")
    assert len(exported(run, "preferences", margin=1.5)) < len(rows) >= len(played)
    for row in rows:
        origin = row["provenance"]
        chosen, rejected = (written[origin["step"], origin["question_id"], slot] for slot in origin["rollouts"])
        assert chosen["reward"] - rejected["reward"] >= 0.4
        assert (row["chosen"][-1]["content"], row["rejected"][-1]["content"]) == (chosen["answer"], rejected["answer"])
        assert (row["prompt"], origin["labels"]) == ([{"role": "user", "content": chosen["query"]}], "model-labelled")
    for one, other in combinations((row["provenance"] for row in rows), 2):
        assert (one["step"], one["group"]) != (other["step"], other["group"]) or not {*one["rollouts"]} & {
            *other["rollouts"]
        }


def test_our_tags_become_tool_calls_and_reasoning(run):
    rows = exported(run, "best", steps="2")
    assert [row["provenance"]["step"] for row in rows] == [2, 2]
    for row in rows:
        _, calling, result, *_ = row["messages"]
        (call,) = calling["tool_calls"]
        assert (call["function"]["name"], list(call["function"]["arguments"])) == ("google_search", ["query"])
        assert (result["role"], result["tool_call_id"], bool(calling["reasoning_content"])) == (
            "tool",
            call["id"],
            True,
        )
        assert [tool["function"]["name"] for tool in row["tools"]] == ["google_search", "browse_webpage"]
        assert row["tools"][0]["function"]["parameters"]["required"] == ["query"]
        assert not any(tag in json.dumps(row) for tag in ("<call_tool", "<think>", "<answer>"))


def test_held_out_questions_stay_out_and_no_file_of_the_users_is_replaced(run):
    held = write_jsonl("held.jsonl", [{"query": f"WHAT is known about topic {n}"} for n in (0, 2, 3)])
    assert [row["provenance"]["question_id"] for row in exported(run, "groups", held_out=[Path(held)])] == ["q1"]
    with pytest.raises(InputError, match="all 2 groups are left out: 2 whose question is held out"):
        exported(run, "best", steps="2", held_out=[Path(held)])
    with pytest.raises(InputError, match="has steps 1 to 2"):
        exported(run, "best", steps="2-3")
    with pytest.raises(InputError, match="tgrpo did not write it"):
        export_dataset(run, "best", Path(held), "all", 0, [])


@pytest.mark.slow
@pytest.mark.parametrize("agent", [[], ["--agent", f"{plain_agent.__file__}:run"]], ids=["ours", "theirs"])
def test_whole_groups_are_ranked_as_they_were_and_those_without_signal_or_validated_stay_out(hosted, standin, agent):
    write_jsonl("val.jsonl", [{"query": "What is known about topic 1?"}, {"query": "Unseen?"}])
    hosted.run(*train(steps=1, questions=3, validation__path="val.jsonl"), *agent)
    standin.judges.position_bias = 99
    hosted.run("train", "--run-name", "run", "--max-steps", 2)
    standin.judges.position_bias = 0.7
    said = hosted.run("data", "export", "run", "--as", "groups", "--output", "groups.jsonl").err
    assert "3 without signal, 1 whose question is held out" in said
    rows, again = read_jsonl("groups.jsonl"), ranked(hosted, source="groups.jsonl")[0]
    assert [row["id"] for row in again] == ["q0", "q2"]
    assert [len(row["tools"]) for row in rows] == [1 if agent else 2] * 2
    assert [(row["answers"], row["format"]) for row in again] == [
        (row["answers"], row["format"]) for row in ranked(hosted)[0] if row["id"] in ("q0", "q2")
    ]


def test_an_answer_that_was_cut_off_keeps_its_lower_reward(hosted):
    group = {"query": "Why?", "answers": ["So", "So"], "format_reasons": ["ok", "cut_off"]}
    (row,), _ = ranked(hosted, source=write_jsonl("groups.jsonl", [group]))
    assert (row["rewards"][0] - row["rewards"][1], row["format_reasons"]) == (1, ["ok", "cut_off"])
    write_jsonl("groups.jsonl", [group | {"format_reasons": ["ok"]}])
    assert 'line 1: "format_reasons" must list' in hosted.run("rank", "groups.jsonl", status=2).err


def test_a_side_call_after_the_answer_is_not_what_is_exported():
    def call(asked, reply):
        prompt = Prompt(messages=[Message(role="user", content=asked)])
        return ModelCall(prompt=prompt, sampled=[1], reply=Message(role="assistant", content=reply))

    calls = [call("Why?", "Because."), call("Give it a title.", "Reasons")]
    rollout = Rollout(weights=Weights(), calls=calls, entry=Entry(answer="Because."))
    chat = chat_of(up_to_its_answer(rollout), Config(task={"kind": "agent"}))
    assert [message["content"] for message in chat] == ["Why?", "Because."]
