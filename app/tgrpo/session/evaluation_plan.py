"""Everything that an evaluation reads, checked before anything is paid for."""

import random
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from tgrpo.agents.answering import attempted
from tgrpo.agents.jobs import ROLLOUT, SERVED, ServedRequest
from tgrpo.agents.tasks.base import task_for
from tgrpo.core import registry
from tgrpo.core.errors import InputError
from tgrpo.core.log import log
from tgrpo.core.records import Entry, Question
from tgrpo.core.text import digest, suggestion
from tgrpo.data.questions import require_references
from tgrpo.evaluation.base import DR_TULU, EVALUATIONS, Benchmark, Case, ScoreRow, benchmark_name, benchmark_named
from tgrpo.evaluation.benchmarks.deep_research.scoring import FACT_BENCHMARK
from tgrpo.evaluation.benchmarks.grounded import grounded_benchmark
from tgrpo.evaluation.benchmarks.own_questions import own_benchmark
from tgrpo.evaluation.given_answers import read_given_answers
from tgrpo.evaluation.prompts import Templates, templates_in
from tgrpo.evaluation.results import ResultsFile, Rows, folder_name
from tgrpo.evaluation.runner import Plan, Runner
from tgrpo.evaluation.sources import fetch_if_absent
from tgrpo.evaluation.summary import RESULTS
from tgrpo.rewards.jobs import GRADE
from tgrpo.runtime.jobs import Jobs
from tgrpo.runtime.keys import settings_for
from tgrpo.runtime.kinds import AnyKind
from tgrpo.session.configuring import Invocation
from tgrpo.session.migrations import evaluations as migration
from tgrpo.session.policy import EvaluatedPolicy, policy_to_evaluate
from tgrpo.session.saved_runs import at_its_start
from tgrpo.session.workers import missing_here, refuse
from tgrpo.session.workload import Workload
from tgrpo.tools.privacy import has_live_data

_AS_JSON: TypeAdapter[Any] = TypeAdapter(Any)
_SUITE = "dr-tulu"
_ORDER_SEED = 42  # DR Tulu's, so that a limit of 1,000 takes the questions that it reports on


@dataclass(frozen=True)
class EvaluationOptions:
    """The flags of `tgrpo eval run`."""

    checkpoint: Path | None = None
    before_training: bool = False
    answers: Path | None = None
    data: Path | None = None
    limit: int | None = None
    llm_judge: bool = False
    prompts: Sequence[Path] = ()
    server: str = ""
    server_model: str = ""  # if given, this model at `server` answers in place of the policy
    bertscore: str = ""  # the model to compute it with


@dataclass(frozen=True)
class EvaluationPlan:
    """One benchmark, ready to be answered and scored."""

    name: str
    benchmark: Benchmark[Any]
    data: Path
    cases: Sequence[Case[Any]]  # all of them, whatever the limit
    policy: EvaluatedPolicy
    given: Mapping[str, Entry] | None  # answers made elsewhere, by question id
    options: EvaluationOptions
    left_out: int = 0  # questions that the policy was trained on
    home: Path | None = None  # a folder for both its journal and its results, in place of the usual ones

    @property
    def chosen(self) -> Sequence[Case[Any]]:
        return self.cases[: self.options.limit]

    @property
    def kinds(self) -> list[AnyKind]:
        return [*self._answering_kinds, *self.benchmark.kinds]

    @property
    def _answering_kinds(self) -> list[AnyKind]:
        return [] if self.given is not None else [SERVED if self.options.server_model else ROLLOUT]

    @property
    def missing(self) -> list[str]:
        return missing_here(self.policy.invocation.environment, self.policy.config, self.kinds)

    @property
    def asks_afresh(self) -> bool:
        return self.given is None and has_live_data(self.policy.config.tools)

    @cached_property
    def _judging(self) -> dict[str, Any]:
        bertscore = {"bertscore": self.options.bertscore} if self.options.bertscore else {}
        return migration.judging_settings(self.benchmark.kinds, self.policy.spec) | bertscore

    @cached_property
    def facts(self) -> dict[str, Any]:
        """What is evaluated and by which judge, as the summary says it."""
        config, needs = self.policy.config, {part for kind in self.benchmark.kinds for part in kind.needs}
        judges = {"judge": f"{config.judge.backend}:{config.judge.model}", "evaluator": config.evaluator.model}
        templates = dict(self.cases[0].templates)
        return {
            "benchmark": self.name,
            "data": str(self.data),
            "questions_in_data": len(self.cases) + self.left_out,
            "left_out_as_trained": self.left_out,
            "includes_trained": config.validation.include_trained,
            **self._answerer(),
            "judge": " and ".join(name for part, name in judges.items() if part in needs) or None,
            "judge_digest": digest(self._judging, templates),  # of its settings, its server and its prompts
            "prompts": {p.name: "given" if p.name in templates else "built-in" for p in self.benchmark.prompts},
        }

    def _answerer(self) -> dict[str, Any]:
        policy = self.policy
        if self.options.answers:
            return {"answered_by": self.options.answers.name}
        if self.options.server_model:
            return {"answered_by": self.options.server_model}
        model = {"base_model": policy.config.policy.base_model, "weights": policy.weights_name}
        if not self.options.checkpoint:
            return {"answered_by": Path(model["base_model"]).name} | model
        run, step = policy.config.run.name, policy.weights.step
        return {"answered_by": f"{run}-step-{step}", "run": run, "step": step} | model

    @property
    def _output_dir(self) -> Path:
        return Path(self.policy.invocation.given.get("run.output_dir", "outputs"))

    @property
    def folder(self) -> Path:
        """Where the results go. Other weights, settings, questions or judges get another folder."""
        source = str(self.options.answers.resolve()) if self.options.answers else self.policy.settings
        more: list[object] = [self.left_out] if self.left_out else []
        more += [self.policy.spec.fingerprints.get("server")] if self.options.server_model else []
        mark = digest(source, str(self.data.resolve()), self.facts["judge_digest"], *more)[:6]
        parent = self.home or self._output_dir / EVALUATIONS
        return parent / folder_name(self.name) / folder_name(f"{self.facts['answered_by']}-{mark}")

    @cached_property
    def _earlier_folder(self) -> Path | None:
        if self.name != "grounded" or self.given is not None:
            return None
        parent = self._output_dir / self.benchmark.folder
        return migration.folder_of_eval_grounded(parent, self.policy, self.options.server_model, self.data)

    @cached_property
    def results(self) -> ResultsFile:
        """The file of rows. A row holds for as long as its question, its material and what answers it are the same."""
        answering, given = [settings_for(kind, self.policy.spec) for kind in self._answering_kinds], self.given or {}

        def mark(case: Case[Any]) -> str:
            parts = (case.question, case.material, given.get(case.question.id))
            content = _AS_JSON.dump_json(parts, exclude_defaults=True, fallback=repr).decode()
            return migration.MARK_PREFIX + digest(content, answering)

        def upgrade(rows: Rows) -> Rows:
            rows = migration.without_earlier_marks(rows, self.cases)
            if self.benchmark is not FACT_BENCHMARK or rows or self.asks_afresh:
                return rows
            drb = self._output_dir / self.benchmark.folder
            return migration.rows_of_eval_fact(drb, self.policy, self.options.answers, self.cases, marks)

        marks = {case.question.id: mark(case) for case in self.cases}
        return ResultsFile(self.folder / RESULTS, marks, upgrade)

    async def run(self, finish: Callable[[list[ScoreRow]], None]) -> None:
        """Answers and scores what is left, on the queue. `finish` gets the file's rows, however the work ends."""
        policy, served = self.policy, self.options.server_model
        cases = [replace(case, judge_digest=digest(self._judging)) for case in self.chosen]
        runner = Runner(
            Plan(self.benchmark, cases, self._answer, self.results, self.given is not None, self.asks_afresh)
        )

        async def work(jobs: Jobs) -> None:
            if self.home or self._earlier_folder:
                migration.rekey_format_1(jobs, policy, served, cases)
            await runner.run(jobs)

        # Answers are kept with the weights, so that benchmarks on the same questions pay for them once.
        answerer = "answers" if self.given is not None else "served" if served else policy.folder
        folder = self.home or self._earlier_folder or self._output_dir / self.benchmark.folder / answerer
        workload = Workload(policy.invocation, folder, policy.spec, self.kinds, shared=True)
        try:
            await workload.run(work, self.name, runner.progress, runner.save)
        finally:
            finish(runner.rows)

    async def _answer(self, jobs: Jobs, question: Question) -> Entry | None:
        if self.given is not None:
            return self.given.get(question.id)
        if model := self.options.server_model:
            return await jobs.call(SERVED, "served", ServedRequest(question=question, model=model))
        return attempted(await self.policy.answer(jobs, question)).entry


def with_distinct_ids(cases: Sequence[Case[Any]], path: Path) -> Sequence[Case[Any]]:
    """Results are joined on id, so a repeated id is refused."""
    if repeated := [name for name, count in Counter(case.question.id for case in cases).items() if count > 1]:
        raise InputError(f"{path}: the id {repeated[0]} is used more than once. Give each question its own.")
    return cases


def plan_evaluations(
    invocation: Invocation, names: Sequence[str], options: EvaluationOptions, *, dry_run: bool = False
) -> list[EvaluationPlan]:
    """Reads and checks each benchmark or file."""
    names = list(dict.fromkeys(each for name in names for each in (DR_TULU if name.lower() == _SUITE else [name])))
    _check_options(invocation, names, options)
    if options.server:
        invocation = replace(invocation, environment=invocation.environment.with_server(options.server))
    plans = [_plan(invocation, name, options) for name in names]
    prompts = [prompt for plan in plans for prompt in plan.benchmark.prompts]
    if unused := [file for file in options.prompts if not templates_in(file, prompts)]:
        wanted = "; or ".join(dict.fromkeys(", ".join(f"{{{name}}}" for name in each.fields) for each in prompts))
        advice = f"A prompt here needs the fields {wanted}." if wanted else "This evaluation has no prompt to replace."
        raise InputError(f"--prompt {unused[0]} fits none of the prompts. {advice}")
    if not dry_run:
        check_ready(plans)
    return plans


def check_ready(plans: Sequence[EvaluationPlan]) -> None:
    """Raises if this process lacks a key or a package that any of the plans needs."""
    if missing := [line for plan in plans for line in plan.missing]:
        raise refuse(list(dict.fromkeys(missing)))


def _check_options(invocation: Invocation, names: Sequence[str], options: EvaluationOptions) -> None:
    if options.limit is not None and (not isinstance(options.limit, int) or options.limit < 1):
        raise InputError(f"limit = {options.limit!r}: give a number of questions, or None for all.")
    if names[1:] and (options.data or options.answers):
        raise InputError("--data and --answers belong to one benchmark. Name only that one.")
    answerers = (options.answers, options.server_model, options.checkpoint or "policy.base_model" in invocation.given)
    if sum(map(bool, answerers)) > 1:
        raise InputError("Give either --answers, or --server-model, or a checkpoint or base model to answer.")
    if options.server and not options.server_model:
        raise InputError("--server needs --server-model, to know which of its models is meant.")
    if (options.server_model or options.bertscore) and list(map(benchmark_name, names)) != ["grounded"]:
        raise InputError("--server-model and --bertscore belong to the benchmark grounded. Name only that one.")
    if options.bertscore and not find_spec("bert_score"):
        raise InputError(f"--bertscore needs the local extra: {registry.how_to_install('local')}.")
    if options.before_training and not options.checkpoint:
        raise InputError("--before-training needs --checkpoint, to know which run is meant.")
    for name in names:
        if not benchmark_name(name) and not Path(name).expanduser().exists():
            known = [*registry.names("benchmarks"), _SUITE]
            raise InputError(
                f"{name} is neither a file nor a benchmark.{suggestion(name.lower(), known)} "
                f"The benchmarks are: {', '.join(known)}."
            )
        if not benchmark_name(name) and options.data:
            raise InputError(f"--data gives a named benchmark its file, and {name} is a file itself. Remove --data.")


def _plan(invocation: Invocation, written: str, options: EvaluationOptions) -> EvaluationPlan:
    if name := benchmark_name(written):
        benchmark = benchmark_named(name)
        if name == "grounded":
            benchmark = grounded_benchmark(llm_judge=options.llm_judge, bertscore=options.bertscore)
        config_name = invocation.config_name or (None if options.checkpoint else benchmark.config)
        invocation = replace(invocation, config_name=config_name).with_fixed(benchmark.settings)
        policy = policy_to_evaluate(invocation, options.checkpoint)
    else:
        file, policy = Path(written).expanduser(), policy_to_evaluate(invocation, options.checkpoint)
        name, benchmark = file.stem, _for_own_file(file, policy, llm_judge=options.llm_judge)
    if options.before_training and options.checkpoint:
        policy = at_its_start(policy, options.checkpoint)
    templates: Templates = {k: v for file in options.prompts for k, v in templates_in(file, benchmark.prompts).items()}
    cases = [replace(case, templates=templates) for case in _cases(benchmark, options.data, policy)]
    given, in_data, data = None, len(cases), options.data or benchmark.data
    kept = {question.id for question in policy.held_out((case.question for case in cases), data)}
    cases = [case for case in cases if case.question.id in kept]
    if options.answers:
        given = answered = read_given_answers(options.answers, [case.question for case in cases])
        cases.sort(key=lambda case: case.question.id not in answered)  # so that a limit takes those with an answer
    cites = task_for(policy.config).cites if given is None else any(entry.sources for entry in given.values())
    if benchmark.needs_citations and not cites:
        advice = "They need task.kind = citing." if given is None else 'Give each row its "sources".'
        log.warning(f"{name} scores citations, and these answers will earn nothing for them. {advice}")
    return EvaluationPlan(name, benchmark, data, cases, policy, given, options, in_data - len(cases))


def _cases(benchmark: Benchmark[Any], data: Path | None, policy: EvaluatedPolicy) -> Sequence[Case[Any]]:
    """A published set comes in a shuffled order, so that its first questions are a fair sample."""
    for file in () if data else benchmark.published:
        fetch_if_absent(file)
    path = data or benchmark.data
    cases = list(with_distinct_ids(benchmark.load(path, policy.questions_in), path))
    if benchmark.published and not data:
        random.Random(_ORDER_SEED).shuffle(cases)
    return cases


def _for_own_file(file: Path, policy: EvaluatedPolicy, *, llm_judge: bool) -> Benchmark[None]:
    questions = policy.questions_in(file)
    has_references, grades = (any(getattr(question, name) for question in questions) for name in ("answers", "rubrics"))
    if llm_judge and not has_references:
        require_references(questions, file)
    if grades and has_references and (missing := missing_here(policy.invocation.environment, policy.config, [GRADE])):
        log.warning(f"The rubrics in {file} are not graded, since that needs a judge: {missing[0]}")
        grades = False
    elif not grades and not has_references:
        log.warning(
            f"{file} has neither reference answers nor rubrics, so its answers get no score. "
            "`tgrpo eval compare --head-to-head` can still play them against others."
        )
    return own_benchmark(file, questions, grades=grades, llm_judge=llm_judge)
