"""Deep Research Bench in the recipe's separate steps and folders: generate, then score with RACE or FACT."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from tgrpo.agents.answering import attempted
from tgrpo.agents.jobs import ROLLOUT
from tgrpo.core.errors import JOB_FAILED, InputError
from tgrpo.core.files import json_document
from tgrpo.core.log import log
from tgrpo.core.ownership import write_output
from tgrpo.core.records import Entry, Question, Rollout
from tgrpo.core.text import digest
from tgrpo.evaluation.base import Benchmark, Case, ScoreRow
from tgrpo.evaluation.benchmarks.deep_research.files import authors_race_template, read_articles, read_tasks
from tgrpo.evaluation.benchmarks.deep_research.scoring import (
    FACT_BENCHMARK,
    RACE_BENCHMARK,
    question_of,
    race_cases,
    score_race,
)
from tgrpo.evaluation.results import ResultsFile, claim_for, file_label, folder_name
from tgrpo.runtime.jobs import Jobs
from tgrpo.runtime.keys import deciding_settings
from tgrpo.session.configuring import Invocation
from tgrpo.session.policy import policy_to_evaluate
from tgrpo.session.workers import Kinds
from tgrpo.session.workload import Workload, tell_of_failures
from tgrpo.training.metrics import rollout_metrics
from tgrpo.training.tracker import tracking


@dataclass(frozen=True)
class Summary:
    """A step's figures, and the file that holds them."""

    file: Path
    figures: dict[str, Any]
    failure: str = ""  # why nothing could be scored


class DeepResearchSteps:
    """The steps for one policy's reports, or for a file of any system's."""

    def __init__(
        self,
        invocation: Invocation,
        checkpoint: Path | None,
        bench_dir: Path,
        output_dir: Path,
        limit: int | None,
        articles: Path | None = None,
    ) -> None:
        self._policy = policy_to_evaluate(invocation.with_defaults({"run.name": "evaluation"}), checkpoint)
        self._checkpoint, self._bench_dir, self._all_tasks = checkpoint, bench_dir, read_tasks(bench_dir)
        self._tasks = self._all_tasks[:limit]
        self._folder = output_dir / (Path("articles", file_label(articles)) if articles else self._policy.folder)
        self._articles_file = articles or self._folder / "articles.jsonl"

    async def generate(self, at_once: int) -> Summary:
        policy = self._policy
        articles = ResultsFile(self._articles_file, {str(task.id): None for task in self._all_tasks})

        failures: dict[str, str] = {}

        async def write(jobs: Jobs, question: Question) -> Rollout | None:
            try:
                return attempted(await policy.answer(jobs, question))
            except JOB_FAILED as error:  # it gets no article, since an empty one would score 0
                failures[question.id] = str(error)
                return None

        def save(rollouts: Mapping[int, Rollout | None]) -> None:
            claim_for(policy.shown_settings, self._folder)
            articles.save(
                self._tasks[index].model_dump(include={"id", "prompt", "language"}) | {"article": rollout.entry.answer}
                for index, rollout in rollouts.items()
                if rollout
            )

        outcomes = await self._workload(self._folder, [ROLLOUT]).for_each(
            list(map(question_of, self._tasks)), write, "writing reports", at_once=at_once, save=save
        )
        tell_of_failures(failures, len(outcomes))
        rollouts = [rollout for rollout in outcomes if rollout]
        counts = {
            "generation/questions": len(outcomes),
            "generation/blank": sum(not rollout.entry.answer for rollout in rollouts),
            "generation/failed": len(failures),
        }
        names = {"base_model": policy.config.policy.base_model, "weights": policy.weights_name}
        names |= {"checkpoint": str(self._checkpoint)} if self._checkpoint else {}
        figures = {name: value for name, value in rollout_metrics(rollouts).items() if not name.startswith("train/")}
        causes = {"failures": failures} if failures else {}
        return await self._conclude(self._folder / "generation-summary.json", names | counts | figures | causes)

    async def score(self, at_once: int, *, clean: bool) -> Summary:
        articles, judge = self._articles(), self._policy.config.evaluator.model
        cases = race_cases(self._bench_dir, [task for task in self._tasks if str(task.id) in articles])
        templates = {language: authors_race_template(self._bench_dir, language) for language in ("en", "zh")}
        file = self._folder / "race" / (folder_name(judge) + "-cleaned" * clean) / "race-results.jsonl"
        benchmark = replace(RACE_BENCHMARK, score=partial(score_race, clean=clean))
        rows = await self._score_all(benchmark, cases, articles, file, at_once, templates)
        summary = {
            "judge": judge,
            "prompts": {language: "the authors'" if text else "built-in" for language, text in templates.items()},
            "cleaned": clean,
            **benchmark.summarise(rows),
            "race/without_report": len(self._tasks) - len(cases),
        }
        return await self._conclude(file.with_name("race-summary.json"), summary, rows)

    async def check_facts(self, at_once: int) -> Summary:
        articles, judge = self._articles(), self._policy.config.evaluator.model
        cases = [Case(question_of(task), task) for task in self._tasks if str(task.id) in articles]
        file = self._folder / "fact" / folder_name(judge) / "fact-results.jsonl"
        rows = await self._score_all(FACT_BENCHMARK, cases, articles, file, at_once)
        summary = {"judge": judge, **FACT_BENCHMARK.summarise(rows)}
        return await self._conclude(file.with_name("fact-summary.json"), summary, rows)

    def _workload(self, folder: Path, kinds: Kinds) -> Workload:
        return Workload(self._policy.invocation, folder, self._policy.spec, kinds)

    def _articles(self) -> dict[str, str]:
        file = self._articles_file
        if not file.exists() and file.parent == self._folder:
            advice = "First run `tgrpo eval generate` with the same model, --bench-dir and --output-dir."
            raise InputError(f"{file} does not exist. {advice}")
        articles = read_articles(file)
        if not any(str(task.id) in articles for task in self._tasks):
            raise InputError(f"{file} has none of the benchmark's ids, such as {self._tasks[0].id}.")
        return articles

    async def _score_all(
        self,
        benchmark: Benchmark[Any],
        cases: Sequence[Case[Any]],
        articles: Mapping[str, str],
        file: Path,
        at_once: int,
        prompts: object = None,
    ) -> list[ScoreRow]:
        """Scores the cases, and returns their rows among those that earlier commands scored."""
        judge = {
            key: value for key, value in deciding_settings(self._policy.spec).items() if key.startswith("evaluator.")
        }
        marks = {str(task.id): digest(articles.get(str(task.id)), prompts, judge) for task in self._all_tasks}
        results = ResultsFile(file, marks)

        async def score(jobs: Jobs, case: Case[Any]) -> ScoreRow:
            return await benchmark.score(jobs, case, Entry(answer=articles[case.question.id]))

        def save(rows: Mapping[int, ScoreRow]) -> None:
            results.save(rows.values())

        workload = self._workload(file.parent, benchmark.kinds)
        return results.save(await workload.for_each(cases, score, "scoring reports", at_once=at_once, save=save))

    async def _conclude(self, file: Path, summary: Mapping[str, Any], rows: Sequence[ScoreRow] = ()) -> Summary:
        write_output(file, json_document(summary))
        figures = {key: value for key, value in summary.items() if "/" in key}
        async with tracking(self._policy.config, self._folder, digest(str(file), dict(summary))[:12], {}) as track:
            track(self._policy.weights.step, {key: value for key, value in figures.items() if value is not None})
        if not (failed := [row for row in rows if row.get("status") == "missing"]):
            return Summary(file, figures)
        if all(row.get("status") in ("missing", "blank") for row in rows):
            return Summary(file, figures, f"No report could be judged. {failed[0]['error']}")
        advice = "Run this again to retry them."
        log.warning(f"{len(failed)} tasks have no score. {advice}", first=failed[0]["id"], cause=failed[0]["error"])
        return Summary(file, figures)
