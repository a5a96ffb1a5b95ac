"""The evaluations among which `eval select` chooses, checked before anything is paid for."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tgrpo.core.errors import InputError
from tgrpo.data.questions import read_questions, require_rubrics
from tgrpo.evaluation.base import Case, benchmark_named
from tgrpo.session.benchmark_run import EvaluationOptions, EvaluationPlan
from tgrpo.session.configuring import Invocation
from tgrpo.session.evaluation_plan import with_distinct_ids
from tgrpo.session.saved_runs import SavedRun, open_saved_run

ByJudgeAndStep = dict[str, dict[int, EvaluationPlan]]


@dataclass(frozen=True)
class SelectionPlan:
    """One run's starting weights and checkpoints, under each judge. Of `test`, only the chosen step's are run."""

    run: str
    validation: ByJudgeAndStep
    test: ByJudgeAndStep

    @property
    def at_most(self) -> list[EvaluationPlan]:
        """What will be run, with the last step standing for the one that will be chosen."""
        tests = [by_step[max(by_step)] for by_step in self.test.values()]
        return [plan for by_step in self.validation.values() for plan in by_step.values()] + tests


def plan_selections(
    invocation: Invocation,
    names: Sequence[str],
    judges: Sequence[str],
    files: tuple[Path, Path],
    limit: int | None,
    output_dir: Path,
) -> list[SelectionPlan]:
    """`files` hold the validation and the test questions. Those that any of the runs trained on are left out."""
    runs = {run.folder.resolve().name: run for run in map(open_saved_run, names)}
    if len(runs) < len(names):
        raise InputError("Two of the runs have the same name. Rename one's folder.")
    if absent := [path for path in files if not path.exists()]:
        raise InputError(f"{absent[0]} does not exist. Run `tgrpo data healthbench`, or give --val and --test.")
    first, benchmark = next(iter(runs.values())), benchmark_named("rubrics")
    judges = judges or [f"{first.experiment.config.judge.backend}:{first.experiment.config.judge.model}"]
    latest = [run.policy_at(run.commits[-1], invocation) for run in runs.values()]

    def evaluations_on(file: Path) -> dict[str, ByJudgeAndStep]:
        kept = questions = require_rubrics(read_questions(file, latest[0].config.data, strict=False), file)
        for policy in latest:
            kept = policy.held_out(kept, file)
        cases = with_distinct_ids([Case(question, None) for question in kept], file)
        count = len(set(kept) & set(questions[:limit])) or limit  # the limit counts trained questions too

        def by_step(name: str, run: SavedRun, judge: str) -> dict[int, EvaluationPlan]:
            options, left_out = EvaluationOptions(run.folder, limit=count), len(questions) - len(kept)
            steps = (commit for commit in run.commits if commit.checkpoint or commit is run.commits[0])
            policies = {commit.step: run.policy_at(commit, invocation, judge) for commit in steps}
            return {
                step: EvaluationPlan(
                    file.stem, benchmark, file, cases, policy, None, options, left_out, output_dir / name
                )
                for step, policy in policies.items()
            }

        return {name: {judge: by_step(name, run, judge) for judge in judges} for name, run in runs.items()}

    validation, test = map(evaluations_on, files)
    return [SelectionPlan(name, validation[name], test[name]) for name in runs]
