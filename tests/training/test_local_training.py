"""Real training through the queue, with the local model, corpus search and the local judge."""

import json
import sqlite3
from collections import Counter

import pytest
import safetensors.numpy

from tests.harness import settings, write_jsonl
from tgrpo.agents.tasks.format_rules import read_entry
from tgrpo.core.records import Entry, Rollout, Weights
from tgrpo.data.documents import read_documents
from tgrpo.data.questions import read_questions
from tgrpo.models.tags import split_transcript
from tgrpo.tools.retrieval.corpus import Corpus
from tgrpo.training.demo.measure import measure_one
from tgrpo.training.demo.world import balanced_rows, make_world, warm_start_rows
from tgrpo.training.outputs import set_aside


def adapter(workspace, step, name):
    return safetensors.numpy.load_file(f"{workspace.checkpoint(step, name)['state_path']}/adapter_model.safetensors")


def same(one, other):
    return all((one[name] == other[name]).all() for name in one)


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_stopping_and_resuming_gives_the_weights_of_not_stopping(local):
    """A short warm start, two steps in one go, then the second step again from a restored state."""
    write_jsonl("warm.jsonl", warm_start_rows(make_world())[:24])
    small = settings(
        validation__path="",
        optimizer__mini_batches=1,
        warm_start__path="warm.jsonl",
        warm_start__epochs=1,
        warm_start__batch_size=1,
        policy__lora_layers=8,
        reward__overlong_after=1,  # lengths differ, so a step has signal even when the judge ties every answer
    )
    arguments = [
        "train",
        "--config",
        "demo-two-facts",
        "--run-name",
        "demo",
        "--questions-per-batch",
        1,
        "--save-every",
        1,
        "--max-steps",
        2,
        *small,
    ]
    local.run(*arguments)
    assert all(step["train/examples"] and step["train/ratio_max"] < 1.01 for step in local.metrics("demo"))
    straight = adapter(local, 2, "demo")
    assert not same(straight, adapter(local, 1, "demo"))

    # As if stopped just after step 1's commit, with step 2's rollouts journalled. The folder moves, too.
    local.run_folder("demo").rename(local.run_folder("moved"))
    with sqlite3.connect(local.run_folder("moved") / "journal.sqlite") as journal:
        journal.execute("DELETE FROM commits WHERE step = 2")
        journal.execute("DELETE FROM results WHERE job LIKE 'step-2/update%'")
    before = local.checkpoint(2, "moved")["state_path"]
    set_aside(local.run_folder("moved"), 1, "undone")
    local.run(*arguments, "--run-name", "moved")
    assert local.checkpoint(2, "moved")["state_path"][-6:] != before[-6:]
    assert same(straight, adapter(local, 2, "moved"))


def test_the_demos_towns_do_not_leak_and_its_warm_start_is_in_good_form():
    world = make_world()
    splits = [{ask.town.name for ask in asks} for asks in (world.warm_start, world.train, world.held_out)]
    assert len(set.union(*splits)) == sum(map(len, splits))
    assert len({ask.question.id for ask in world.held_out}) == 72
    assert {read_entry(split_transcript(row["transcript"])).format for row in warm_start_rows(world)} == {"ok"}


def test_the_demos_measure_wants_each_value_under_its_own_topic():
    ask = make_world().held_out[0]
    (one, two), facts = ask.topics, ask.town.facts

    def measured(answer):
        row = measure_one(ask, Rollout(weights=Weights(), calls=(), entry=Entry(answer=answer)))
        return row["recall"], row["exact"], row["unasked"], row["wrong"]

    assert measured(f"The {one} is {facts[one]} and the {two} is {facts[two]}.") == (1, True, 0, 0)
    assert measured(ask.town.page.text) == (1, False, 3, 0)
    assert measured(f"The {one} is {facts[one]}. The {one} is {facts[two]}.") == (0.5, False, 0, 1)


def test_real_articles_can_be_searched_with_real_questions(keyless, public_data):
    articles = public_data / "deep_research_bench/sample_articles.jsonl"
    keyless.run("data", "index", articles, "--output", "index")
    corpus, documents = Corpus(keyless.folder / "index"), read_documents(articles)[0]
    prompts = [json.loads(line)["prompt"] for line in articles.read_bytes().splitlines()]
    found = [
        corpus.find(prompt, 1)[0].document == document.url for prompt, document in zip(prompts, documents, strict=True)
    ]
    assert min(sum(found[:50]), sum(found[50:])) >= 45  # Chinese, then English
    assert corpus.find(read_questions(public_data / "train_new_val_05.parquet")[0].query, 3)


def test_the_demos_warm_start_says_nothing_of_which_fact_to_tell():
    rows = balanced_rows(make_world(facts=1))
    pairs = Counter((row["query"].split()[3], row["transcript"].rpartition("The ")[2].split()[0]) for row in rows)
    assert (len(pairs), set(pairs.values())) == (25, {3})
