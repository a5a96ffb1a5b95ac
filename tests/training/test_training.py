"""`tgrpo train` as a user runs it, with the real Trio SDK and HTTP clients against the stand-in."""

import json
import shlex
import signal
import sqlite3
import zlib
from contextlib import closing

import psutil
import pytest

from tests.harness import read_jsonl, settings, train, wait_until, write_jsonl
from tests.standin import MODEL, Answer
from tests.standin.server import KEY_MARK
from tests.standin.world import refusal

RECIPE_METRICS = {
    *(f"reward/{name}" for name in ("mean", "tournament", "format", "has_answer", "degenerate_group_rate")),
    *(f"judge/{name}" for name in ("comparisons", "input_tokens", "output_tokens")),
    *(f"rollout/{name}" for name in ("assistant_turns", "response_tokens", "search_calls", "browse_calls")),
    *(f"time/{name}_seconds" for name in ("rollout", "reward", "update", "step")),
    *("rollout/finish_no_tool_call", "format/ok", "tools/error_rate", "train/action_tokens"),
}


def audit(standin, workspace, step, name="run"):
    return standin.trio.audit(workspace.checkpoint(step, name)["state_path"])


def files_with_keys(workspace):
    found = [file for file in workspace.folder.rglob("*") if file.is_file() and KEY_MARK.encode() in file.read_bytes()]
    for journal in workspace.folder.rglob("journal.sqlite"):
        with closing(sqlite3.connect(journal)) as db:
            bodies = db.execute("SELECT body FROM results UNION ALL SELECT groups FROM commits").fetchall()
        found += [journal for (body,) in bodies if KEY_MARK.encode() in zlib.decompress(body)]
    return found


def test_a_run_trains_on_exactly_what_was_sampled_and_writes_the_recipes_files(hosted, standin):
    arguments = [
        *train(steps=4, group=8),
        "--save-every",
        3,
        *settings(swanlab__mode="online", prices__judge__call=0.5),
    ]
    process = hosted.run(*arguments)
    assert "SwanLab has no login" in process.err
    folder, metrics = hosted.run_folder(), hosted.metrics()
    assert list(folder.glob("swanlog/run-*/*.swanlab"))

    assert [step["judge/comparisons"] for step in metrics] == [56] * 4
    assert set(metrics[0]) >= RECIPE_METRICS
    assert sum(step["judge/requests"] for step in metrics) == standin.world.calls["judge"]
    assert metrics[-1]["spend/cost"] == standin.world.calls["judge"] / 2
    assert all(step["reward/format"] == step["reward/has_answer"] > 0 for step in metrics)

    trained = audit(standin, hosted, 4)
    assert trained.pop("weight_quality_correlation") > 0.5
    examples = sum(step["train/examples"] for step in metrics)
    faults = dict.fromkeys(("trained_twice", "spans_trained_twice", "spans_never_sampled", "max_lag"), 0)
    assert trained == {"updates": 4, "examples": examples, **faults}
    assert standin.world.calls["forward_tokens"] == 4 * 7  # only the check of each step's new weights
    assert {loss["type"] for loss in standin.trio.losses} == {"cross_entropy"}
    assert len(standin.trio.opened) == 1

    groups = read_jsonl(folder / "judge.jsonl")
    assert [(line["step"], line["id"]) for line in groups] == [(n // 2 + 1, f"q{n}") for n in range(8)]
    assert {"answers", "raw_scores", "tournament_rewards", "format_rewards", "advantages"} <= set(groups[0])
    assert {"candidates", "winner", "output"} <= set(groups[0]["matches"][0])
    advantages = [
        value / metrics[0]["train/action_tokens"] for line in groups[:2] for value in line["advantages"] if value
    ]
    sent = standin.trio.saves[hosted.checkpoint(4)["state_path"]].updates[0]
    assert [example["weight"] for example in sent] == pytest.approx(advantages)

    snapshots = {file.name for file in folder.glob("*-step-*")}
    assert snapshots == {
        *(f"rollout-step-{n}.jsonl" for n in (1, 3, 4)),
        *(f"checkpoint-step-{n}.json" for n in (3, 4)),
    }
    assert set(standin.trio.saves) == {
        hosted.checkpoint(n)[key] for n in (3, 4) for key in ("state_path", "sampler_path")
    }
    assert hosted.checkpoint(3)["config"]["questions_per_batch"] == 2
    assert "finished, 4 of 4" in hosted.run("status", "run").out
    assert not files_with_keys(hosted)


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_stopped_command_leaves_no_process_and_continues(hosted, standin, stop, status):
    standin.world.latency["judge"] = 600
    arguments = train(swanlab__mode="offline")
    process = hosted.start(*arguments)
    wait_until(lambda: standin.world.live["judge"] and not standin.world.live["sample"])
    assert "in use by another" in hosted.run(*arguments, status=2).err
    shown = hosted.run("status", "run").out
    assert "running, 0 of 2" in shown
    assert "Limited by judge" in shown

    children = psutil.Process(process.pid).children(recursive=True)
    assert any("redis" in child.name() or "valkey" in child.name() for child in children)
    process.send_signal(stop)
    process.ends_with(status)
    wait_until(lambda: all(not c.is_running() or c.status() == psutil.STATUS_ZOMBIE for c in children))

    standin.world.latency["judge"] = 0
    hosted.run(*arguments)
    assert (len(hosted.metrics()), audit(standin, hosted, 2)["updates"]) == (2, 2)
    assert set(standin.world.bought_again()) == {"judge"}


def test_continuing_may_change_operation_but_not_the_experiment_and_mends_files(hosted, standin):
    hosted.run(*train())
    data, folder = hosted.folder / "datasets/train.jsonl", hosted.run_folder()
    rows = read_jsonl(data)
    write_jsonl(data, rows[::-1])
    error = hosted.run(*train(), "--learning-rate", "1e-3", *settings(judge__model="other"), status=2).err
    assert all(key in error for key in ("optimizer.learning_rate: was 4e-05, now 0.001", "judge.model", "data.path"))

    whole = {name: (folder / name).read_bytes() for name in ("train.jsonl", "judge.jsonl")}
    checkpoint = hosted.checkpoint(2)
    (folder / "train.jsonl").write_bytes(whole["train.jsonl"][:-20])
    (folder / "judge.jsonl").write_bytes(whole["judge.jsonl"] + whole["judge.jsonl"][:999])
    (folder / "checkpoint-step-2.json").unlink()
    write_jsonl(data, rows)
    calls = standin.world.calls.copy()
    hosted.run(*train())
    assert ({name: (folder / name).read_bytes() for name in whole}, standin.world.calls) == (whole, calls)
    assert hosted.checkpoint(2) == checkpoint

    hosted.run(*train(steps=3, concurrency__judge=2), "--data", data.rename(data.with_name("moved.jsonl")))
    assert audit(standin, hosted, 3)["updates"] == 3
    assert standin.trio.opened[-1]["restore_optimizer"]


def test_resuming_our_checkpoint_and_the_recipes(hosted, standin):
    hosted.run(*train(questions=3))
    ours = hosted.run_folder() / "checkpoint-step-2.json"
    assert "Give more than 2" in hosted.run("train", "--resume", ours, "--run-name", "fork", status=2).err
    assert "add a new --run-name" in hosted.run("train", "--resume", ours).err
    hosted.run("train", "--resume", ours, "--run-name", "fork", "--max-steps", 3)
    assert [line["id"] for line in read_jsonl(hosted.run_folder("fork") / "judge.jsonl")] == ["q6", "q7", "q8"]
    assert audit(standin, hosted, 3, "fork")["updates"] == 3

    old = hosted.run_folder("old")
    flags = {
        "run_name": "old",
        "questions_per_batch": 3,
        "group_size": 2,
        "base_model": MODEL,
        "swanlab_mode": "disabled",
    }
    paths = {key: hosted.checkpoint(2)[key] for key in ("state_path", "sampler_path")}
    write_jsonl(old / "train.jsonl", [{"step": step, "metrics": {"theirs": 1}} for step in (9, 10, 11)])
    (old / "checkpoint-step-9.json").write_text(json.dumps({"step": 9, **paths, "config": flags | {"resume": None}}))
    assert "has no journal" in hosted.run(*train(name="old"), status=2).err
    hosted.run("train", "--resume", old / "checkpoint-step-9.json", "--max-steps", 10)
    # 9 x 3 questions into 16, of which the last makes no whole batch.
    assert [line["id"] for line in read_jsonl(old / "judge.jsonl")] == ["q12", "q13", "q14"]
    assert ["theirs" in step for step in hosted.metrics("old")] == [True, False]
    assert len(read_jsonl(old / "before-resume/train.jsonl")) == 3
    assert paths["state_path"] in standin.trio.saves


def test_a_step_without_signal_makes_no_optimizer_call_and_advances(hosted, standin):
    hosted.run(*train(rollout__temperature=0))
    assert [(m["reward/degenerate_group_rate"], m["judge/comparisons"]) for m in hosted.metrics()] == [(1, 12)] * 2
    assert (standin.world.calls["events"], standin.world.calls["judge"], hosted.checkpoint(2)["state_path"]) == (
        0,
        0,
        None,
    )


def test_overlapped_steps_wait_for_a_slow_group_and_use_the_clipped_loss(hosted, standin):
    slow = True
    standin.world.intercept["judge"] = lambda request: slow and b"topic 2?" in request.body and refusal(503)
    process = hosted.start(*train(steps=5, pipeline__max_staleness=1))
    wait_until(lambda: any(b"topic 5?" in request.body for request in list(standin.world.requests["judge"])))
    assert len(hosted.metrics()) == 1
    assert not any(b"topic 6?" in request.body for request in list(standin.world.requests["judge"]))
    slow = False
    process.ends_with(0)
    trained = audit(standin, hosted, 5)
    assert (trained["updates"], trained["max_lag"], trained["trained_twice"]) == (5, 1, 0)
    assert [(step["train/lag"], step["train/ratio_mean"]) for step in hosted.metrics()] == [(0, 1)] + [(1, 1)] * 4
    assert standin.trio.losses[0] == {"type": "ppo", "config": {"clip_low_threshold": 0.8, "clip_high_threshold": 1.2}}


@pytest.mark.slow
def test_an_outage_a_bad_key_and_an_impossible_match_stop_with_their_cause(hosted, standin):
    arguments = train(steps=1, pipeline__patience_seconds=1)
    standin.world.intercept["judge"] = lambda request: refusal(503)
    error = hosted.run(*arguments, status=3).err
    assert "HTTP 503" in error
    assert "To continue, run: tgrpo train --run-name run" in error

    standin.world.intercept["judge"] = lambda request: refusal(400)  # no verdict exists yet, so the judge may change
    skipping = settings(pipeline__skip_unjudgeable=True)
    assert "No group of step 1" in hosted.run(*arguments, *skipping, *settings(judge__model="typo"), status=3).err

    standin.world.intercept["judge"] = lambda request: refusal(401, message=request.headers["authorization"])
    assert "TOURNAMENT_JUDGE_API_KEY" in hosted.run(*arguments, status=3).err
    assert "HTTP 401" in hosted.run("status", "run").out

    standin.world.intercept["judge"] = lambda request: b"topic 1?" in request.body and refusal(422)
    strictly = settings(pipeline__skip_unjudgeable=False)
    assert "Question q1: Job step-1/question-1/match-" in hosted.run(*arguments, *strictly, status=3).err
    standin.world.intercept["judge"] = lambda request: b"topic 1?" in request.body and refusal(500)
    hosted.run(*arguments, *skipping)
    (step,) = hosted.metrics()
    assert (step["reward/skipped_groups"], step["judge/comparisons"]) == (1, 6)
    assert audit(standin, hosted, 1)["examples"] <= 4
    assert not standin.world.bought_again()
    assert not files_with_keys(hosted)


@pytest.mark.parametrize(
    ("service", "answer", "cause"),
    [
        ("control", refusal(401, "api_key_invalid"), "PYTRIO_API_KEY"),
        ("sample", refusal(402, "billing_insufficient_balance"), "balance is empty"),
    ],
)
def test_trios_fatal_errors_stop_at_once(hosted, standin, service, answer, cause):
    standin.world.intercept[service] = lambda request: answer
    assert cause in hosted.run(*train(), status=3).err
    assert not standin.world.calls["search"]


def test_trios_hiccups_are_never_trained_on_or_taken_for_a_lost_save(hosted, standin):
    def sample(**sequence):
        return Answer({"sequences": [{"text": None} | sequence], "usage": {"input_tokens": 1, "output_tokens": 0}})

    standin.world.script["sample"] += [sample(tokens=[], logprobs=[], stop_reason="abort"), refusal(429)]
    standin.world.script["sample"].append(sample(tokens=[5, 6], logprobs=[-1.0], stop_reason="stop"))
    hiccups = [refusal(404, "checkpoint_not_found"), refusal(404, "service_session_not_found")]
    standin.world.intercept["control"] = lambda r: b"sampler_weights" in r.body and hiccups and hiccups.pop()
    hosted.run(*train(pipeline__retry_wait_seconds=0.2))
    assert (len(standin.trio.optimizer_steps), hiccups) == (2, [])
    assert all(step["rollout/finish_no_tool_call"] == step["reward/has_answer"] for step in hosted.metrics())


def test_a_lost_state_is_rebuilt_from_the_last_checkpoint(hosted, standin):
    hosted.run(*train(steps=4), "--save-every", 2)
    lost = hosted.checkpoint(4)
    before = standin.trio.saves[lost["state_path"]].updates
    standin.trio.saves[lost["state_path"]].expires = 0
    assert "replaying journalled batches" in hosted.run(*train(steps=5)).err
    after = standin.trio.saves[hosted.checkpoint(5)["state_path"]].updates
    assert [[(e["id"], e["weight"]) for e in u] for u in after[:4]] == [
        [(e["id"], e["weight"]) for e in u] for u in before
    ]
    assert (len(after), len(standin.trio.optimizer_steps), len(hosted.metrics())) == (5, 7, 5)
    assert hosted.checkpoint(4)["state_path"] != lost["state_path"]
    assert not standin.world.bought_again()


def test_everything_missing_is_reported_at_once_before_any_work(keyless, standin, redis_server):
    names = ("PYTRIO_API_KEY", "DEEPSEEK_API_KEY", "TOURNAMENT_JUDGE_API_KEY", "make demo")
    error = keyless.run(*train(), status=2).err
    assert all(name in error for name in (*names, "tgrpo data prepare"))
    assert not (keyless.folder / "outputs").exists()

    keyless.write_questions()
    keyless.start("worker", "all", TGRPO_REDIS_URL=redis_server.url)
    redis_server.wait_for_workers(4)
    error = keyless.run(*train(), status=2, TGRPO_REDIS_URL=redis_server.url, **standin.environment()).err
    assert all(name in error for name in (*names, "rollout worker"))

    with (keyless.folder / "datasets/train.jsonl").open("a") as file:
        file.write("{broken\n")
    assert "line 17" in keyless.run(*train(), status=2, **standin.environment()).err
    assert not standin.world.calls


def test_a_dry_run_forecasts_and_pays_for_nothing(hosted, standin):
    del hosted.environment["JINA_API_KEY"], hosted.environment["JINA_RATE_LIMIT_RPM"]
    shown = hosted.run("train", "--base-model", MODEL, "--dry-run", *settings(prices__judge__call=0.01)).out
    expected = (
        f'policy.base_model = "{MODEL}"',
        "1,280 rollouts and at most 4,480 matches",
        "44.8000 USD",
        "20 requests a minute",
    )
    assert all(text in shown for text in expected)
    assert "policy.lora_rank" not in shown
    assert "policy.lora_rank = 32" in hosted.run("train", "--base-model", MODEL, "--all-settings").out
    assert not standin.world.calls
    assert not (hosted.folder / "outputs").exists()


def test_the_doctor_tries_each_service_and_one_rollout_and_names_what_is_wrong(hosted, standin):
    arguments = ["doctor", "--base-model", MODEL]
    shown = hosted.run(*arguments).out
    assert ("FAIL" in shown, "ok rollout the base model answered (format: ok" in " ".join(shown.split())) == (
        False,
        True,
    )
    assert standin.world.calls == {"sample": 3, "judge": 2, "search": 2, "reader": 1}
    standin.world.script["search"].append(Answer({"error": {"message": "Insufficient Balance"}}, 402))
    (failure,) = (line for line in hosted.run(*arguments, status=2).out.splitlines() if "FAIL" in line)
    assert "search" in failure
    assert "top it up" in failure


def test_the_command_that_a_budget_stop_prints_goes_on(hosted):
    said = hosted.run(*train(steps=1, questions=1, budget__max_calls=18), status=3).err
    hosted.run(*shlex.split(said.rpartition("run: tgrpo ")[2]))
    assert len(hosted.metrics()) == 1


@pytest.mark.slow
def test_a_keyless_coordinator_shows_what_it_waits_for(keyless, standin, redis_server):
    keyless.environment["TGRPO_REDIS_URL"] = redis_server.url
    keyless.environment["JINA_READER_BASE_URL"] = standin.environment()["JINA_READER_BASE_URL"]
    keyless.write_questions()
    coordinator = keyless.start(*train(steps=1))
    wait_until((keyless.run_folder() / "status.json").exists)
    assert "Start one with `tgrpo worker rollout`" in keyless.run("status", "run").out
    keyless.start("worker", "all", **standin.environment())
    coordinator.ends_with(0)
    assert "FAIL" not in keyless.run("doctor", "--base-model", MODEL).out


def test_rank_answers_in_order_and_pays_once(hosted, standin):
    searched = (
        '<think>a</think><call_tool name="google_search">q</call_tool><tool_output>r</tool_output><think>b</think>'
    )
    answers = ["[[q=-3.00 #a]]", "[[q=+3.00 #b]]", "", "[[q=+0.00 #c]]"]
    transcripts = [f"{searched}<answer>same</answer>", f"stray {searched}<answer>same</answer>"]
    file = write_jsonl("groups.jsonl", [{"query": "a", "answers": answers}, {"query": "b", "transcripts": transcripts}])
    first, second = map(json.loads, (output := hosted.run("rank", file).out).splitlines())
    assert (first["rewards"], first["requests"]) == (pytest.approx([1 / 3, 1, 0, 2 / 3]), 4)  # one is a rematch
    assert (second["rewards"], second["format"], second["answers"]) == ([1.5, 0.5], [1, 0], ["same", "same"])
    assert (hosted.run("rank", file).out, standin.world.calls["judge"]) == (output, 4)


@pytest.mark.parametrize("has_prompt", [True, False])
def test_a_run_from_the_recipes_folder_keeps_its_prompt_and_goes_beside_the_old_run(hosted, has_prompt):
    flags = {"run_name": "old", "output_dir": "outputs/old", "base_model": MODEL, "swanlab_mode": "disabled"}
    sizes = {"questions_per_batch": 1, "group_size": 2}
    file = write_jsonl("outputs/old/checkpoint-step-1.json", [{"step": 1, "state_path": None, "config": flags | sizes}])
    if has_prompt:
        (hosted.folder / "train.py").touch()
        (hosted.folder / "prompt.txt").write_text("Their way to <call_tool>.")
    error = hosted.run("train", "--resume", file, "--run-name", "new", "--max-steps", 2).err
    assert hosted.checkpoint(2, "new")["system_prompt"].startswith("Their way") == has_prompt
    assert ("prompt.txt, which was not found" in error) != has_prompt
    assert "2 of 2" in hosted.run("status", "new").out
