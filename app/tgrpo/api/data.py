"""Fetching and building data files. Each function does its work as it is iterated, and yields lines to report."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tgrpo.agents.tasks.grounded import ideal_response
from tgrpo.core.errors import InputError
from tgrpo.core.files import writing_to
from tgrpo.core.ownership import Recogniser, check_output, write_lines
from tgrpo.core.records import Question
from tgrpo.core.settings.config import Config, DataSettings, PolicySettings
from tgrpo.core.settings.environment import Environment
from tgrpo.data import healthbench
from tgrpo.data.rows import read_rows
from tgrpo.models.tokenizer import load_tokenizer
from tgrpo.training import prepare

_WRITER = "written_by"  # the column that marks a row as model-written


def rows_with(*names: str) -> Recogniser:
    """Recognises a file by the columns that all its rows have."""
    return lambda file: all(row.keys() >= set(names) for _, row in read_rows(file))


def written_by(config: Config) -> dict[str, str]:
    return {_WRITER: f"model: {config.teacher.model}"}


def is_a_teachers(file: Path) -> bool:
    return any(_WRITER in row for _, row in read_rows(file))


def fetch_recipe(
    environment: Environment, folder: Path, base_model: str | None, max_prompt_tokens: int | None, base_url: str | None
) -> Iterator[str]:
    tokenizer = load_tokenizer(base_model or PolicySettings().base_model, environment.tgrpo_model_hub)
    base_url = base_url or environment.tgrpo_data_url or prepare.BASE_URL
    with writing_to(folder):
        yield from prepare.prepare(folder, base_url, tokenizer, max_prompt_tokens or DataSettings().max_prompt_tokens)


def fetch_healthbench(folder: Path, base_url: str | None) -> Iterator[str]:
    with writing_to(folder):
        yield from healthbench.fetch_healthbench(folder, base_url or healthbench.BASE_URL)


@dataclass(frozen=True)
class GroundedRows:
    """How to build evidence-or-abstain rows. The fields are the flags of `tgrpo data grounded`."""

    insufficient: float
    test: bool
    passages: int
    retrievers: Sequence[str]
    reranker: str
    skip: int
    limit: int | None
    seed: int
    transcripts: bool
    base_url: str | None
    paired: bool = False


def build_grounded(file: str, output: Path, options: GroundedRows) -> Iterator[str]:
    from tgrpo.data.grounded import contexts, raw
    from tgrpo.data.search import retrievers  # they are slow to import
    from tgrpo.training.demo import grounded as towns

    check_output(output, Path(file), rows_with("id", "query", "passages", "evidence", "answers"))
    if options.paired and options.test:
        raise InputError("--paired chooses each row's passages, and --test leaves that to retrieval. Give one of them.")
    is_invented = file == towns.NAME and not Path(file).is_file()
    if math.isnan(options.insufficient):
        raise InputError("--insufficient must be a number from 0 to 1.")
    if file not in raw.DOWNLOADS and not Path(file).exists() and not is_invented:
        raise InputError(f"{file} does not exist. Give a raw file, or one to download: {', '.join(raw.DOWNLOADS)}.")
    passages, insufficient = options.passages, None if options.test else options.insufficient
    with writing_to(output):
        sources = raw.download(file, Path("datasets/raw"), options.base_url) if file in raw.DOWNLOADS else [Path(file)]
        questions = towns.town_questions() if is_invented else [q for path in sources for q in raw.read_raw(path)]
        if not (questions := questions[options.skip :][: options.limit]):
            raise InputError(f"{file} has no question left after --skip {options.skip}.")
        rankers = [retrievers.bm25 if name.lower() == "bm25" else retrievers.dense(name) for name in options.retrievers]
        if options.reranker:
            rankers = list(map(retrievers.reranking(options.reranker, passages + 5), rankers))
        rows = list(
            contexts.build_rows(questions, rankers, passages, insufficient, options.seed, paired=options.paired)
        )
        if not rows:
            raise InputError(f"None of the {len(questions)} questions has evidence that fits in {passages} passages.")
        for row in rows if options.transcripts else ():
            row["transcript"] = ideal_response(Question.model_validate(row))
        write_lines(output, rows)
    yield f"{output}: {len(rows)} rows, {sum(not row['evidence'] for row in rows)} insufficient."
    if left_out := len({question.query for question in questions} - {row["query"] for row in rows}):
        yield f"{left_out} questions were left out: their evidence is missing, or does not fit in the passages."
