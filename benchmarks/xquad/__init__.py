"""RL on people's questions, from XQuAD in English, beside supervised training. Real training: about an hour.

TGRPO_TEST_DATA names the data's folder. The runs stay in outputs/xquad, so the same command continues them.
"""

import json
import os
import random
from pathlib import Path

from benchmarks.rig import header, row
from benchmarks.xquad.agent import messages_for
from tests.harness import Workspace, settings, write_jsonl

HERE = Path(__file__).parent
AGENT = ("--agent", f"{HERE / 'agent.py'}:run")
SEEDS = (1, 2)
HELD_OUT, WARM_START, TRAIN = 200, 32, 784
SUPERVISED = (
    *("--max-steps", 0),
    *settings(warm_start__path="supervised.jsonl", warm_start__epochs=1, warm_start__batch_size=4),
)


def split(articles):
    """Returns the held-out, warm-start and training questions. No article has questions in the first and another."""
    draws = random.Random(0)
    left = draws.sample(articles, len(articles))
    held_out = []
    while len(held_out) < 1.5 * HELD_OUT:
        held_out += questions_of(left.pop())
    others = draws.sample([question for article in left for question in questions_of(article)], WARM_START + TRAIN)
    return draws.sample(held_out, HELD_OUT), others[:WARM_START], others[WARM_START:]


def questions_of(article):
    return [
        {"id": asked["id"], "query": asked["question"].strip(), "answers": [asked["answers"][0]["text"]]}
        for paragraph in article["paragraphs"]
        for asked in paragraph["qas"]
    ]


def prepare(workspace):
    folder = workspace.folder
    articles = json.loads(Path(os.environ["TGRPO_TEST_DATA"], "xquad/xquad.en.json").read_text())["data"]
    documents = (
        {"title": each["title"], "text": "\n\n".join(paragraph["context"] for paragraph in each["paragraphs"])}
        for each in articles
    )
    write_jsonl(folder / "articles.jsonl", documents)
    workspace.run("data", "index", "articles.jsonl", "--output", "index", "--passage-chars", 400)

    def conversation(question):
        answer = {"role": "assistant", "content": question["answers"][0]}
        return {"messages": [*messages_for(question["query"], folder / "index"), answer]}

    held_out, warm_start, train = split(articles)
    write_jsonl(folder / "held-out.jsonl", held_out)
    write_jsonl(folder / "train.jsonl", train)
    write_jsonl(folder / "warm-start.jsonl", map(conversation, warm_start))
    write_jsonl(folder / "supervised.jsonl", map(conversation, warm_start + train))


def main():
    with Workspace(Path("outputs/xquad").resolve(), torch=True) as workspace:
        prepare(workspace)
        runs = {f"rl-{seed}": ("--seed", seed) for seed in SEEDS} | {"supervised": ("--seed", SEEDS[0], *SUPERVISED)}
        for name, changes in runs.items():
            training = workspace.start("train", "--config", HERE / "config.toml", *AGENT, "--run-name", name, *changes)
            training.ends_with(0, seconds=3600)

        def evaluated(run, *flags):
            command = ("eval", "run", "held-out.jsonl", "--checkpoint", run, *AGENT, *flags, "--json")
            return json.loads(workspace.start(*command).ends_with(0, seconds=1800).out)[0]["folder"]

        header("Run", "F1 at the start", "F1", "Gain", "Answered more often", "Exact match")
        for name in runs:
            start = evaluated(name if name.startswith("rl") else f"rl-{SEEDS[0]}", "--before-training")
            compared = json.loads(workspace.run("eval", "compare", start, evaluated(name), "--json").out)
            f1, exact = (compared["differences"][metric] for metric in ("f1", "exact_match"))
            gain = "{mean:+.3f} ({low:+.3f} to {high:+.3f})".format(**f1["gain"])
            often = f"{f1['answered_more_often']['mean']:+.3f}"
            row(name, f"{f1['a']:.3f}", f"{f1['b']:.3f}", gain, often, f"{exact['a']:.3f} → {exact['b']:.3f}")
