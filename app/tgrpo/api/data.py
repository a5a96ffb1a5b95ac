"""`tgrpo data grounded`"""

import math
from pathlib import Path
from typing import Annotated

import typer

from tgrpo.cli.console import errors, plain
from tgrpo.cli.data.output import check_output
from tgrpo.cli.lifecycle import start
from tgrpo.errors import InputError
from tgrpo.files import write_lines
from tgrpo.records import Question
from tgrpo.runs.folder import writing_to
from tgrpo.tasks.grounded import ideal_response


def grounded(
    file: Annotated[
        str,
        typer.Argument(help="Raw HotpotQA or QASPER, or one to download: hotpotqa:train|dev, qasper:train|dev|test."),
    ],
    output: Annotated[Path, typer.Option(help="The JSONL file to write.")],
    insufficient: Annotated[
        float, typer.Option(min=0, max=1, metavar="SHARE", help="Of rows without their evidence.")
    ] = 0.2,
    test: Annotated[
        bool, typer.Option("--test", help="A test split: plain retrieval, labelled by what it finds.")
    ] = False,
    passages: Annotated[int, typer.Option(min=1, help="Passages a row.")] = 5,
    retriever: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="bm25, or an embedding model. May be repeated.", show_default="bm25"),
    ] = None,
    reranker: Annotated[
        str, typer.Option(metavar="MODEL", help="A cross-encoder to reorder what each retriever finds.")
    ] = "",
    skip: Annotated[int, typer.Option(min=0, help="Leave out the first N questions.")] = 0,
    limit: Annotated[int | None, typer.Option(min=1, help="Take only N questions.")] = None,
    seed: Annotated[int, typer.Option(help="Seeds the labels and the order of passages.")] = 42,
    transcripts: Annotated[
        bool, typer.Option("--transcripts", help="Add an ideal response to each row, for a warm start.")
    ] = False,
    base_url: Annotated[str | None, typer.Option(help="A mirror to download from.")] = None,
) -> None:
    """Build evidence-or-abstain rows."""
    from tgrpo.data.grounded import contexts, raw, retrievers

    start()
    check_output(output, Path(file))
    if math.isnan(insufficient):
        raise InputError("--insufficient must be a number from 0 to 1.")
    if file not in raw.DOWNLOADS and not Path(file).exists():
        raise InputError(f"{file} does not exist. Give a raw file, or one to download: {', '.join(raw.DOWNLOADS)}.")
    with writing_to(output):
        source = raw.download(file, Path("datasets/raw"), base_url) if file in raw.DOWNLOADS else Path(file)
        if not (questions := raw.read_raw(source)[skip:][:limit]):
            raise InputError(f"{source} has no question left after --skip {skip}.")
        rankers = [
            retrievers.bm25 if name.lower() == "bm25" else retrievers.dense(name) for name in retriever or ["bm25"]
        ]
        rankers = list(map(retrievers.reranking(reranker, passages + 5), rankers)) if reranker else rankers
        rows = list(contexts.build_rows(questions, rankers, passages, None if test else insufficient, seed))
        if not rows:
            raise InputError(f"None of the {len(questions)} questions has evidence that fits in {passages} passages.")
        for row in rows if transcripts else ():
            row["transcript"] = ideal_response(Question.model_validate(row))
        write_lines(output, rows)
    left_out = len({question.query for question in questions} - {row["query"] for row in rows})
    errors.print(plain(f"{output}: {len(rows)} rows, {sum(not row['evidence'] for row in rows)} insufficient."))
    if left_out:
        errors.print(
            plain(f"{left_out} questions were left out: their evidence is missing, or does not fit in the passages.")
        )
