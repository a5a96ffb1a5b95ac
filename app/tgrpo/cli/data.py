"""`tgrpo data`"""

from collections.abc import Iterable
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperCommand

from tgrpo.cli.console import remark
from tgrpo.cli.display import ProgressDisplay
from tgrpo.cli.lifecycle import run_async, start
from tgrpo.cli.options import (
    AgentCommand,
    AgentFunction,
    Assignments,
    BaseModel,
    ConfigName,
    RunName,
    RunsFolder,
    Steps,
    command_group,
)

_MIN_SUPPORT = 0.9
OutputFile = Annotated[Path, typer.Option(help="The JSONL file to write.")]
OutputFolder = Annotated[Path, typer.Option(help="Where the files go.")]
QuestionsFile = Annotated[Path, typer.Argument(help="Questions: a .txt file with one a line, or rows as for --data.")]
Teacher = Annotated[str, typer.Option(metavar="BACKEND:MODEL", help="Who writes.", show_default="openai:gpt-4.1")]


def _report(lines: Iterable[str]) -> None:
    for line in lines:
        remark(line)


def prepare(
    output_dir: OutputFolder = Path("datasets"),
    base_model: Annotated[
        str | None, typer.Option(help="Whose tokenizer measures prompts.", show_default="the recipe's")
    ] = None,
    max_prompt_tokens: Annotated[
        int | None, typer.Option(min=1, help="Longer prompts are left out.", show_default="4096")
    ] = None,
    base_url: Annotated[
        str | None, typer.Option(help="A mirror of the authors' repository.", show_default="TGRPO_DATA_URL")
    ] = None,
) -> None:
    """Download, verify and filter the recipe's questions, prompts and benchmark."""
    from tgrpo.api.data import fetch_recipe

    _report(fetch_recipe(start().environment, output_dir, base_model, max_prompt_tokens, base_url))


def index(
    source: Annotated[Path, typer.Argument(help="A folder of documents or tables, or one such file.")],
    output: Annotated[Path, typer.Option(help="The index folder to write or replace.")] = Path("datasets/index"),
    language: Annotated[
        str | None, typer.Option(metavar="CODE", help="For stems and stop words, such as de.", show_default="en")
    ] = None,
    embeddings: Annotated[
        str | None, typer.Option(metavar="[MODEL]", help="Search by meaning too, with this model or the default one.")
    ] = None,
    passage_chars: Annotated[int, typer.Option(min=100, max=4000, help="The longest passage.")] = 600,
) -> None:
    """Index your own documents, for the agent to search and read."""
    from tgrpo.api.indexing import index_documents

    start()
    with closing(ProgressDisplay()) as display:
        _report(index_documents(source, output, language, embeddings, passage_chars, display.show))
    remark(f'To try it: tgrpo search {output} "some words"')
    remark(f"To search them in a run, add: --set tools.search=corpus --set tools.index={output}")


class _IndexCommand(TyperCommand):
    """Lets --embeddings stand without a value, which typer cannot declare."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "--embeddings" in args:
            at = args.index("--embeddings")
            # Every other option has a value, so what is left of the words is the source, and the model if there is one.
            words = [word for before, word in pairwise(["", *args]) if not _takes_the_next(before) and word[:1] != "-"]
            if len(words) < 2 or not args[at + 1 :] or args[at + 1].startswith("-"):
                args[at] = "--embeddings="
        return super().parse_args(ctx, args)


def _takes_the_next(word: str) -> bool:
    return word.startswith("--") and "=" not in word and word != "--embeddings"


def questions(
    index: Annotated[Path, typer.Argument(help="A folder that `tgrpo data index` wrote.")],
    output: Annotated[Path, typer.Option(help="The folder for train.jsonl and held-out.jsonl.")] = Path(
        "datasets/questions"
    ),
    count: Annotated[int, typer.Option(min=1, max=1_000_000, help="Questions in all.")] = 200,
    held_out: Annotated[
        float, typer.Option(min=0, max=0.9, metavar="SHARE", help="Of the documents, and of the questions.")
    ] = 0.1,
    per_excerpt: Annotated[int, typer.Option(min=1, max=20, help="Questions from each call.")] = 3,
    transcripts: Annotated[
        int, typer.Option(min=0, metavar="N", help="Also write warm-start.jsonl, as `data transcripts --limit N` does.")
    ] = 0,
    teacher: Teacher = "",
    config: ConfigName = None,
    assignments: Assignments = None,
) -> None:
    """Have a teacher write questions with rubrics from your documents. A rerun pays only for what is missing."""
    from tgrpo.api.questions import write_questions
    from tgrpo.api.transcripts import write_transcripts

    invocation = start(config, assignments).with_teacher(teacher)
    run_async(write_questions(invocation, index, output, count, held_out, per_excerpt))
    if transcripts:
        files = output / "train.jsonl", output / "warm-start.jsonl"
        run_async(write_transcripts(invocation, *files, transcripts, _MIN_SUPPORT))


def transcripts(
    file: QuestionsFile,
    output: OutputFile = Path("datasets/warm-start.jsonl"),
    limit: Annotated[int | None, typer.Option(min=1, help="Only the first N questions.")] = None,
    teacher: Teacher = "",
    min_support: Annotated[
        float, typer.Option(min=0, max=1, metavar="SHARE", help="Of an answer's claims, that its results must support.")
    ] = _MIN_SUPPORT,
    agent: AgentFunction = None,
    agent_command: AgentCommand = None,
    base_model: BaseModel = None,
    config: ConfigName = None,
    assignments: Assignments = None,
) -> None:
    """Have a teacher run the agent, and keep the sound transcripts for a warm start. Give the run's config."""
    from tgrpo.api.transcripts import write_transcripts

    invocation = start(config, assignments, base_model=base_model, agent=agent, agent_command=agent_command)
    run_async(write_transcripts(invocation.with_teacher(teacher), file, output, limit, min_support))


def export(
    run: RunName,
    shape: Annotated[
        Literal["preferences", "best", "groups"],
        typer.Option("--as", help="Pairs for DPO, each group's best for supervised training, or input for `rank`."),
    ],
    output: OutputFile,
    steps: Steps = None,
    min_margin: Annotated[
        float, typer.Option(min=0, help="By how much reward the chosen answer must lead. A tournament's spans 0 to 1.")
    ] = 0.4,
    held_out: Annotated[
        list[Path] | None,
        typer.Option(help="Questions to keep out, beside the run's validation file. May be repeated."),
    ] = None,
    output_dir: RunsFolder = Path("outputs"),
) -> None:
    """Write a run's judged rollouts as a dataset for other trainers."""
    from tgrpo.api.datasets import export_dataset
    from tgrpo.session.folders import find_run

    start()
    _report(export_dataset(find_run(run, output_dir), shape, output, steps or "all", min_margin, held_out or []))


def healthbench(
    output_dir: OutputFolder = Path("datasets/healthbench"),
    base_url: Annotated[str | None, typer.Option(help="A mirror of TournO's repository.")] = None,
) -> None:
    """Download HealthBench, in TournO's train, val and test splits."""
    from tgrpo.api.data import fetch_healthbench

    start()
    _report(fetch_healthbench(output_dir, base_url))


def grounded(
    file: Annotated[
        str,
        typer.Argument(
            help="Raw HotpotQA or QASPER; hotpotqa:train|dev or qasper:train|dev|test to download; or towns."
        ),
    ],
    output: OutputFile,
    insufficient: Annotated[
        float, typer.Option(min=0, max=1, metavar="SHARE", help="Of rows without their evidence.")
    ] = 0.2,
    test: Annotated[
        bool, typer.Option("--test", help="A test split: plain retrieval, labelled by what it finds.")
    ] = False,
    paired: Annotated[
        bool, typer.Option("--paired", help="Two rows a question, one with its evidence and one without.")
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
    from tgrpo.api.data import GroundedRows, build_grounded

    start()
    retrievers = retriever or ["bm25"]
    options = GroundedRows(
        insufficient, test, passages, retrievers, reranker, skip, limit, seed, transcripts, base_url, paired
    )
    _report(build_grounded(file, output, options))


def rubrics(
    file: QuestionsFile,
    output: OutputFile,
    config: ConfigName = None,
    assignments: Assignments = None,
) -> None:
    """Write search-grounded rubrics for the questions that have none. A rerun pays only for what is missing."""
    from tgrpo.api.rubrics import write_rubrics

    run_async(write_rubrics(start(config, assignments), file, output))


commands = command_group(
    {
        "From your documents and questions": (index, questions, transcripts, rubrics),
        "From a run": (export,),
        "Public data": (healthbench, grounded),
        "The published recipe's": (prepare,),
    },
    name="data",
    help="Index documents, write questions, and export a run's rollouts.",
)
commands.registered_commands[0].cls = _IndexCommand
