"""What a chat judge reads for one group of 8, with and without the evidence. The judge is simulated.

The prompts are the real ones, and are counted with SmolLM2's tokenizer. The texts are XQuAD's English paragraphs,
from the folder in TGRPO_TEST_DATA.
"""

import json
import os
import random
import tempfile
from pathlib import Path

from benchmarks.rig import header, row
from tests.harness import Workspace, looked_up, settings, write_jsonl
from tests.standin import MODEL, StandIn
from tgrpo.models.tokenizer import load_tokenizer

WAYS = {
    "answer": settings(judge__sees="answer"),
    "trajectory": [],
    "answer, and support": settings(judge__sees="answer", reward__support_weight=1),
}


def group(paragraphs, results, result_chars, pool):
    """Each rollout has some results, drawn from a pool that the group shares, and an answer of 3,000 characters."""
    draws = random.Random(0)
    texts = [" ".join(draws.sample(paragraphs, 60))[:result_chars] for _ in range(pool)]

    def rollout(number):
        found = draws.sample(texts, results)
        answer = f"[[q={draws.gauss(0, 1):+.2f} #n{number}]] " + " ".join(t[300 : 300 + 3000 // results] for t in found)
        return [message for text in found for message in looked_up(text, "", text[:40])[:2]] + looked_up("", answer)[2:]

    return {"query": "What is known about it?", "rubrics": ["Is correct."] * 5, "answers": list(map(rollout, range(8)))}


def tokens_read(given, flags):
    with StandIn() as server, tempfile.TemporaryDirectory() as folder, Workspace(folder, server.environment()) as user:
        judge = settings(judge__backend="openai", judge__model="gpt-4.1-mini", judge__max_input_tokens=30_000)
        user.run("rank", write_jsonl(user.folder / "group.jsonl", [given]), *judge, *flags)
        prompts = ["\n".join(m["content"] for m in each.json["messages"]) for each in server.world.requests["judge"]]
    counts = [len(load_tokenizer(MODEL).encode(prompt)) for prompt in prompts]
    return f"{sum(counts):,} in {len(counts)} calls; the largest {max(counts):,}"


def main():
    articles = json.loads(Path(os.environ["TGRPO_TEST_DATA"], "xquad/xquad.en.json").read_text())["data"]
    paragraphs = [each["context"] for article in articles for each in article["paragraphs"]]
    header("A rollout's results", *WAYS)
    for name, sizes in {"3 of 3,000 characters": (3, 3000, 16), "5 of 30,000": (5, 30_000, 40)}.items():
        row(name, *(tokens_read(group(paragraphs, *sizes), flags) for flags in WAYS.values()))
