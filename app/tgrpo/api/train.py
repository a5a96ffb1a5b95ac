"""Training: from a plan to an open run on the queue, or to a forecast of what that would cost."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from tgrpo.agents.answering import held_out_answers
from tgrpo.agents.tasks.base import tokenizer_for
from tgrpo.core import registry
from tgrpo.core.errors import InputError, ServiceError
from tgrpo.core.files import json_document
from tgrpo.core.log import log
from tgrpo.core.ownership import write_output
from tgrpo.core.settings.config import Config, EvaluatorSettings, flatten
from tgrpo.core.settings.environment import Environment
from tgrpo.core.settings.loading import DEFAULT_EVALUATOR, find_config
from tgrpo.core.settings.requirements import capabilities_of, lacks
from tgrpo.core.threads import in_thread
from tgrpo.models.base import Outlook, outlook_of
from tgrpo.rewards.judging.functions import try_functions
from tgrpo.rewards.judging.sources import try_entailment
from tgrpo.runtime.jobs import Jobs
from tgrpo.runtime.journal import JOURNAL
from tgrpo.runtime.spec import RunSpec
from tgrpo.runtime.spend import left_out, total_cost
from tgrpo.session.folders import command_to_view, hold_folder, reading_journal
from tgrpo.session.kept_inputs import keep_inputs
from tgrpo.session.starting_weights import with_own_weights
from tgrpo.session.training_plan import Plan
from tgrpo.session.user_functions import code_for
from tgrpo.session.workers import KEYLESS_HINT, missing_here, on_the_queue
from tgrpo.training import outputs
from tgrpo.training.checkpoints import checkpoint_name
from tgrpo.training.commits import commits_in
from tgrpo.training.coordinator import Coordinator
from tgrpo.training.demo.files import world_of
from tgrpo.training.demo.measure import LABELS, measure, measure_one
from tgrpo.training.estimate import Estimate, estimate
from tgrpo.training.inputs import usable_questions
from tgrpo.training.jobs import training_kinds
from tgrpo.training.judged_groups import JudgedGroups
from tgrpo.training.narration import log_step
from tgrpo.training.progress import TrainingProgress
from tgrpo.training.provenance import Marks, keep_provenance, marks_of, tell_of_differences
from tgrpo.training.run import Experiment, Run, recorded_experiment
from tgrpo.training.states import States
from tgrpo.training.tracker import tracking
from tgrpo.training.validation import ValidationSet, Validator, validation_set


@dataclass(frozen=True)
class TrainingRun:
    """A run whose steps are all done."""

    folder: Path
    metrics: list[dict[str, float]]  # a dict for each step, with its number under "step"
    checkpoint: Path | None  # the latest checkpoint file; None if the run took no step


@dataclass(frozen=True)
class Forecast:
    """What a dry run shows."""

    settings: dict[str, Any]  # by dotted key
    changed: dict[str, Any]  # those that are not the defaults
    folder: Path
    steps_done: int
    steps_left: int
    questions: int
    too_long: int
    prompt_source: str
    estimate: Estimate
    is_partial: bool  # the estimate leaves out citation checks, evolving rubrics and the KL penalty
    cost: float | None
    currency: str
    warnings: list[str]
    notes: list[str]  # on a local policy's layers and memory


def forecast(plan: Plan) -> Forecast:
    config, environment = plan.inputs.config, plan.invocation.environment
    recorded, commits = None, []
    if (plan.folder / JOURNAL).is_file():
        with reading_journal(plan.folder) as journal:
            recorded = recorded_experiment(journal, config)
            commits = commits_in(journal) if recorded else []
    done = max((commit.step for commit in commits), default=plan.checkpoint.start.step if plan.checkpoint else 0)
    experiment, left = plan.experiment(recorded), max(config.run.max_steps - done, 0)
    validation_set(plan.inputs, experiment, commits)
    _checked_marks(plan, experiment, is_new=not commits)
    expected = estimate(config, left, environment.rate_limits())
    missing = missing_here(environment, config, training_kinds(config))
    outlook = _outlook(config, environment)
    settings = flatten(config.model_dump())
    defaults = flatten(Config(evaluator=EvaluatorSettings(model=DEFAULT_EVALUATOR)).model_dump())
    return Forecast(
        settings=settings,
        changed={key: value for key, value in settings.items() if value != defaults[key]},
        folder=plan.folder,
        steps_done=done,
        steps_left=left,
        questions=len(plan.inputs.questions) - len(experiment.overlong),
        too_long=len(experiment.overlong),
        prompt_source=experiment.prompt_source,
        estimate=expected,
        is_partial=bool(config.reward.method == "rubric" or config.rubrics.evolve or config.optimizer.kl_coefficient),
        cost=total_cost(expected.spend, config.prices),
        currency=config.prices.currency + left_out(expected.spend, config),
        warnings=[*expected.warnings, *filter(None, [outlook.problem]), *missing, *([KEYLESS_HINT] if missing else [])],
        notes=list(outlook.notes),
    )


def _checked_marks(plan: Plan, experiment: Experiment, *, is_new: bool) -> Marks:
    """Returns what the run is made with. A repeat of another run is told what differs."""
    code = code_for(plan.invocation, experiment.config, training_kinds(experiment.config))
    marks = marks_of(experiment, chain.from_iterable(code.values()))
    if is_new and (config_file := find_config(plan.invocation.config_name or "")):
        tell_of_differences(config_file, marks)
    return marks


def _outlook(config: Config, environment: Environment) -> Outlook:
    """Only a policy that would run in this process has one."""
    is_local = registry.spec("policies", config.policy.backend).is_local
    if not is_local or environment.tgrpo_redis_url or lacks(capabilities_of(environment), config, ["policy"]):
        return Outlook()
    try:
        return outlook_of(config)
    except ServiceError as error:
        return Outlook(problem=str(error))


async def run_training(plan: Plan, afterwards: Callable[[Jobs, Run], Awaitable[None]] | None = None) -> TrainingRun:
    """Trains to the last step. `afterwards` then runs with the same workers."""

    async def work(jobs: Jobs) -> None:
        await try_functions(jobs, questions[0])
        await try_entailment(jobs)
        states, validator = States(run, jobs, plan.inputs.demonstrations), Validator(run, jobs, validation)
        tokenizer = await in_thread(lambda: tokenizer_for(run.config, plan.invocation.environment.tgrpo_model_hub))
        judged = JudgedGroups(run.journal, tokenizer.spelling, tokenizer.decoder_json)
        await Coordinator(run, jobs, states, validator, judged, questions).train()
        if afterwards:
            await afterwards(jobs, run)

    async with _open_run(plan) as (run, validation):
        questions = usable_questions(plan.inputs, run.experiment)
        spec = RunSpec(config=run.config, system_prompt=run.experiment.system_prompt, folder=str(plan.folder))
        kinds, spend = training_kinds(run.config), run.journal.spend()
        keep_provenance(run, await in_thread(lambda: _checked_marks(plan, run.experiment, is_new=not run.commits)))
        await on_the_queue(plan.invocation, run.folder, spec, kinds, work, spend=spend, progress=TrainingProgress(run))
    metrics = [{"step": commit.step, **commit.metrics} for commit in run.commits.values() if commit.metrics]
    checkpoint = plan.folder / checkpoint_name(run.last.step) if run.last.checkpoint else None
    return TrainingRun(plan.folder, metrics, checkpoint)


@asynccontextmanager
async def _open_run(plan: Plan) -> AsyncIterator[tuple[Run, ValidationSet]]:
    with hold_folder(plan.folder) as folder:
        recorded = recorded_experiment(folder.journal, plan.inputs.config)
        is_the_recipes = not folder.journal.fact("experiment") and outputs.foreign_files(folder.path)
        if is_the_recipes and not plan.checkpoint:
            advice = "Continue it with --resume and one of its checkpoints, or choose another --run-name."
            raise InputError(f"{folder.path} holds a run that has no journal. {advice}")
        experiment = await in_thread(lambda: plan.experiment(recorded))
        validation = validation_set(plan.inputs, experiment, commits_in(folder.journal) if recorded else [])
        if (checkpoint := plan.checkpoint) and not recorded:
            experiment = await in_thread(partial(with_own_weights, experiment, checkpoint, folder.path))
            if is_the_recipes:
                outputs.set_aside(folder.path, checkpoint.start.step, "before-resume")
        keep_inputs(plan.inputs, folder.journal)
        run, config = Run(folder, experiment), experiment.config
        log.info(
            f"continuing after step {run.last.step}" if run.commits else "starting",
            run=folder.path,
            questions=len(plan.inputs.questions) - len(experiment.overlong),
            too_long=len(experiment.overlong),
            prompt=experiment.prompt_source,
        )
        log.info(f"To watch it in a browser, run: {command_to_view(folder.path)}")
        if checkpoint and not (experiment.resumed and experiment.resumed.step == checkpoint.start.step):
            log.warning(
                "this run has a journal, so it goes on from there. To go back to --resume, add a new --run-name"
            )
        async with tracking(config, folder.path, folder.id, {"prompt": experiment.prompt_source}) as track:
            # Online, SwanLab drops the steps that it already has, so this fills any gap that an outage left.
            for commit in list(run.commits.values())[1:]:
                track(commit.step, commit.metrics)
            run.listeners += [track, partial(log_step, run)]
            yield run, validation


async def run_demo(plan: Plan) -> dict[str, Any]:
    """Trains, and returns what it writes to held-out.json."""
    asks = world_of(plan.invocation.config_name, facts=len(plan.inputs.questions[0].rubrics) or 1).held_out
    results: dict[str, Any] = {}
    questions = [ask.question for ask in asks]

    async def answer_held_out(jobs: Jobs, run: Run) -> None:
        before, after = [await held_out_answers(jobs, questions, commit.weights) for commit in (run.first, run.last)]
        results.update(
            questions=len(asks),
            steps=run.last.step,
            labels={name: LABELS[name] for name in measure(asks, before)},
            before=measure(asks, before),
            after=measure(asks, after),
            by_question={ask.question.query: measure_one(ask, new) for ask, new in zip(asks, after, strict=True)},
            examples=[
                {"question": question.query, "before": old.entry.answer, "after": new.entry.answer}
                for question, old, new in list(zip(questions, before, after, strict=True))[:3]
            ],
        )
        write_output(run.folder.path / "held-out.json", json_document(results))

    await run_training(plan, answer_held_out)
    return results
