"""TournO's evaluation: grade each run's checkpoints against rubrics, choose one on validation, and test only it."""

from collections.abc import Sequence
from pathlib import Path

from tgrpo.agents.answering import attempted
from tgrpo.agents.jobs import ROLLOUT
from tgrpo.core.errors import JOB_FAILED, InputError
from tgrpo.core.files import json_document
from tgrpo.core.log import log
from tgrpo.core.ownership import write_output
from tgrpo.core.records import Question
from tgrpo.data.questions import read_questions, require_rubrics
from tgrpo.evaluation.benchmarks.rubrics import rubric_score
from tgrpo.evaluation.selection import Graded, Mean, Selection, best_step, means_by_step
from tgrpo.rewards.jobs import GRADE
from tgrpo.runtime.jobs import Jobs
from tgrpo.session.configuring import Invocation
from tgrpo.session.policy import EvaluatedPolicy
from tgrpo.session.saved_runs import SavedRun, open_saved_run
from tgrpo.session.workers import missing_here, refuse
from tgrpo.session.workload import Workload, one_command


async def select_checkpoints(
    invocation: Invocation,
    names: Sequence[str],
    judges: Sequence[str],
    files: tuple[Path, Path],
    limit: int | None,
    output_dir: Path,
) -> tuple[list[Selection], list[Path]]:
    """Returns each run's selection, and the charts. `files` hold the validation and the test questions."""
    from tgrpo.web.report.figures import (
        check_figures,
        write_figures,  # matplotlib is slow to import
    )

    check_figures(output_dir)
    runs = [open_saved_run(name) for name in names]
    if len(set(map(_name_of, runs))) < len(runs):
        raise InputError("Two of the runs have the same name. Rename one's folder.")
    if absent := [path for path in files if not path.exists()]:
        raise InputError(f"{absent[0]} does not exist. Run `tgrpo data healthbench`, or give --val and --test.")
    data = runs[0].policy_at(runs[0].commits[0], invocation).config.data
    splits = [require_rubrics(read_questions(path, data, strict=False)[:limit], path) for path in files]
    for run in runs:
        last = run.policy_at(run.commits[-1], invocation)
        splits = [last.held_out(questions, path) for questions, path in zip(splits, files, strict=True)]
    own = runs[0].experiment.config.judge
    judges = judges or [f"{own.backend}:{own.model}"]
    configs = [run.policy_at(run.commits[0], invocation, judge).config for run in runs for judge in judges]
    if missing := [
        line for config in configs for line in missing_here(invocation.environment, config, [ROLLOUT, GRADE])
    ]:
        raise refuse(list(dict.fromkeys(missing)))
    with one_command():
        selections = [await _select(invocation, run, judges, splits, output_dir) for run in runs]
    return selections, write_figures(selections, output_dir)


def _name_of(run: SavedRun) -> str:
    return run.folder.resolve().name


async def _select(
    invocation: Invocation, run: SavedRun, judges: Sequence[str], splits: Sequence[Sequence[Question]], output_dir: Path
) -> Selection:
    name = _name_of(run)
    candidates = {commit.step: commit for commit in run.commits if commit.checkpoint or commit is run.commits[0]}

    async def means(judge: str, steps: Sequence[int], questions: Sequence[Question]) -> dict[int, Mean]:
        policies = [run.policy_at(candidates[step], invocation, judge) for step in steps]
        items = [(policy, question) for policy in policies for question in questions]
        workload = Workload(invocation, output_dir / name, policies[0].spec, [ROLLOUT, GRADE])
        graded = await workload.for_each(items, _graded, f"grading {name}")
        return means_by_step(
            {step: graded[n * len(questions) : (n + 1) * len(questions)] for n, step in enumerate(steps)}
        )

    validation = {judge: await means(judge, list(candidates), splits[0]) for judge in judges}
    chosen = best_step(validation)
    test = {judge: (await means(judge, [chosen], splits[1]))[chosen] for judge in judges}
    selection = Selection(run=name, validation=validation, chosen_step=chosen, test=test)
    write_output(output_dir / name / "results.json", json_document(selection.model_dump(mode="json")))
    return selection


async def _graded(jobs: Jobs, item: tuple[EvaluatedPolicy, Question]) -> Graded:
    policy, question = item
    try:
        answer = attempted(await policy.answer(jobs, question)).entry.answer
    except JOB_FAILED as error:
        log.warning(f"Question {question.id} failed and is in no mean. A rerun tries it again. {error}")
        return Graded(None)
    return Graded(await rubric_score(jobs, question, answer), is_blank=not answer)
