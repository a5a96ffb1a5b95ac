"""`tgrpo data`"""

import math
from pathlib import Path
from typing import Annotated

import typer

from app.cli.console import errors, plain
from app.cli.lifecycle import start
from app.data import healthbench as tourno
from app.data import prepare as recipe
from app.data.documents import read_documents
from app.errors import InputError
from app.files import json_line, write_atomically
from app.policy.tokenizer import load_tokenizer
from app.records import Question
from app.runs.folder import writing_to
from app.settings.config import DataSettings, PolicySettings
from app.tasks.grounded import ideal_response

data = typer.Typer(help="Fetch or build data.", no_args_is_help=True)


@data.command()
def prepare(
    output_dir: Annotated[Path, typer.Option(help="Where the files go.")] = Path("datasets"),
    base_model: Annotated[str, typer.Option(help="Whose tokenizer measures prompts.")] = PolicySettings().base_model,
    max_prompt_tokens: Annotated[
        int, typer.Option(min=1, help="Longer prompts are left out.")
    ] = DataSettings().max_prompt_tokens,
    base_url: Annotated[
        str | None, typer.Option(help="A mirror of the authors' repository.", show_default="TGRPO_DATA_URL")
    ] = None,
) -> None:
    """Download, verify and filter the recipe's questions, prompts and benchmark."""
    environment = start()
    tokenizer = load_tokenizer(base_model, environment.tgrpo_model_hub)
    with writing_to(output_dir):
        for line in recipe.prepare(
            output_dir, base_url or environment.tgrpo_data_url or recipe.BASE_URL, tokenizer, max_prompt_tokens
        ):
            errors.print(plain(line))


@data.command()
def index(
    source: Annotated[Path, typer.Argument(help="A folder of .txt and .md files, or a JSONL file with a text field.")],
    output: Annotated[Path, typer.Option(help="The index folder to write or replace.")] = Path("datasets/index"),
) -> None:
    """Index your own documents, for the agent to search and read."""
    from app.tools.corpus import build_index

    documents, passed_over = read_documents(source)
    with writing_to(output):
        passages = build_index(documents, output)
    if passed_over:
        errors.print(
            plain(f"Passed over {len(passed_over)} files that are not text, such as {passed_over[0]}.", "yellow")
        )
    errors.print(plain(f"Indexed {len(documents):,} documents in {passages:,} passages."))
    errors.print(plain(f"To search them, add: --set tools.search=corpus --set tools.index={output}"))


@data.command()
def healthbench(
    output_dir: Annotated[Path, typer.Option(help="Where the files go.")] = Path("datasets/healthbench"),
    base_url: Annotated[
        str, typer.Option(help="A mirror of TournO's repository.", show_default=False)
    ] = tourno.BASE_URL,
) -> None:
    """Download HealthBench, in TournO's train, val and test splits."""
    start()
    with writing_to(output_dir):
        for line in tourno.fetch_healthbench(output_dir, base_url):
            errors.print(plain(line))


@data.command()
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
        list[str] | None, typer.Option(help="bm25, or an embedding model. May be repeated.", show_default="bm25")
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
    from app.data.grounded import contexts, raw, retrievers

    start()
    if output.resolve() == Path(file).resolve() or math.isnan(insufficient):
        raise InputError("--output must be another file than the input, and --insufficient a number.")
    with writing_to(output):
        source = raw.download(file, Path("datasets/raw"), base_url) if file in raw.DOWNLOADS else Path(file)
        questions = raw.read_raw(source)[skip:][:limit]
        rankers = [
            retrievers.bm25 if name.lower() == "bm25" else retrievers.dense(name) for name in retriever or ["bm25"]
        ]
        rankers = list(map(retrievers.reranking(reranker, passages + 5), rankers)) if reranker else rankers
        rows = list(contexts.build_rows(questions, rankers, passages, None if test else insufficient, seed))
        if not rows:
            raise InputError(f"None of the {len(questions)} questions has evidence that fits in {passages} passages.")
        for row in rows if transcripts else ():
            row["transcript"] = ideal_response(Question.model_validate(row))
        write_atomically(output, b"".join(map(json_line, rows)))
    left_out = len({question.query for question in questions} - {row["query"] for row in rows})
    errors.print(plain(f"{output}: {len(rows)} rows, {sum(not row['evidence'] for row in rows)} insufficient."))
    if left_out:
        errors.print(
            plain(f"{left_out} questions were left out: their evidence is missing, or does not fit in the passages.")
        )
