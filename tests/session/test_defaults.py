"""What is trained is what was given, held out means never trained on, and settings are layered by one rule."""

import json
import shutil
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.conftest import file_with
from tests.harness import ROOT, read_jsonl, settings, train, write_jsonl
from tests.standin import MODEL
from tgrpo.core.errors import InputError
from tgrpo.core.records import Commit, Question, Weights
from tgrpo.data.held_out import fingerprint
from tgrpo.data.order import drawn
from tgrpo.data.questions import read_questions
from tgrpo.session.benchmark_run import EvaluationOptions
from tgrpo.session.configuring import Invocation
from tgrpo.session.evaluation_plan import plan_evaluations
from tgrpo.session.policy import policy_to_evaluate
from tgrpo.session.training_plan import plan_training
from tgrpo.training.checkpoints import checkpoint_content
from tgrpo.training.demo.world import make_world, warm_start_rows

RELEASED = ROOT / "tests/released"


def config_of(name=None, **values):
    return Invocation.from_python(name, {key.replace("__", "."): value for key, value in values.items()}).config()


def questions(count):
    return [Question(id=str(number), query=f"Question {number}?") for number in range(count)]


def ids(workspace, name="run"):
    return [line["id"] for line in read_jsonl(workspace.run_folder(name) / "judge.jsonl")]


@given(st.integers(1, 40), st.integers(1, 9), st.integers(0, 99), st.booleans())
def test_each_question_is_drawn_once_before_any_is_drawn_twice(count, size, seed, shuffle):
    config = config_of(data__questions_per_batch=size, policy__seed=seed, data__shuffle=shuffle)
    draws = [q.id for step in range(3 * count) for q in drawn(questions(count), config, step * size, size)]
    assert [q.id for q in drawn(questions(count), config, 0, len(draws))] == draws
    assert all(len(set(draws[start : start + count])) == count for start in range(0, len(draws), count))


def test_the_order_is_shuffled_by_the_seed_and_anew_in_each_pass():
    first, second = (drawn(questions(40), config_of(), cursor, 40) for cursor in (0, 40))
    assert min(Counter(int(question.id) < 20 for question in first[:24]).values()) > 6  # law, then medicine
    assert second != first != drawn(questions(40), config_of(policy__seed=1), 0, 40)


@pytest.mark.parametrize("name", ["recipe", "paper"])
def test_the_published_configs_follow_the_file_and_leave_nothing_out(name):
    assert drawn(questions(15), config_of(name), 0, 24) == (2 * questions(15))[:24]


@pytest.mark.slow
def test_a_run_keeps_its_order_and_its_budget_and_holds_out_only_what_it_never_draws(hosted, standin):
    rows = read_jsonl(hosted.write_questions(5))
    write_jsonl("val.jsonl", [{"query": row["query"].upper().replace(" ", "  ")[:-1], "answer": "x"} for row in rows])
    hosted.run(*train(steps=1, group=2, shuffle=True, budget__max_calls=900))
    config = file_with("more.toml", 'run.max_steps = 2\nvalidation.path = "val.jsonl"')
    assert "4 of the 5 questions" in hosted.run("train", "--run-name", "run", "--config", config).err
    assert ids(hosted) == [f"q{q.id}" for q in drawn(questions(5), config_of(), 0, 4)]
    assert hosted.checkpoint(2)["settings"]["budget.max_calls"] == 900
    validated = read_jsonl(hosted.run_folder() / "validation.jsonl")[-1]["metrics"]
    assert [validated[f"validation/{name}"] for name in ("questions", "left_out", "trained_on")] == [1, 4, 0]
    assert "none is held out" in hosted.run("train", "--run-name", "run", "--max-steps", 3, status=2).err

    hosted.run("export", "run", "--output", "agent")
    assert "Held-out win rate" in Path("agent/README.md").read_text()
    for checkpoint, left_out in (("outputs/run/checkpoint-step-1.json", 2), ("agent", 4)):
        (plan,) = planned("val.jsonl", checkpoint)
        assert (len(plan.cases), plan.facts["left_out_as_trained"]) == (5 - left_out, left_out)

    cleared = {"budget.max_calls": None, "run.name": "run"}
    assert not plan_training(Invocation.from_python(None, cleared), dry_run=True).inputs.config.budget.max_calls


def planned(file, checkpoint, **values):
    invocation = Invocation.from_python(None, values)
    return plan_evaluations(invocation, [file], EvaluationOptions(Path(checkpoint)), dry_run=True)


def test_an_earlier_releases_checkpoint_knows_what_it_trained_on():
    shutil.copytree(RELEASED / "run-format-1", "run")
    write_jsonl("asked.jsonl", [{"query": f"what is known about topic {n}", "answer": "x"} for n in range(3)])
    assert [case.question.id for case in planned("asked.jsonl", "run")[0].cases] == ["2"]
    write_jsonl("asked.jsonl", read_jsonl("asked.jsonl")[:2])
    with pytest.raises(InputError, match=r"none is held out.*--set validation\.include_trained=true"):
        planned("asked.jsonl", "run")
    assert len(planned("asked.jsonl", "run", **{"validation.include_trained": True})[0].cases) == 2


def test_the_warm_start_counts_as_training_and_a_transcript_past_the_window_is_named(hosted, standin):
    rows = warm_start_rows(make_world())[:2]
    long = rows[1] | {"transcript": rows[1]["transcript"].replace("</answer>", " word" * 3000 + "</answer>")}
    arguments = train(steps=0, warm_start__path=write_jsonl("warm.jsonl", [rows[0], long]))
    standin.trio.trainer_length = 2000
    assert "warm.jsonl, line 2: with its prompt" in hosted.run(*arguments, status=2).err
    assert not standin.trio.losses
    write_jsonl("warm.jsonl", rows)
    hosted.run(*arguments)
    with pytest.raises(InputError, match="none is held out"):
        planned("warm.jsonl", "run")


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("What's e-mail?", "WHATS  email", True),
        ("为什么？", "为什么?", True),
        ("2+2?", "22?", False),
        ("?", "!", False),
    ],
)
def test_copies_differ_only_in_case_spaces_and_punctuation(one, other, same):
    assert (fingerprint(Question(id="", query=one)) == fingerprint(Question(id="", query=other))) == same


@pytest.mark.parametrize("column", ["grading_rubric", "Evaluation Criteria", "rubrcs", "grading notes"])
def test_rubrics_under_another_name_are_used_unless_there_are_two_candidates(column):
    row = {"question": "Why?", column: "Names the Moon.", "rubric_id": "r7", "grading_model": "m", "lubricant": "oil"}
    (question,) = read_questions(write_jsonl("one.jsonl", [row]))
    assert [rubric.description for rubric in question.rubrics] == ["Names the Moon."]
    with pytest.raises(InputError, match=r"line 1: .* all look like rubrics.*--set data\.columns\.rubrics="):
        read_questions(write_jsonl("two.jsonl", [row | {"old_checklist": "Is short."}]))


def test_both_windows_cap_a_rollout_so_that_each_is_trained_whole(hosted, standin):
    standin.trio.trainer_length = 2200
    hosted.run(*train(steps=1, questions=4))
    (step,), rollouts = hosted.metrics(), read_jsonl(hosted.run_folder() / "rollout-step-1.jsonl")
    assert (step["train/cut_examples"], step["rollout/finish_max_response_tokens"] > 0) == (0, True)
    assert step["train/examples"] == sum(bool(rollout["advantage"]) for rollout in rollouts)


def test_a_step_whose_trainer_and_sampler_disagree_is_not_committed(hosted, standin, lower_trainer_logprobs):
    apply = standin.trio.apply
    lower_trainer_logprobs(8)
    assert "differ from the sampler's by 8.00 nats" in hosted.run(*train(steps=1), status=3).err
    assert (hosted.metrics(), standin.trio.saves) == ([], {})
    standin.trio.apply = apply
    hosted.run(*train(steps=1))
    assert (len(hosted.metrics()), standin.world.bought_again()) == (1, {})


def test_flags_beat_the_config_file_which_beats_the_checkpoint():
    shutil.copytree(RELEASED / "index-format-2", "index")
    trained = config_of(
        tools={"search": "corpus", "index": "index", "results": 5},
        rollout={"max_turns": 3, "max_tool_calls": 2},
        judge={"backend": "openai", "model": "theirs"},
        policy__base_model=MODEL,
    )
    file_with("checkpoint.json", json.dumps(checkpoint_content([Commit(weights=Weights())], trained, "Hi.", Path())))
    file_with(
        "mine.toml", "budget.max_calls = 9\nrollout = {max_turns = 4, max_tool_calls = 4}\npolicy.base_model = 'b'"
    )
    flags = {"rollout.max_turns": 5, "judge.backend": "jev"}
    config = policy_to_evaluate(Invocation.from_python("mine.toml", flags), Path("checkpoint.json")).config
    assert (config.tools, config.policy.base_model, config.judge.model) == (trained.tools, MODEL, "jev-1.14.0")
    assert (config.budget.max_calls, config.rollout.max_tool_calls, config.rollout.max_turns) == (9, 4, 5)


def test_a_run_of_an_earlier_release_goes_on_in_file_order_and_as_it_read_its_data(hosted, standin):
    shutil.copytree(RELEASED / "run-format-1", hosted.run_folder())
    hosted.run("train", "--run-name", "run", "--max-steps", 4, *settings(swanlab__mode="disabled"))
    assert ids(hosted) == ["q0", "q1", "q2", "q3"]
    assert hosted.checkpoint(4)["settings"]["data.shuffle"] is False


def test_the_local_judge_is_refused_for_questions_without_rubrics():
    write_jsonl("datasets/train.jsonl", [{"query": "Why?"}])
    with pytest.raises(InputError, match="question 0 has no rubrics"):
        plan_training(Invocation.from_python(None, {"judge.backend": "local"}), dry_run=True)


def test_replies_that_are_all_cut_off_are_not_well_formed_and_the_log_says_so(hosted):
    said = hosted.run(*train(steps=1, questions=1, group=2, task__kind="chat", rollout__max_response_tokens=3)).err
    assert (hosted.metrics()[0]["reward/format"], "were cut off" in said) == (0, True)


@pytest.mark.parametrize("outputs", ["outputs", "/elsewhere"])
def test_a_checkpoint_searches_its_own_projects_index_from_any_directory(monkeypatch, tmp_path, outputs):
    for project in ("b", "a"):
        shutil.copytree(RELEASED / "index-format-2", tmp_path / project / "index")
    monkeypatch.chdir(tmp_path / "a")
    trained = config_of(tools={"search": "corpus", "index": "index"}, run__output_dir=outputs)
    content = checkpoint_content([Commit(weights=Weights())], trained, "", Path())
    write_jsonl("outputs/run/checkpoint-step-0.json", [content])
    monkeypatch.chdir(tmp_path / "b")
    config = policy_to_evaluate(Invocation.from_python(None, None), Path("../a/outputs/run")).config
    assert Path(config.tools.index) == tmp_path.resolve() / "a/index"
