"""A run that would learn nothing, or learn from a service's fault, says so or is kept from it."""

import json

import pytest

from tests.harness import read_jsonl, train, write_jsonl
from tests.standin import MODEL, Answer
from tests.standin.judges import chat_reply
from tests.standin.world import refusal

PAIR = {
    "query": "Why does the Orla ferry stop in March?",
    "rubrics": ["Names the ice."],
    "answers": ["River ice.", "Nobody knows."],
}
CHAT_JUDGE = ["--set", "judge.backend=openai", "--set", "judge.model=m"]


def always_first(request):
    return Answer({"answers": {"winner": {"choice": "1"}}})


def test_a_model_that_never_answers_is_shown_by_the_doctor_warned_of_and_stopped(hosted, standin):
    standin.trio._turn = lambda calls, rng: "I would rather chat.</think>Hello there."
    shown = hosted.run("doctor", "--base-model", MODEL).out
    assert all(
        words in shown for words in ("WARN rollout", "gave no answer", "Hello there.", "with the better answer second")
    )

    error = hosted.run(*train(steps=5), status=3).err
    warning = error.partition("Nothing is being learned in step 1: ")[2].splitlines()[0]
    assert all(words in warning for words in ("8 of 8 answers are blank", "text_outside_tags", "Hello there."))
    assert (len(hosted.metrics()), error.count("Nothing is being learned")) == (3, 1)
    hosted.run(*error.rpartition("run: tgrpo ")[2].split())
    assert [step["reward/steps_without_signal"] for step in hosted.metrics()] == [1, 2, 3, 4, 5]


def test_a_judge_that_always_picks_the_first_is_counted_and_teaches_nothing(hosted, standin):
    standin.trio._turn = lambda calls, rng: f"Hm.</think><answer>{rng.random()}</answer>"
    standin.world.intercept["judge"] = always_first
    assert "picked the same position" in hosted.run(*train(steps=1, group=8)).err
    (step,) = hosted.metrics()
    assert (step["reward/one_position_groups"], step["train/examples"], step["judge/comparisons"]) == (2, 0, 56)
    assert {line["no_signal"] for line in read_jsonl(hosted.run_folder() / "judge.jsonl")} == {"one_position"}
    assert "picked the first answer in both orders" in hosted.run("doctor", "--base-model", MODEL).out


@pytest.mark.parametrize("backend", ["trio", "tinker"])
def test_a_sampler_that_runs_past_the_end_token_costs_the_policy_nothing(hosted, standin, backend):
    standin.trio.after_the_end = "\n<|im_start|>user\nAnd more?"
    hosted.run(*train(steps=1, policy__backend=backend, optimizer__mini_batches=2))
    (step,) = hosted.metrics()
    assert (step["reward/has_answer"] > 0.5, step["train/ratio_max"], step["train/ratio_mean"]) == (True, 1, 1)
    trained = standin.trio.audit(hosted.checkpoint(1)["state_path"].replace("tinker:", "trio:"))
    assert (trained["examples"] > 0, trained["spans_never_sampled"]) == (True, 0)


def test_an_empty_balance_at_tinker_stops_the_run_with_its_cause(hosted, standin):
    standin.world.intercept["tinker"] = lambda request: request.path.endswith("/asample") and refusal(402)
    assert "balance is empty" in hosted.run(*train(steps=1, policy__backend="tinker"), status=3).err


def test_a_wait_for_capacity_at_trio_is_said_and_ends_with_the_runs_patience(hosted, standin):
    full = refusal(429, "actor_capacity_exceeded")
    standin.world.intercept["control"] = lambda request: request.path.endswith("training-runs") and full
    assert (
        "no free capacity, so the run waits" in hosted.run(*train(steps=1, pipeline__patience_seconds=1), status=3).err
    )
    del standin.world.intercept["control"]
    hosted.run(*train(steps=1))
    assert not standin.world.bought_again()


def test_steps_at_a_learning_rate_of_zero_are_refused_before_spending(hosted, standin):
    assert "optimizer.decay_steps=500" in hosted.run("train", "--config", "grace", "--max-steps", 500, status=2).err
    assert not standin.world.calls


def test_skipping_covers_a_flagged_match_but_never_an_empty_balance_or_a_setting(hosted, standin):
    file, skipping = write_jsonl("pair.jsonl", [PAIR]), ["--set", "pipeline.skip_unjudgeable=true"]
    standin.world.intercept["judge"] = lambda _: refusal(403, message="Your input was flagged")
    assert "flagged" in json.loads(hosted.run("rank", file, *CHAT_JUDGE, *skipping).out)["skipped"]
    standin.world.intercept["judge"] = lambda _: refusal(400, message="Your credit balance is too low")
    assert "balance is empty" in hosted.run("rank", file, *CHAT_JUDGE, *skipping, status=3).err

    standin.world.requests["judge"].clear()
    standin.world.intercept["judge"] = lambda request: Answer(
        chat_reply('{"winners": 1}')
        if request.json.get("thinking") == {"type": "disabled"}
        else chat_reply("", finish="length")
    )
    assert "skip_unjudgeable" not in hosted.run("rank", file, *CHAT_JUDGE, status=3).err
    ranked = json.loads(hosted.run("rank", file, *CHAT_JUDGE, "--set", "judge.extra_body.thinking.type=disabled").out)
    assert (ranked["rewards"], len(standin.world.requests["judge"])) == ([0.5, 0.5], 3)
