"""`eval select`: grade each run's checkpoints against rubrics, choose one on validation, and test that one."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from tgrpo.api.evaluate import EvaluationForecast, forecast_of, run_evaluation
from tgrpo.core.files import json_document
from tgrpo.core.ownership import check_replaceable, write_output
from tgrpo.evaluation.base import ScoreRow
from tgrpo.evaluation.selection import Selection, best_step, means_by_step, measure_of
from tgrpo.evaluation.study import Study, study_of
from tgrpo.evaluation.variants import StudiedRun
from tgrpo.session.benchmark_run import EvaluationPlan
from tgrpo.session.evaluation_plan import check_ready
from tgrpo.session.selection_plan import SelectionPlan
from tgrpo.session.workers import one_pool
from tgrpo.session.workload import one_command

_CHARTS = ("test", "validation", "validation-bars", "test-curves")


@dataclass(frozen=True)
class Selections:
    runs: list[Selection]
    study: Study
    charts: list[Path]


def selection_forecasts(plans: Sequence[SelectionPlan]) -> list[EvaluationForecast]:
    """A start that several runs share counts for the first of them."""
    seen, forecasts = set[Path](), []
    for plan in plans:
        own = [each for each in plan.at_most if each.folder not in seen]
        seen.update(each.folder for each in own)
        forecasts.append(forecast_of(plan.run.name, own))
    return forecasts


async def select_checkpoints(plans: Sequence[SelectionPlan], output_dir: Path) -> Selections:
    """If all has been graded before, it only draws, which takes no key and no workers."""
    check_ready(left := [each for plan in plans for each in plan.at_most if each.stored_rows() is None])
    _check_charts(output_dir)
    needs = [(each.policy.config, each.kinds) for each in left]
    with one_command():
        async with one_pool(left[0].policy.invocation, needs) if left else nullcontext():
            graded: dict[Path, list[ScoreRow]] = {}
            selections, runs = zip(*[await _select(plan, output_dir, graded) for plan in plans], strict=True)
    study = study_of(runs)
    return Selections(list(selections), study, _charts(study, output_dir, plans[0].tests_every_step))


def _check_charts(folder: Path) -> None:
    """Raises if they would replace files of the user's. An earlier release's lie beside its results."""
    has_results = any(b'"chosen_step"' in file.read_bytes() for file in folder.glob("*/results.json"))
    for name, suffix in product(_CHARTS, (".pdf", ".png")):
        check_replaceable(folder / f"{name}{suffix}", lambda _: has_results)


def _charts(study: Study, folder: Path, has_test_curves: bool) -> list[Path]:
    from tgrpo.web.figures import curves_figure, scores_figure, write_figure  # matplotlib is slow to import

    test, validation = ([name for name in study.qualities if name.startswith(side)] for side in ("test", "validation"))
    return [
        *write_figure(scores_figure, study, test, folder / "test"),
        *write_figure(curves_figure, study, validation, folder / "validation"),
        *write_figure(scores_figure, study, validation, folder / "validation-bars"),
        *write_figure(curves_figure, study, test * has_test_curves, folder / "test-curves"),
    ]


async def _select(
    plan: SelectionPlan, output_dir: Path, graded: dict[Path, list[ScoreRow]]
) -> tuple[Selection, StudiedRun]:
    """`graded` has the rows that this command has met, by their folder, since runs may share their start."""

    async def rows_of(plans: Mapping[int, EvaluationPlan]) -> dict[int, list[ScoreRow]]:
        for each in plans.values():
            if each.folder not in graded:
                graded[each.folder] = each.stored_rows() or (await run_evaluation(each)).results
        return {step: graded[each.folder] for step, each in plans.items()}

    validated = {judge: await rows_of(by_step) for judge, by_step in plan.validation.items()}
    validation = {judge: means_by_step(rows) for judge, rows in validated.items()}
    step = best_step(validation)
    tested = {judge: await rows_of(by_step) for judge, by_step in plan.tests(step).items()}
    test = {judge: means_by_step(rows) for judge, rows in tested.items()}
    selection = Selection(
        run=plan.run.name,
        validation=validation,
        chosen_step=step,
        test={judge: means[step] for judge, means in test.items()},
        test_at_start={judge: means[min(means)] for judge, means in test.items()},
        test_folders={judge: str(by_step[step].folder) for judge, by_step in plan.test.items()},
    )
    write_output(output_dir / plan.run.name / "results.json", json_document(selection.model_dump(mode="json")))
    sides = (("test", tested), ("validation", validated))
    measures = {f"{side} score ({judge})": measure_of(own[judge], step) for side, own in sides for judge in own}
    return selection, replace(plan.run, measures=measures)
