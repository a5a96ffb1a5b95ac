"""Time and memory for indexing and searching 10,000 and 100,000 passages of invented words, on one core.

To spare an hour, the passages' vectors are random. Queries are embedded by the real model, whose own rate is given.
"""

import multiprocessing
import os
import resource
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest.mock import patch

import numpy
import psutil

from benchmarks.rig import header, row
from tests.standin.world import real_sized, rng_for
from tgrpo.core.records import Source
from tgrpo.data.search.retrievers import DEFAULT_EMBEDDINGS, Embedder, embedder_named
from tgrpo.tools.retrieval.building import build_index
from tgrpo.tools.retrieval.corpus import Corpus


def paragraphs(number):
    text = real_sized(rng_for(number))
    return [text[start : start + 590] for start in range(0, 25 * 590, 590)]


def with_growth(work):
    before, started = psutil.Process().memory_info().rss / 2**20, time.monotonic()
    return work(), time.monotonic() - started, resource.getrusage(0).ru_maxrss / 2**10 - before


def index(folder, passages, model):
    documents = [
        Source(title=f"Manual {n}", url=str(n), text="\n\n".join(paragraphs(n))) for n in range(passages // 25)
    ]
    width = embedder_named(model).passages(["a"]).shape[1] if model else 0
    draws = numpy.random.default_rng(0)
    with patch.object(
        Embedder, "passages", lambda _, texts: draws.standard_normal((len(texts), width), "float32") / 20
    ):
        built, seconds, growth = with_growth(lambda: build_index(documents, folder, embeddings=model))
    assert built.passages == passages
    return f"{seconds:.1f} s, {growth:.0f} MB"


def search(folder, model):
    if model:
        embedder_named(model).passages(["a"])

    def times():
        corpus, taken = Corpus(folder), []
        for number in range(100):
            query, started = "how do I " + " ".join(paragraphs(number)[3].split()[5:15]), time.perf_counter()
            assert corpus.find(query, 10)
            taken.append(1000 * (time.perf_counter() - started))
        return taken

    taken, _, growth = with_growth(times)
    return f"{statistics.median(taken):.1f} ms", f"{statistics.quantiles(taken, n=20)[-1]:.1f} ms", f"{growth:.0f} MB"


def embedding_rate():
    texts = ["The valve must be closed before the pump is started, or the seal may fail. " * 8] * 128
    embedder_named(DEFAULT_EMBEDDINGS).passages(texts[:1])
    return len(texts) / with_growth(lambda: embedder_named(DEFAULT_EMBEDDINGS).passages(texts))[1]


def in_a_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    header("Passages", "Search by", "Indexing", "Median search", "95th percentile", "Memory to search")
    for model in ("", DEFAULT_EMBEDDINGS):
        for passages in (10_000, 100_000):
            with tempfile.TemporaryDirectory() as scratch:
                built = in_a_process(index, folder := Path(scratch, "index"), passages, model)
                row(f"{passages:,}", "both" if model else "BM25", built, *in_a_process(search, folder, model))
    print(f"\n{DEFAULT_EMBEDDINGS} embeds {in_a_process(embedding_rate):.0f} passages a second.")
