"""Raw HotpotQA and QASPER, read into one shape."""

import io
import re
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tgrpo.core.errors import InputError, Stopped
from tgrpo.core.files import MAX_DATA_BYTES
from tgrpo.core.ownership import write_output
from tgrpo.data.downloads import get
from tgrpo.data.rows import read_rows

_HOTPOT = "https://huggingface.co/datasets/hotpotqa/hotpot_qa/resolve/main/distractor"
_HOTPOT_PARTS = {
    "hotpotqa:train": ("train-00000-of-00002.parquet", "train-00001-of-00002.parquet"),
    "hotpotqa:dev": ("validation-00000-of-00001.parquet",),
}
_QASPER = "https://qasper-dataset.s3.us-west-2.amazonaws.com"
DOWNLOADS = {  # the base address, the file to fetch, and the JSON file that it is or holds
    "hotpotqa:train": (_HOTPOT, "hotpot_train_v1.1.json", "hotpot_train_v1.1.json"),
    "hotpotqa:dev": (_HOTPOT, "hotpot_dev_distractor_v1.json", "hotpot_dev_distractor_v1.json"),
    "qasper:train": (_QASPER, "qasper-train-dev-v0.3.tgz", "qasper-train-v0.3.json"),
    "qasper:dev": (_QASPER, "qasper-train-dev-v0.3.tgz", "qasper-dev-v0.3.json"),
    "qasper:test": (_QASPER, "qasper-test-and-evaluator-v0.3.tgz", "qasper-test-v0.3.json"),
}
Section = tuple[str, tuple[str, ...]]
"""A title and its units: sentences in HotpotQA, paragraphs in QASPER."""


@dataclass(frozen=True)
class RawQuestion:
    """A question with its whole source text and its gold evidence."""

    id: str
    query: str
    sections: tuple[Section, ...]
    evidence: tuple[str, ...]  # units of the sections
    answers: tuple[str, ...]
    needs_all: bool  # of the evidence, rather than any
    unanswerable: bool = False


def download(name: str, folder: Path, base_url: str | None) -> list[Path]:
    """Returns a dataset's files, fetched if need be. A mirror of HotpotQA may hold its original JSON or the Parquet."""
    if name not in _HOTPOT_PARTS or (folder / DOWNLOADS[name][2]).is_file():
        return [_download_json(name, folder, base_url)]
    parts = {part: folder / f"hotpot_{part}" for part in _HOTPOT_PARTS[name]}
    if base_url and not all(file.is_file() for file in parts.values()):
        with suppress(Stopped):
            return [_download_json(name, folder, base_url)]
    for part, file in parts.items():
        if not file.is_file():
            url = f"{(base_url or _HOTPOT).rstrip('/')}/{part}"
            if not (content := get(url)).startswith(b"PAR1"):
                raise Stopped(f"The download {part} is not a Parquet file. Try another --base-url.")
            write_output(file, content)
    return list(parts.values())


def _download_json(name: str, folder: Path, base_url: str | None) -> Path:
    base, source, file = DOWNLOADS[name]
    if not (folder / file).is_file():
        content = get(f"{(base_url or base).rstrip('/')}/{source}")
        if source != file:
            try:
                with tarfile.open(fileobj=io.BytesIO(content)) as archive:
                    (member,) = (m for m in archive if Path(m.name).name == file and m.size < MAX_DATA_BYTES)
                    content = archive.extractfile(member).read()  # type: ignore[union-attr]
            except (AttributeError, EOFError, ValueError, tarfile.TarError):
                raise Stopped(f"The download {source} does not hold {file}. Try another --base-url.") from None
        write_output(folder / file, content)
    return folder / file


def read_raw(path: Path) -> list[RawQuestion]:
    questions = []
    for where, row in read_rows(path, 2 * MAX_DATA_BYTES):  # HotpotQA's training file is over 500 MB
        try:
            if "supporting_facts" in row:
                questions.append(_hotpot(row))
            elif row and all(isinstance(paper, dict) and "qas" in paper for paper in row.values()):
                questions += [question for paper in row.values() for question in _qasper(paper)]
            else:
                expected = 'raw HotpotQA (a list with "supporting_facts") nor raw QASPER (papers with "qas")'
                raise InputError(f"{where}: this is neither {expected}.")
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"{where}: a field is missing or has the wrong shape ({error!r}). Use the raw file."
            ) from None
    return questions


def _tidy(text: str) -> str:
    return " ".join(text.split())


def _pairs(value: Any, one: str, other: str) -> Iterable[Any]:
    """Returns the original's list of pairs, which Hugging Face's copy keeps as two columns."""
    return zip(value[one], value[other], strict=True) if isinstance(value, dict) else value


def _hotpot(row: Mapping[str, Any]) -> RawQuestion:
    context = _pairs(row["context"], "title", "sentences")
    supporting = _pairs(row["supporting_facts"], "title", "sent_id")
    paragraphs = {title: [_tidy(sentence) for sentence in sentences] for title, sentences in context}
    facts = (paragraphs[title][n] for title, n in supporting if 0 <= n < len(paragraphs.get(title, ())))
    return RawQuestion(
        id=str(row["_id"] if "_id" in row else row["id"]),
        query=_tidy(row["question"]),
        sections=tuple((_tidy(title), tuple(filter(None, sentences))) for title, sentences in paragraphs.items()),
        evidence=tuple(dict.fromkeys(filter(None, facts))),
        answers=(_tidy(row["answer"]),),
        needs_all=True,
    )


def _qasper(paper: Mapping[str, Any]) -> Iterator[RawQuestion]:
    parts = [("Abstract", [paper["abstract"]])]
    parts += [(section["section_name"] or "", section["paragraphs"]) for section in paper["full_text"]]
    sections = tuple((_tidy(name), tuple(filter(None, map(_tidy, texts)))) for name, texts in parts)
    units = [unit for _, texts in sections for unit in texts]
    for question in paper["qas"]:
        labels = [label["answer"] for label in question["answers"]]
        quoted = (_tidy(text) for label in labels for text in label["evidence"] if "FLOAT SELECTED" not in text)
        yield RawQuestion(
            id=str(question["question_id"]),
            query=_tidy(question["question"]),
            sections=sections,
            evidence=tuple(dict.fromkeys(filter(None, (_unit_of(text, units) for text in quoted if text)))),
            answers=tuple(dict.fromkeys(filter(None, map(_reference, labels)))),
            needs_all=False,
            unanswerable=any(label["unanswerable"] for label in labels),
        )


def _reference(label: Mapping[str, Any]) -> str:
    if label["unanswerable"]:
        return "Unanswerable"
    yes_or_no = {True: "Yes", False: "No"}.get(label["yes_no"], "")
    return _tidy(", ".join(label["extractive_spans"]) or label["free_form_answer"] or yes_or_no)


def _unit_of(evidence: str, units: list[str]) -> str | None:
    """Returns the paragraph that an evidence string is, or else one that shares at least half of its words."""
    if evidence in units:
        return evidence
    words = set(re.findall(r"\w+", evidence.lower()))

    def overlap(unit: str) -> float:
        theirs = set(re.findall(r"\w+", unit.lower()))
        return len(words & theirs) / max(len(words), len(theirs), 1)

    closest = max(units, key=overlap, default="")
    return closest if overlap(closest) >= 0.5 else None
