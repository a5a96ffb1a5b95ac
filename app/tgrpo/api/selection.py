"""`tgrpo eval healthbench`"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from tgrpo.api.batch import for_each
from tgrpo.api.policy import Subject
from tgrpo.api.runs import StoredRun, open_stored
from tgrpo.api.session import missing_here, refuse
from tgrpo.benchmarks.deep_research.scoring import FAILED
from tgrpo.benchmarks.selection import Mean, Selection, best_step, means_by_step
from tgrpo.cli.console import output, plain
from tgrpo.cli.display import table
from tgrpo.cli.lifecycle import start
from tgrpo.cli.options import Assignments
from tgrpo.data.questions import read_questions, require_rubrics
from tgrpo.errors import InputError
from tgrpo.files import json_document, write_atomically
from tgrpo.jobs.answering import answer
from tgrpo.jobs.kinds import GRADE, ROLLOUT
from tgrpo.judging.calls import grade_answer
from tgrpo.queue.dispatcher import Jobs
from tgrpo.records import Question
from tgrpo.rewards.pointwise import pointwise_reward
from tgrpo.runs.folder import find_run
from tgrpo.settings.environment import Environment

_DATA = Path("datasets/healthbench")


def healthbench(
    runs: Annotated[list[str], typer.Argument(metavar="RUN", help="Runs' names or folders.")],
    judge: Annotated[
        list[str] | None, typer.Option(metavar="BACKEND:MODEL", help="May be repeated.", show_default="the first run's")
    ] = None,
    val: Annotated[Path, typer.Option(help="Questions on which a checkpoint is chosen.")] = _DATA / "val.jsonl",
    test: Annotated[Path, typer.Option(help="Questions on which only that one is tested.")] = _DATA / "test.jsonl",
    limit: Annotated[int | None, typer.Option(min=1, help="Only the first N questions of each.")] = None,
    output_dir: Annotated[Path, typer.Option(help="Where results and charts go.")] = Path("outputs/healthbench-eval"),
    assignments: Assignments = None,
) -> None:
    """Grade each run's checkpoints against rubrics, choose one on validation, test it, and draw charts."""
    from tgrpo.report.figures import write_figures

    environment, stored = start(), [open_stored(find_run(run)) for run in runs]
    if len({run.folder.resolve().name for run in stored}) < len(stored):
        raise InputError("Two of the runs have the same name. Rename one's folder.")
    if absent := [path for path in (val, test) if not path.exists()]:
        raise InputError(f"{absent[0]} does not exist. Run `tgrpo data healthbench`, or give --val and --test.")
    splits = [require_rubrics(read_questions(path)[:limit], path) for path in (val, test)]
    own = stored[0].experiment.config.judge
    judges = judge or [f"{own.backend}:{own.model}"]
    configs = [run.subject(run.commits[0], environment, assignments, name).config for run in stored for name in judges]
    if missing := [problem for config in configs for problem in missing_here(environment, config, [ROLLOUT, GRADE])]:
        raise refuse(list(dict.fromkeys(missing)))

    selections = [_select(run, judges, splits, environment, assignments, output_dir) for run in stored]
    rows = (
        (
            selection.run,
            selection.chosen_step,
            *(f"{m.mean:.3f} ± {m.error:.3f} on {m.questions}" for m in selection.test.values()),
        )
        for selection in selections
    )
    output.print(table(("Test scores", "Step", *judges), rows))
    output.print(plain(f"Charts: {', '.join(map(str, write_figures(selections, output_dir)))}"), soft_wrap=True)


def _select(
    run: StoredRun,
    judges: Sequence[str],
    splits: Sequence[Sequence[Question]],
    environment: Environment,
    assignments: Sequence[str] | None,
    output_dir: Path,
) -> Selection:
    name = run.folder.resolve().name
    candidates = {commit.step: commit for commit in run.commits if commit.checkpoint or commit is run.commits[0]}

    def means(judge: str, steps: Sequence[int], questions: Sequence[Question]) -> dict[int, Mean]:
        subjects = [run.subject(candidates[step], environment, assignments, judge) for step in steps]
        items = [(subject, subject.scope(), question) for subject in subjects for question in questions]
        scores = for_each(
            items,
            _graded,
            folder=output_dir / name,
            spec=subjects[0].spec,
            environment=environment,
            kinds=[ROLLOUT, GRADE],
            phase=f"grading {name}",
        )
        return means_by_step(
            {step: scores[n * len(questions) : (n + 1) * len(questions)] for n, step in enumerate(steps)}
        )

    validation = {judge: means(judge, list(candidates), splits[0]) for judge in judges}
    chosen = best_step(validation)
    test = {judge: means(judge, [chosen], splits[1])[chosen] for judge in judges}
    selection = Selection(run=name, validation=validation, chosen_step=chosen, test=test)
    write_atomically(output_dir / name / "results.json", json_document(selection.model_dump(mode="json")))
    return selection


async def _graded(jobs: Jobs, item: tuple[Subject, str, Question]) -> float | None:
    subject, scope, question = item
    rollout = await answer(jobs, scope, question, subject.weights)
    try:
        return pointwise_reward(question.rubrics, await grade_answer(jobs, "grades", question, rollout.entry.answer))
    except FAILED:
        return None
