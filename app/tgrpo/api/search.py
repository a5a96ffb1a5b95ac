"""Searching an index as the agent would, and measuring how often that finds the answer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tgrpo.core.errors import InputError
from tgrpo.core.records import Question
from tgrpo.core.settings.config import Config
from tgrpo.core.text import suggestion
from tgrpo.core.values import list_from
from tgrpo.data.questions import read_questions
from tgrpo.data.values import as_text, unquoted
from tgrpo.session.indexes import open_corpus
from tgrpo.tools.retrieval.corpus import Corpus, Hit
from tgrpo.tools.retrieval.finding import DEPTH, rank_of_answer, rank_of_document

TOPS = (1, 3, DEPTH)
_DOCUMENT_COLUMNS = ("document", "documents")


@dataclass(frozen=True)
class Found:
    """What one query finds."""

    query: str
    hits: Sequence[Hit]
    # For "answer" and "document", where the question names one: the place of the first hit that has it, if any does.
    ranks: dict[str, int | None]

    def as_row(self) -> dict[str, Any]:
        hits = [hit.shown.model_dump(exclude_defaults=True) | {"document": hit.document} for hit in self.hits]
        return {"query": self.query, "hits": hits} | {f"{name}_rank": rank for name, rank in self.ranks.items()}


def search_once(index: Path, query: str, config: Config) -> Found:
    if not query.strip():
        raise InputError("The query is empty. Give some words to search for.")
    return Found(query, open_corpus(index, config).find(query, config.tools.results), {})


def search_file(index: Path, file: Path, config: Config) -> Iterator[Found]:
    questions, corpus = read_questions(file, config.data), open_corpus(index, config)
    wanted = _documents_of(questions, corpus, file)
    for question, documents in zip(questions, wanted, strict=True):
        query = next(message.content for message in reversed(question.conversation) if message.role == "user")
        hits = corpus.find(query, max(config.tools.results, DEPTH))
        ranks = {"answer": rank_of_answer(hits[:DEPTH], question.answers)} if question.answers else {}
        ranks |= {"document": rank_of_document(hits[:DEPTH], documents)} if documents else {}
        yield Found(query, hits[: config.tools.results], ranks)


def _documents_of(questions: Sequence[Question], corpus: Corpus, file: Path) -> list[list[str]]:
    """Returns the addresses that each question names: by address, or by a title or a file's name, in any case."""
    named = [
        [
            name
            for column in _DOCUMENT_COLUMNS
            for each in list_from(unquoted(q.metadata.get(column)))
            if (name := as_text(each))
        ]
        for q in questions
    ]
    titles, known = corpus.titles() if any(named) else {}, dict[str, list[str]]()
    for url, title in titles.items():
        for name in {url, url.rpartition("/")[2], Path(url).stem, title}:
            known.setdefault(name.casefold(), []).append(url)

    def addresses(name: str, question: Question) -> list[str]:
        if found := [name] if name in titles else known.get(name.casefold().replace("\\", "/").removeprefix("./")):
            return found
        hint = (
            suggestion(name.casefold(), list(known)[:5000]) or " Name it by its address, its title or its file's name."
        )
        raise InputError(f"{file}: question {question.id} names the document {name}, which is not in the index.{hint}")

    return [[url for name in names for url in addresses(name, q)] for names, q in zip(named, questions, strict=True)]


def counts_within(results: Sequence[Found]) -> dict[str, tuple[int, list[int]]]:
    """Returns for answers and for documents how many were looked for, and how many are within each of `TOPS`."""
    ranks = {name: [each.ranks[name] for each in results if name in each.ranks] for name in ("answer", "document")}
    return {
        name: (len(own), [sum(rank is not None and rank <= top for rank in own) for top in TOPS])
        for name, own in ranks.items()
        if own
    }
