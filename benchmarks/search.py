"""How often a search finds the answer, on XQuAD and HotpotQA. TGRPO_TEST_DATA names their folder.

TGRPO_BENCH_EMBEDDINGS may list other models, with commas between.
"""

import json
import os
import tempfile
from pathlib import Path

from benchmarks.rig import header, row
from tgrpo.core.records import Source
from tgrpo.data.search.retrievers import DEFAULT_EMBEDDINGS
from tgrpo.tools.retrieval.building import build_index
from tgrpo.tools.retrieval.corpus import Corpus

LANGUAGES, TOPS = ("en", "de", "ru", "tr", "zh"), (1, 3, 5)


def searched(documents, queries, count, **options):
    with tempfile.TemporaryDirectory() as folder:
        build_index(documents, Path(folder, "index"), **options)
        corpus = Corpus(Path(folder, "index"))
        return [corpus.find(query, count) for query in queries]


def xquad(data, language, *, in_one=False, embeddings=""):
    """Returns the share of questions whose answer's text is in the top 1, 3 and 5, and a hit's mean length."""
    articles = json.loads((data / f"xquad/xquad.{language}.json").read_text())["data"]
    texts = {each["title"]: "\n\n".join(paragraph["context"] for paragraph in each["paragraphs"]) for each in articles}
    texts = {"XQuAD": "\n\n".join(texts.values())} if in_one else texts
    documents = [Source(title=title.replace("_", " "), url=title, text=text) for title, text in texts.items()]
    asked = [qa for each in articles for paragraph in each["paragraphs"] for qa in paragraph["qas"]]
    found = searched(documents, [qa["question"] for qa in asked], TOPS[-1], language=language, embeddings=embeddings)
    holds = [
        [qa["answers"][0]["text"] in hit.shown.text for hit in hits] for qa, hits in zip(asked, found, strict=True)
    ]
    lengths = [len(hit.shown.text) for hits in found for hit in hits]
    return [sum(any(each[:top]) for each in holds) / len(holds) for top in TOPS], sum(lengths) / len(lengths)


def hotpot(data, embeddings):
    """With all paragraphs in one index: how often one, and both, of the two are in the top 5 and 10."""
    asked = json.loads((data / "hotpotqa_100.json").read_text())
    texts = {title: "".join(sentences) for each in asked for title, sentences in each["context"]}
    documents = [Source(title=title, url=title, text=text) for title, text in texts.items()]
    found = searched(documents, [each["question"] for each in asked], 10, embeddings=embeddings)
    wanted = [{title for title, _ in each["supporting_facts"]} for each in asked]
    return [
        sum(
            enough(title in {hit.document for hit in hits[:top]} for title in titles)
            for titles, hits in zip(wanted, found, strict=True)
        )
        / len(asked)
        for top in (5, 10)
        for enough in (any, all)
    ]


def main():
    data = Path(os.environ["TGRPO_TEST_DATA"])
    models = os.environ.get("TGRPO_BENCH_EMBEDDINGS", DEFAULT_EMBEDDINGS).split(",")
    header("XQuAD", "Top 1", "Top 3", "Top 5", "Top 5, all in one document", "Characters a hit")
    for language, model in [*((each, "") for each in LANGUAGES), *(("en", model) for model in filter(None, models))]:
        shares, length = xquad(data, language, embeddings=model)
        in_one = xquad(data, language, in_one=True, embeddings=model)[0][-1]
        row(f"{language} {model}".strip(), *(f"{share:.3f}" for share in (*shares, in_one)), round(length))
    header("HotpotQA's two paragraphs", "One in the top 5", "Both", "One in the top 10", "Both")
    for model in dict.fromkeys(["", *models]):
        row(model or "BM25", *(f"{share:.2f}" for share in hotpot(data, model)))
