"""`tgrpo eval grounded`"""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from tgrpo.api import deep_research as common
from tgrpo.api.batch import for_each
from tgrpo.api.policy import file_label, folder_name, subject_of
from tgrpo.benchmarks.bertscore import bert_scores
from tgrpo.benchmarks.deep_research.scoring import FAILED, ask_evaluator
from tgrpo.benchmarks.grounded import grounded_summary, references_for, rule_scores, same_meaning_prompt
from tgrpo.benchmarks.results import claim_for
from tgrpo.cli.console import output, plain
from tgrpo.cli.display import table
from tgrpo.cli.lifecycle import start
from tgrpo.cli.options import Assignments, BaseModel, CheckpointFile, ConfigName
from tgrpo.data.questions import read_questions, require_passages
from tgrpo.errors import InputError
from tgrpo.files import json_document, write_atomically, write_lines
from tgrpo.jobs import kinds
from tgrpo.jobs.answering import answer
from tgrpo.jobs.kinds import ServedRequest, Text
from tgrpo.queue.dispatcher import Jobs
from tgrpo.records import Entry, Question
from tgrpo.services.threads import in_thread
from tgrpo.text import digest

Outcome = tuple[Question, Entry, dict[str, float | None]]
_COLUMNS = ("answerable", "unanswerable", "balanced", "all")


def grounded(
    file: Annotated[Path, typer.Argument(help="Rows from `tgrpo data grounded`.")],
    checkpoint: CheckpointFile = None,
    base_model: BaseModel = None,
    server_model: Annotated[str, typer.Option(help="Evaluate this model at an OpenAI-compatible server instead.")] = "",
    server: Annotated[str, typer.Option(metavar="URL", help="That server.", show_default="TGRPO_SERVER_URL")] = "",
    judge: Annotated[
        bool, typer.Option("--llm-judge", help="Also ask the evaluation's judge whether each answer is right.")
    ] = False,
    bertscore: Annotated[
        str, typer.Option(metavar="MODEL", help="Also compute BERTScore, such as with bert-base-uncased.")
    ] = "",
    limit: common.Limit = None,
    batch_size: common.AtOnce = 32,
    output_dir: common.OutputFolder = Path("outputs/grounded-eval"),
    config: ConfigName = None,
    assignments: Assignments = None,
) -> None:
    """Score answers and abstentions. A rerun pays only for what is missing."""
    if (server and not server_model) or (server_model and (checkpoint or base_model)):
        raise InputError("Give either --server-model with its server, or a checkpoint or base model.")
    if bertscore and not find_spec("bert_score"):
        raise InputError("--bertscore needs the local extra: run `make setup`.")
    os.environ.update({"TGRPO_SERVER_URL": server} if server else {})
    environment, settings = start(), [*(assignments or []), "task.kind=grounded", "reward.method=grounded"]
    subject = subject_of(
        environment, config or (None if checkpoint else "grace"), settings, {"base_model": base_model}, checkpoint
    )
    questions, scope = require_passages(read_questions(file)[:limit], file), subject.scope()
    folder = (
        output_dir / (Path("served", folder_name(server_model)) if server_model else subject.folder) / file_label(file)
    )

    async def evaluated(jobs: Jobs, question: Question) -> Outcome:
        if server_model:
            request = ServedRequest(question=question, model=server_model)
            entry = await jobs.call(
                kinds.SERVED, f"served/{digest(subject.system_prompt, request.model_dump())}", request
            )
        else:
            entry = (await answer(jobs, scope, question, subject.weights)).entry
        scores = await in_thread(lambda: rule_scores(question, entry))
        return question, entry, scores | ({"judge": await _judged(jobs, question, entry)} if judge else {})

    def save(outcomes: list[Outcome]) -> None:
        claim_for(subject.settings(), folder)
        rows = (
            {"id": question.id} | entry.model_dump(include={"answer", "quote"}) | scores
            for question, entry, scores in outcomes
        )
        write_lines(folder / "results.jsonl", rows)

    needed: list[kinds.AnyKind] = [kinds.SERVED if server_model else kinds.ROLLOUT, *[kinds.SAME_MEANING] * judge]
    outcomes = for_each(
        questions,
        evaluated,
        folder=folder,
        spec=subject.spec,
        environment=environment,
        kinds=needed,
        phase="answering",
        at_once=batch_size,
        save=save,
    )
    if bertscore:
        f1s = bert_scores(bertscore, [entry.answer for _, entry, _ in outcomes], list(map(references_for, questions)))
        pairs = zip(outcomes, f1s, strict=True)
        outcomes = [(question, entry, scores | {"bertscore": f1}) for (question, entry, scores), f1 in pairs]
        save(outcomes)
    summary = grounded_summary(questions, [scores for _, _, scores in outcomes])
    write_atomically(folder / "summary.json", json_document(summary))
    rows = (
        (name, *(f"{row[c]:.3f}" if c in row else "-" for c in _COLUMNS), row["questions"])
        for name, row in summary.items()
    )
    output.print(table(("", *_COLUMNS, "questions"), rows))
    output.print(plain(f"The last two rows are path accuracies to beat. Saved in {folder}"), soft_wrap=True)


async def _judged(jobs: Jobs, question: Question, entry: Entry) -> float | None:
    if not entry.answer:
        return 0.0
    try:
        return float(
            (await ask_evaluator(jobs, kinds.SAME_MEANING, Text(text=same_meaning_prompt(question, entry.answer)))).yes
        )
    except FAILED:
        return None
