"""Answers that were made elsewhere, joined to the questions that they answer."""

import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tgrpo.core import registry
from tgrpo.core.errors import InputError
from tgrpo.core.log import log
from tgrpo.core.records import Entry, Question
from tgrpo.core.text import excerpt
from tgrpo.core.values import list_from
from tgrpo.data.columns import ID
from tgrpo.data.rows import read_rows
from tgrpo.data.tables import Layout, column_name
from tgrpo.data.values import as_object, as_text

MAX_ANSWER_CHARS = 1_000_000
# "answer" comes last, since beside any of the others it is the reference.
_ANSWERS = (
    *("prediction", "response", "model_answer", "final_response", "response_text"),
    *("completion", "output", "article", "transcript", "answer"),
)
_QUERIES, _IDS = ("query", "question", "problem", "prompt"), (*ID, "case_id")


def read_given_answers(path: Path, questions: Sequence[Question]) -> dict[str, Entry]:
    """Returns the answers by question id. A row is joined on its question's text, and failing that on its id."""
    layout = Layout(lambda name: column_name(name) in (*_ANSWERS, *_QUERIES, *_IDS))
    rows = [(where, {column_name(k): v for k, v in row.items()}) for where, row in read_rows(path, table=layout)]
    filled = {name for _, row in rows for name in row}
    if not (column := next((name for name in _ANSWERS if name in filled), None)) or filled.isdisjoint(_QUERIES + _IDS):
        raise InputError(
            f'--answers {path}: each row needs an "id" or a "question", and an "answer". '
            f"Its columns are: {excerpt(', '.join(sorted(filled)))}."
        )
    by_id, texts = {q.id: q for q in questions}, Counter(_plain(q.query) for q in questions)
    by_text = {_plain(q.query): q for q in questions if texts[_plain(q.query)] == 1}
    entries, strays = dict[str, Entry](), []
    for where, row in rows:
        query, name = (next(filter(None, (as_text(row.get(key)) for key in keys)), "") for keys in (_QUERIES, _IDS))
        question = by_text.get(_plain(query)) or by_id.get(name) or by_id.get(name.removesuffix(".0"))
        if question is None or not _may_be_the_same(_plain(query), _plain(question.query)):
            strays.append(where)
        elif question.id in entries:
            raise InputError(f"{where}: question {question.id} has been answered before. Keep one row for each.")
        else:
            entries[question.id] = _entry(row, column, where)
    if not entries:
        example = f'id {questions[0].id}, "{excerpt(questions[0].query, 60)}"'
        raise InputError(f"--answers {path}: no row has the text or the id of a question, such as {example}.")
    if strays:
        log.warning(f"{len(strays):,} answers match no question and are not scored. The first is at {strays[0]}.")
    log.info(f'Read answers to {len(entries):,} of {len(questions):,} questions from "{column}" in {path}.')
    return entries


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _may_be_the_same(given: str, asked: str) -> bool:
    """Ids are often row numbers, so one that stands beside another question's text is no match."""
    return given in asked or asked in given


def _entry(row: Mapping[str, Any], column: str, where: str) -> Entry:
    value = row.get(column)
    if sections := as_object(value).get("sections"):
        return _from_sections(list(map(as_object, list_from(sections))))
    if (text := "" if value is None else as_text(value)) is None or len(text) > MAX_ANSWER_CHARS:
        raise InputError(f'{where}: "{column}" must be one text of up to {MAX_ANSWER_CHARS:,} characters.')
    if column == "transcript":
        entry: Entry = registry.load("tasks", "citing").read_transcript(text)
        return entry
    if not isinstance(sources := row.get("sources") or {}, dict):
        raise InputError(f'{where}: "sources" must give the text of each cited id, as in {{"S1": "..."}}.')
    return Entry(answer=text, sources={name: str(source) for name, source in sources.items()})


def _from_sections(sections: Sequence[Mapping[str, Any]]) -> Entry:
    """Reads a report in ScholarQA's own layout. An id that several sections cite gets all their snippets."""
    parts, titles, snippets = [], {}, dict[str, dict[str, None]]()
    for section in sections:
        text = "\n\n".join(
            filter(None, (as_text(each.get("text")) for each in (section, as_object(section.get("table")))))
        )
        for citation in map(as_object, list_from(section.get("citations"))):
            written = str(citation.get("id"))
            name = written.strip("[]() ")
            text, titles[name] = text.replace(written, f"[{name}]") if written != name else text, citation.get("title")
            snippets.setdefault(name, {}).update(dict.fromkeys(map(str, list_from(citation.get("snippets")))))
        parts += [f"# {str(section.get('title') or '').lstrip('# ')}", text] if text else []
    sources = {name: f"Title: {titles[name] or ''}\nContent: {' ... '.join(snippets[name])}" for name in titles}
    return Entry(answer="\n\n".join(parts), sources=sources)
