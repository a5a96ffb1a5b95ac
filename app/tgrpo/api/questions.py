"""Having a teacher write questions with rubrics from a corpus, with a split by document."""

import math
from collections.abc import Sequence
from itertools import compress, islice
from pathlib import Path

from tgrpo.api.data import is_a_teachers, written_by
from tgrpo.core.errors import JOB_FAILED, InputError, Stopped
from tgrpo.core.log import log
from tgrpo.core.ownership import check_output, write_lines
from tgrpo.core.private_folders import project_folder
from tgrpo.core.records import Question, Source
from tgrpo.core.text import digest, excerpt, terms
from tgrpo.core.threads import in_thread
from tgrpo.data.questions import as_row
from tgrpo.data.search.passages import passage_spans
from tgrpo.runtime.jobs import Jobs
from tgrpo.session.configuring import EVALUATION, Invocation, spec_for
from tgrpo.session.indexes import open_corpus
from tgrpo.session.workload import Workload
from tgrpo.tools.retrieval.corpus import Corpus
from tgrpo.tools.retrieval.finding import DEPTH, could_answer, rank_of_answer
from tgrpo.tools.retrieval.index_folder import documents_in
from tgrpo.training.authoring import WRITE_QUESTIONS, Excerpt, in_turns, split_by_document

EXCERPT_CHARS = 4000
_LONGEST_YES_OR_NO = 4  # characters. Such an answer says too little to be looked for, so its rubrics are


async def write_questions(
    invocation: Invocation, index: Path, folder: Path, count: int, held_out: float, per_excerpt: int
) -> None:
    """Writes about `count` questions into train.jsonl and held-out.jsonl. A larger count pays only for the new ones."""
    config, files = invocation.config(EVALUATION), [folder / "train.jsonl", folder / "held-out.jsonl"]
    for file in files:
        check_output(file, index, is_a_teachers)
    corpus = await in_thread(lambda: open_corpus(index, config))
    sides = split_by_document(await in_thread(lambda: documents_in(index)), held_out)
    if held_out and not sides[1]:
        raise InputError(f"{index} has one document, so none can be held out. Add documents, or --held-out 0.")
    held = min(max(round(count * held_out), 1), count - 1) if held_out else 0
    wanted = (count - held, held)
    excerpts = [_excerpts(side, math.ceil(number / per_excerpt)) for side, number in zip(sides, wanted, strict=True)]
    failures, unfindable = list[str](), list[str]()

    async def written(jobs: Jobs, part: tuple[Source, str]) -> list[Question]:
        try:
            asked = Excerpt(title=part[0].title, text=part[1], count=per_excerpt)
            questions = (await jobs.call(WRITE_QUESTIONS, "questions", asked)).questions
        except JOB_FAILED as error:
            failures.append(f"{part[0].url}: {error}")
            return []
        are_found = await in_thread(lambda: [_is_answered(question, part[1], corpus) for question in questions])
        unfindable.extend(
            question.query for question, is_found in zip(questions, are_found, strict=True) if not is_found
        )
        questions = tuple(compress(questions, are_found))
        about = {"document": part[0].url} | written_by(config)
        return [question.model_copy(update={"id": digest(question.query), "metadata": about}) for question in questions]

    parts = [*excerpts[0], *excerpts[1]]
    log.info(f"{config.teacher.model} will read {len(parts):,} excerpts, {sum(len(t) for _, t in parts):,} characters.")
    spec = spec_for(config, invocation.environment, uses_tools=False)
    workload = Workload(invocation, project_folder() / "questions", spec, [WRITE_QUESTIONS], shared=True)
    done, seen = await workload.for_each(parts, written, "writing questions"), set[str]()
    for file, batches, number in zip(files, (done[: len(excerpts[0])], done[len(excerpts[0]) :]), wanted, strict=True):
        fresh = {name: q for batch in batches for q in batch if (name := digest(terms(q.query))) not in seen}
        seen |= set(fresh)
        if questions := list(fresh.values())[:number]:
            write_lines(file, map(as_row, questions))
        if number:
            short = (
                f", not {number:,}: there were too few excerpts, or some were repeats or left out"
                if len(questions) < number
                else ""
            )
            log.info(f"{file}: {len(questions):,} model-written questions{short}.")
    if unfindable:
        log.warning(
            f"{len(unfindable):,} questions were left out, since searching for them does not find their answers. "
            f"One is {excerpt(unfindable[0])!r}."
        )
    if failures:
        raise Stopped(f"{len(failures)} of {len(parts)} excerpts got no questions. {failures[0]}")


def _is_answered(question: Question, source: str, corpus: Corpus) -> bool:
    """Returns whether the question, as a query, finds its answer, or a part of its excerpt that could give it."""
    hits = corpus.find(question.query, DEPTH)
    from_the_excerpt = [hit for hit in hits if hit.shown.text[:80] in source or hit.shown.text[-80:] in source]
    telling = [answer for answer in question.answers if len(answer.strip(".")) > _LONGEST_YES_OR_NO]
    facts = telling or [*question.answers, *(rubric.description for rubric in question.rubrics)]
    return bool(rank_of_answer(hits, telling)) or could_answer(from_the_excerpt, facts, corpus.analyzer)


def _excerpts(documents: Sequence[Source], count: int) -> list[tuple[Source, str]]:
    def parts_of(document: Source) -> list[tuple[Source, str]]:
        texts = [document.text[start:end] for start, end in passage_spans(document.text, EXCERPT_CHARS)]
        texts = [text for text in texts if len(text) > EXCERPT_CHARS // 10] or texts
        return [(document, text) for text in sorted(texts, key=digest)]

    return list(islice(in_turns(list(map(parts_of, documents[:count]))), count))
