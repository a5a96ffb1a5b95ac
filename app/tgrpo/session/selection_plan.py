"""The evaluations among which `eval select` chooses, checked before anything is paid for."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tgrpo.core.errors import InputError
from tgrpo.core.log import log
from tgrpo.core.records import Question
from tgrpo.core.text import digest
from tgrpo.data.held_out import fingerprint, fingerprints
from tgrpo.data.questions import read_questions, require_rubrics
from tgrpo.evaluation.base import Case, benchmark_named
from tgrpo.evaluation.selection import best_step, means_by_step
from tgrpo.evaluation.variants import StudiedRun
from tgrpo.session.benchmark_run import EvaluationOptions, EvaluationPlan
from tgrpo.session.configuring import Invocation
from tgrpo.session.evaluation_plan import with_distinct_ids
from tgrpo.session.saved_runs import SavedRun, open_saved_run

ByJudgeAndStep = dict[str, dict[int, EvaluationPlan]]
_OF_TRAINING_ALONE = ("policy.seed", "policy.lora_", "rollout.group_size", "rollout.temperature", "rollout.top_p")


@dataclass(frozen=True)
class SelectionPlan:
    """One run's starting weights and checkpoints, under each judge."""

    run: StudiedRun
    validation: ByJudgeAndStep
    test: ByJudgeAndStep
    tests_every_step: bool

    def tests(self, chosen: int) -> ByJudgeAndStep:
        """Returns those of `test` that are run: the start's, and the chosen step's."""
        return {
            judge: {step: plan for step, plan in plans.items() if self.tests_every_step or step in (min(plans), chosen)}
            for judge, plans in self.test.items()
        }

    @property
    def at_most(self) -> list[EvaluationPlan]:
        """What will be run. Until all are validated, the last step stands for the one that will be chosen."""
        stored = {
            judge: {step: plan.stored_rows() or [] for step, plan in plans.items()}
            for judge, plans in self.validation.items()
        }
        is_known = all(all(rows.values()) for rows in stored.values())
        last = max(next(iter(stored.values())))
        chosen = best_step({judge: means_by_step(rows) for judge, rows in stored.items()}) if is_known else last
        return [
            plan for side in (self.validation, self.tests(chosen)) for own in side.values() for plan in own.values()
        ]


def _share_the_base_model(runs: Sequence[ByJudgeAndStep]) -> None:
    """Runs that start from one model, untrained and with one prompt, get one evaluation of it.

    Answers are greedy, so the seed has no part in them.
    """
    starts: dict[str, list[dict[int, EvaluationPlan]]] = {}
    for judge, plans in (each for run in runs for each in run.items()):
        if 0 in plans and (policy := plans[0].policy).weights.sampler_path is None:
            own = {key: value for key, value in policy.settings.items() if not key.startswith(_OF_TRAINING_ALONE)}
            starts.setdefault(digest(judge, plans[0].facts["judge_digest"], own), []).append(plans)
    for sharing in starts.values():
        shared = max((plans[0] for plans in sharing), key=lambda plan: len(plan.results.finished()))
        for plans in sharing:
            plans[0] = shared


def _not_chosen_on(validation: Sequence[Question], test: Sequence[Question], source: Path) -> list[Question]:
    """Returns the test questions that do not also choose the checkpoint. The others would flatter it."""
    known = set(fingerprints(validation))
    if not (kept := [question for question in test if fingerprint(question) not in known]):
        raise InputError(f"--test {source}: all its questions are in --val too. Split them into two files.")
    if left_out := len(test) - len(kept):
        log.warning(f"{left_out:,} of the {len(test):,} questions of {source} are in --val too, and are left out.")
    return kept


def plan_selections(
    invocation: Invocation,
    names: Sequence[str],
    judges: Sequence[str],
    files: tuple[Path, Path],
    limit: int | None,
    output_dir: Path,
    *,
    tests_every_step: bool = False,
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

    asked = [require_rubrics(read_questions(file, latest[0].config.data, strict=False), file) for file in files]

    def evaluations_on(file: Path, questions: list[Question], kept: list[Question]) -> dict[str, ByJudgeAndStep]:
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

        plans = {name: {judge: by_step(name, run, judge) for judge in judges} for name, run in runs.items()}
        _share_the_base_model(list(plans.values()))
        return plans

    validation, test = map(evaluations_on, files, asked, (asked[0], _not_chosen_on(asked[0], asked[1], files[1])))
    return [SelectionPlan(run.studied, validation[name], test[name], tests_every_step) for name, run in runs.items()]
