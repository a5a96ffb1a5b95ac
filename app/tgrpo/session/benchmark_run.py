"""One benchmark with what answers it: where its results go, which of them still hold, and working through the rest."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from tgrpo.agents.answering import attempted
from tgrpo.agents.jobs import ROLLOUT, SERVED, ServedRequest
from tgrpo.agents.trajectories import entry_of
from tgrpo.core.records import Entry, Question
from tgrpo.core.text import digest
from tgrpo.evaluation.base import EVALUATIONS, Benchmark, Case, ScoreRow
from tgrpo.evaluation.benchmarks.deep_research.scoring import FACT_BENCHMARK
from tgrpo.evaluation.results import ResultsFile, Rows, folder_name, stored_rows
from tgrpo.evaluation.runner import Plan, Runner
from tgrpo.evaluation.summary import RESULTS
from tgrpo.runtime.jobs import Jobs
from tgrpo.runtime.keys import settings_for
from tgrpo.runtime.kinds import AnyKind
from tgrpo.session.migrations import evaluations as migration
from tgrpo.session.policy import EvaluatedPolicy
from tgrpo.session.workers import missing_here
from tgrpo.session.workload import Workload
from tgrpo.tools.privacy import has_live_data
from tgrpo.training.failing_agent import why_it_failed

_AS_JSON: TypeAdapter[Any] = TypeAdapter(Any)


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
    agent_failures: list[str] = field(default_factory=list, init=False, compare=False)  # of a user's agent, so far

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
        return self.given is None and has_live_data(self.policy.config)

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

    def chosen_of(self, rows: Iterable[ScoreRow]) -> list[ScoreRow]:
        """Returns the rows of this command's questions. The file may hold more, from a higher limit."""
        by_id = {str(row["id"]): row for row in rows}
        return [by_id[case.question.id] for case in self.chosen if case.question.id in by_id]

    def stored_rows(self) -> list[ScoreRow] | None:
        """Returns its rows, if nothing is left to do."""
        is_done = not self.asks_afresh and {case.question.id for case in self.chosen} <= self.results.finished()
        return self.chosen_of(stored_rows(self.results.path).values()) if is_done else None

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
        rollout, config = attempted(await self.policy.answer(jobs, question)), self.policy.config
        if failure := why_it_failed(rollout):
            self.agent_failures.append(failure)
        return entry_of(rollout, question, config) if config.uses_tools else rollout.entry
