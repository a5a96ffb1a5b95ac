"""`tgrpo report`: a page for one run, or for several a page, tables and figures that compare their variants."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tgrpo.core.errors import InputError
from tgrpo.core.ownership import check_replaceable
from tgrpo.data.spreadsheets import write_rows
from tgrpo.evaluation.study import Study
from tgrpo.session.folders import find_run
from tgrpo.web.viewer.report import reader_of, write_report

_MOST_PANELS = 3
_COSTS = ("cost/training_cost_without_cache", "cost/training_judge_calls")


@dataclass(frozen=True)
class Report:
    page: Path
    study: Study
    files: list[Path]  # the tables and the figures


def report(
    names: Sequence[str],
    output_dir: Path,
    steps: Sequence[int] = (),
    means_file: Path | None = None,
    gains_file: Path | None = None,
) -> Report:
    """The page has the groups of `steps` for certain."""
    if names[1:] and steps:
        raise InputError("--step shows one run's groups. Name only that run.")
    if means_file and gains_file and means_file.resolve() == gains_file.resolve():
        raise InputError("--csv and --differences name the same file. Give each its own.")
    for file in filter(None, (means_file, gains_file)):
        if file.suffix.lower() not in (".csv", ".tsv"):
            raise InputError(f"{file}: name a file that ends in .csv or .tsv.")
        check_replaceable(file)
    reader = reader_of([find_run(name, output_dir) for name in names])
    study = reader.study_of(list(reader.folders.runs()))
    if gains_file and len(study.variants) < 2:
        raise InputError("--differences needs two variants. Name runs that differ in more than their seed.")
    page = write_report(reader, steps)
    for table, rows in ((means_file, study.estimates), (gains_file, study.gains)):
        if table:
            write_rows(table, [row.model_dump(exclude={"seeds", "curve"}) for row in rows])
    figures = _figures(study, page.with_suffix("")) if names[1:] else []
    return Report(page, study, [*filter(None, (means_file, gains_file)), *figures])


def shown_metrics(study: Study) -> list[str]:
    """Returns the few that a table or a figure has room for: how good a variant is, and what it took."""
    measured = {each.metric for each in study.estimates if each.mean}
    qualities = list(study.qualities[: _MOST_PANELS - 1]) or [name for name in ["format/ok"] if name in measured]
    return qualities + [name for name in _COSTS if name in measured][:1]


def _figures(study: Study, stem: Path) -> list[Path]:
    from tgrpo.web.figures import curves_figure, scores_figure, write_figure  # matplotlib is slow to import

    curved = list(dict.fromkeys(each.metric for each in study.estimates if len(each.curve) > 1))
    curves = [name for name in study.qualities if name in curved][:_MOST_PANELS] or curved[:2]
    return [
        *write_figure(scores_figure, study, shown_metrics(study), stem.with_name(f"{stem.name}-scores")),
        *write_figure(curves_figure, study, curves, stem.with_name(f"{stem.name}-curves")),
    ]
