"""`eval select`: grade each run's checkpoints against rubrics, choose one on validation, and test only that one."""

from collections.abc import Sequence
from pathlib import Path

from tgrpo.api.evaluate import run_evaluation
from tgrpo.core.files import json_document
from tgrpo.core.ownership import write_output
from tgrpo.evaluation.base import ScoreRow
from tgrpo.evaluation.selection import Selection, best_step, means_by_step
from tgrpo.session.benchmark_run import EvaluationPlan
from tgrpo.session.evaluation_plan import check_ready
from tgrpo.session.selection_plan import SelectionPlan
from tgrpo.session.workers import one_pool
from tgrpo.session.workload import one_command


async def select_checkpoints(plans: Sequence[SelectionPlan], output_dir: Path) -> tuple[list[Selection], list[Path]]:
    """Returns each run's selection, and the charts."""
    from tgrpo.web.figures import check_figures, write_figures  # matplotlib is slow to import

    check_ready(evaluations := [each for plan in plans for each in plan.at_most])
    check_figures(output_dir)
    with one_command():
        async with one_pool(evaluations[0].policy.invocation, [(e.policy.config, e.kinds) for e in evaluations]):
            selections = [await _select(plan, output_dir) for plan in plans]
    return selections, write_figures(selections, output_dir)


async def _select(plan: SelectionPlan, output_dir: Path) -> Selection:
    validation = {
        judge: means_by_step({step: await _rows(each) for step, each in by_step.items()})
        for judge, by_step in plan.validation.items()
    }
    step = best_step(validation)
    test = {judge: means_by_step({step: await _rows(by_step[step])})[step] for judge, by_step in plan.test.items()}
    folders = {judge: str(by_step[step].folder) for judge, by_step in plan.test.items()}
    selection = Selection(run=plan.run, validation=validation, chosen_step=step, test=test, test_folders=folders)
    write_output(output_dir / plan.run / "results.json", json_document(selection.model_dump(mode="json")))
    return selection


async def _rows(plan: EvaluationPlan) -> list[ScoreRow]:
    """Returns the rows of this command's questions. The file may hold more, from a higher limit."""
    by_id = {row["id"]: row for row in (await run_evaluation(plan)).results}
    return [by_id[case.question.id] for case in plan.chosen]
