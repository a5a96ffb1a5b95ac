"""`tgrpo init`, and the commands that it prints."""

import os
import shlex
from pathlib import Path

import pytest

from tests.agents import plain_agent
from tests.harness import read_jsonl, write_jsonl
from tests.standin import MODEL
from tests.standin.teacher import teacher
from tgrpo.api.init import Wishes, plan_project
from tgrpo.core.errors import InputError
from tgrpo.session.configuring import Invocation
from tgrpo.session.project import fitting
from tgrpo.tools.retrieval.index_folder import documents_in
from tgrpo.training.demo.world import make_world

WITH_RUBRICS = [{"query": f"Why {n}?", "rubrics": ["Says why."]} for n in range(10)]


def write_documents(folder, count=12):
    Path(folder).mkdir()
    for town in make_world().towns[:count]:
        Path(folder, f"{town.name}.md").write_text(f"# {town.name}\n\n{town.page.text}")
    return Path(folder)


def planned(documents=None, data=None, agent=None, **others):
    chosen = {"name": "agent", "agent_command": None, "language": None, "backend": "", "model": "", "judge": ""}
    wishes = Wishes(documents=documents, data=data and Path(data), agent=agent, **chosen | others)
    return plan_project(Invocation.from_python(None, None), wishes)


def next_commands(process):
    return [shlex.split(line)[1:] for line in process.out.partition("Next, run:\n")[2].splitlines()]


def teaching_and_judging(standin):
    """Matches and grades by rubrics go to the stand-in's judge, and all else to the teacher."""

    def reply(request):
        text = request.body.replace(b"\\", b"")
        return None if b'"winner' in text or (b'{"scores"' in text and b"Claim 1" not in text) else teach(request)

    teach, standin.world.intercept["judge"] = teacher(), reply


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch, tmp_path):
    monkeypatch.setattr(fitting, "_local_hardware", lambda: ("cpu", 0))
    monkeypatch.setenv("HOME", str(tmp_path))  # where `trio login` keeps its key


@pytest.mark.parametrize(
    ("keys", "gigabytes", "has_questions", "expected", "asks_for"),
    [
        ([], 0, False, ("local", MODEL, "openai"), ["OPENAI_API_KEY"]),
        ([], 0, True, ("local", MODEL, "openai"), ["OPENAI_API_KEY"]),
        ([], 24, True, ("local", "Qwen/Qwen3-4B", "local"), []),
        (["OPENROUTER_API_KEY"], 12, False, ("local", "Qwen/Qwen3-1.7B", "openrouter"), []),
        (["PYTRIO_API_KEY"], 0, True, ("trio", "Qwen/Qwen3.5-4B", "local"), []),
        (["PYTRIO_API_KEY", "TOURNAMENT_JUDGE_API_KEY"], 2, True, ("trio", "Qwen/Qwen3.5-4B", "jev"), []),
        (["TINKER_API_KEY", "OPENAI_API_KEY"], 0, False, ("tinker", "Qwen/Qwen3-8B", "openai"), []),
        (["PYTRIO_API_KEY", "OPENAI_API_KEY"], 80, False, ("local", "Qwen/Qwen3-4B", "openai"), []),
    ],
)
def test_a_project_fits_what_is_at_hand_and_judges_with_evidence(
    monkeypatch, keys, gigabytes, has_questions, expected, asks_for
):
    os.environ.update(dict.fromkeys(keys, "a-secret-key"))
    monkeypatch.setattr(fitting, "_local_hardware", lambda: ("cuda", gigabytes * 10**9))
    new = planned(write_documents("docs", 2), write_jsonl("asked.jsonl", WITH_RUBRICS) if has_questions else None)
    config = new.config
    assert (config.policy.backend, config.policy.base_model, config.judge.backend) == expected
    assert (list(new.project.fit.unset), config.judge.sees) == (asks_for, "trajectory")
    assert bool(config.reward.support_weight) == (config.judge.backend == "local")
    assert bool(config.budget.max_cost or config.budget.max_tokens) == (expected[::2] != ("local", "local"))
    assert len(new.next_commands()) <= 3
    assert "a-secret-key" not in "".join(new.project.files().values())


def test_nothing_is_overwritten_and_a_refusal_leaves_nothing():
    mine = {name: f"my {name}" for name in ("prompt.txt", "checks.py", ".env.example")}
    for name, text in mine.items():
        Path(name).write_text(text)
    with pytest.raises(InputError, match="has one document"):
        list(planned(write_documents("one", 1)).write(lambda progress: None))
    new = planned(docs := write_documents("docs", 3))
    assert "Kept your .env.example." in list(new.write(lambda progress: None))
    assert {name: Path(name).read_text() for name in mine} == mine
    assert (new.config.rollout.system_prompt, new.config.reward.functions) == (
        "agent-prompt.txt",
        ("agent-checks.py:brief",),
    )
    with pytest.raises(InputError, match=r"agent\.toml exists"):
        planned(docs)


def test_copies_of_a_question_are_held_out_together():
    data = write_jsonl("asked.jsonl", [*WITH_RUBRICS, *({"query": row["query"].upper()} for row in WITH_RUBRICS)])
    list(planned(data=data, agent=f"{plain_agent.__file__}:run").write(lambda progress: None))
    train, held = (
        {row["query"].lower() for row in read_jsonl(f"datasets/agent/{n}.jsonl")} for n in ("train", "held-out")
    )
    assert (len(train), len(held), train & held) == (8, 2, set())


@pytest.mark.parametrize(
    ("wishes", "message"),
    [
        ({}, "Give a folder of documents"),
        ({"agent": "agent.py:run"}, "your agent with its questions"),
        ({"documents": Path("absent")}, "absent does not exist"),
        ({"documents": Path(), "agent": "absent.py:run"}, "absent.py does not exist"),
        ({"documents": Path(), "agent": f"{plain_agent.__file__}:absent"}, "has no function absent"),
        ({"documents": Path(), "name": "../up"}, "--name"),
        ({"documents": Path(), "judge": "gpt-5"}, "write openai:MODEL"),
    ],
)
def test_what_cannot_work_is_refused(wishes, message):
    with pytest.raises(InputError, match=message):
        planned(**wishes)


def test_a_dry_run_shows_the_config_and_the_cost_and_writes_nothing(keyless):
    docs, before = write_documents("docs", 2), set(Path().iterdir())
    shown = keyless.run("init", docs, "--backend", "trio", "--dry-run").out
    assert ('search = "corpus"' in shown, " USD, without sampler, trainer (no price)" in shown) == (True, True)
    assert set(Path().iterdir()) - {Path("home")} == before


@pytest.mark.slow
@pytest.mark.parametrize("has_an_agent", [False, True])
def test_four_commands_reach_a_trained_and_evaluated_agent(keyless, standin, has_an_agent):
    """On a hosted trainer. tests/integration/test_journeys.py has the same with a real model."""
    keyless.environment |= {k: v for k, v in standin.environment().items() if k.startswith(("PYTRIO", "OPENAI"))}
    teaching_and_judging(standin)
    start = [write_documents("docs")]
    if has_an_agent:
        start = ["--agent", f"{plain_agent.__file__}:run", "--data", write_jsonl("asked.jsonl", WITH_RUBRICS)]
    commands = next_commands(keyless.run("init", *start, "--base-model", MODEL))
    assert [command[0] for command in commands] == ["data", "train", "eval"]
    assert f"`tgrpo data {commands[0][1]}`" in keyless.run(*commands[1], "--dry-run", status=2).err
    if has_an_agent:
        assert "the base model" in keyless.run("doctor", "--config", "agent.toml", status=2).out
    commands[1] += ["--max-steps", 2]
    *_, evaluation = (keyless.start(*command).ends_with(0, seconds=600) for command in commands)
    assert evaluation.out.count("rubric_score") >= 1
    assert len(keyless.metrics("agent")) == 2
    assert "keeps these settings" not in keyless.run(*commands[1], "--dry-run").err
    assert len(list(Path("outputs/evaluations").glob("*/agent-step-*/summary.json"))) == 2
    assert any(b"result" in request.body and b"winner" in request.body for request in standin.world.requests["judge"])


def test_questions_among_the_documents_are_not_indexed_and_their_answers_are_shown_to_the_judge():
    data = write_documents("docs", 2) / "questions.csv"
    data.write_text("question,answer\nWhat is it?,A secret\nAnd that?,Another secret\nAnd this?,A third secret\n")
    list((new := planned(Path("docs"), data)).write(lambda progress: None))
    assert [("secret" in each.text) for each in documents_in(Path("datasets/agent/index"))] == [False, False]
    assert (new.config.judge.show_references, new.config.data.questions_per_batch) == (True, 2)


def test_the_documents_language_is_guessed():
    Path("docs").mkdir()
    for name in "ab":
        Path(f"docs/{name}.txt").write_text(f"Der Fluss {name} ist lang, und die Stadt liegt an ihm. " * 9)
    assert "Their language was taken to be de." in list(planned(Path("docs")).write(lambda progress: None))
