"""Questions and transcripts from a teacher."""

import re
from pathlib import Path

import pytest

from tests.harness import read_jsonl, settings, train, write_jsonl
from tests.standin import MODEL, Answer
from tests.standin.judges import chat_reply
from tests.standin.teacher import teacher
from tgrpo.tools.retrieval.building import build_index
from tgrpo.training.demo.world import make_world

CORPUS = {"tools__search": "corpus", "tools__index": "index"}


@pytest.fixture
def user(hosted, standin):
    pages = [town.page for town in make_world().towns[:10]]
    build_index([*pages, pages[0].model_copy(update={"url": "copy"})], Path("index"))
    standin.world.intercept["judge"] = teacher()
    return hosted


def test_questions_are_split_by_document_budgeted_and_bought_once(user, standin):
    command = ["data", "questions", "index", "--output", "q", "--held-out", 0.2]
    assert "budget" in user.run(*command, "--count", 15, *settings(budget__max_calls=1), status=3).err
    user.run(*command, "--count", 15)
    Path("q/train.jsonl").write_text(edited := Path("q/train.jsonl").read_text().replace("What", "My edit", 1))
    assert "q/train.jsonl has been edited" in user.run(*command, "--count", 40, status=2).err
    assert Path("q/train.jsonl").rename("mine.jsonl").read_text() == edited
    assert "24 model-written questions, not 32" in user.run(*command, "--count", 40).err
    assert len(standin.world.requests["judge"]) == 10
    sides = [read_jsonl(f"q/{name}.jsonl") for name in ("train", "held-out")]
    assert [len({row["document"] for row in rows}) for rows in sides] == [8, 2]
    assert len({row["document"] for rows in sides for row in rows} - {"copy"}) == 10
    assert all(row["rubrics"] and row["answers"] and row["written_by"] == "model: gpt-4.1" for row in sides[0])
    assert "tgrpo did not write it" in user.run("data", "questions", "index", "--output", "datasets", status=2).err


def test_questions_that_the_index_cannot_answer_are_left_out(user, standin):
    unfindable = {"question": "What does it say about that?", "answer": "The river", "rubrics": ["Names it."]}
    invented = {"question": "Which river flows there?", "answer": "The Zambezi Delta", "rubrics": ["Names it."]}
    standin.world.intercept["judge"] = teacher(first=[unfindable, invented])
    said = user.run("data", "questions", "index", "--output", "q", "--held-out", 0, "--count", 9).err
    assert "6 questions were left out" in said
    assert [row["query"].startswith("What is the") for row in read_jsonl("q/train.jsonl")] == [True] * 3


def test_sound_transcripts_are_kept_and_warm_start_a_run(user, standin):
    town = make_world().towns[0]
    asked = [f"What is the river of {town.name}?", "Hello?", f"What is the volcano of {town.name}?"]
    write_jsonl("asked.jsonl", [{"question": question} for question in asked])
    command = ["data", "transcripts", "asked.jsonl", *settings(policy__base_model=MODEL, **CORPUS)]
    for _ in range(2):
        left_out = "1 for text_outside_tags, 1 for claims that their tool results do not support"
        assert (
            f"1 model-written transcripts. Left out: {left_out}." in user.run(*command, TOURNAMENT_JUDGE_API_KEY="").err
        )
    assert len(standin.world.requests["judge"]) == 7
    (row,) = read_jsonl("datasets/warm-start.jsonl")
    assert row["transcript"].endswith(f"<think>Found.</think><answer>{town.sentence('river')}</answer>")
    assert town.page.text in row["transcript"]
    assert "made up" not in row["transcript"]
    user.run(*train(steps=0, warm_start__path="datasets/warm-start.jsonl", **CORPUS))
    assert user.checkpoint(0)["state_path"]


def test_a_reply_that_the_teachers_limit_cut_off_names_that_limit_and_is_asked_again(user, standin):
    write_jsonl("asked.jsonl", [{"question": f"What is the river of {make_world().towns[0].name}?"}])
    command = ["data", "transcripts", "asked.jsonl", *settings(policy__base_model=MODEL, **CORPUS)]
    standin.world.script["judge"].append(Answer(chat_reply("<think>Let me", finish="length")))
    advice = re.search(r"--set (teacher\.max_output_tokens=\d+)", user.run(*command, status=3).err)[1]
    assert "1 model-written transcripts" in user.run(*command, "--set", advice).err


def test_a_teacher_is_told_the_format_that_a_short_prompt_leaves_out(user, standin):
    Path("short.txt").write_text("Search, then answer.")
    small = settings(
        policy__base_model=MODEL, rollout__system_prompt="short.txt", rollout__max_turn_tokens=80, **CORPUS
    )
    user.run("data", "questions", "index", "--count", 3, "--transcripts", 1, *small)
    (told,) = {r.json["messages"][0]["content"] for r in standin.world.requests["judge"] if b"then answer" in r.body}
    assert all(part in told for part in ('<call_tool name="google_search">', "<answer>", "under 40 words"))
    assert len(read_jsonl("datasets/questions/warm-start.jsonl")) == 1
