"""Deep Research Bench in the recipe's two steps and its folders: generate reports, then score them with RACE."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from tgrpo.agents.answering import attempted
from tgrpo.agents.jobs import ROLLOUT
from tgrpo.api.evaluate import send_to_trackers
from tgrpo.core.errors import InputError
from tgrpo.core.files import json_document
from tgrpo.core.log import log
from tgrpo.core.ownership import write_output
from tgrpo.core.records import Entry, Question, Rollout
from tgrpo.core.text import digest
from tgrpo.evaluation.base import ScoreRow
from tgrpo.evaluation.benchmarks.deep_research import scoring
from tgrpo.evaluation.benchmarks.deep_research.files import authors_race_template, read_articles, read_tasks
from tgrpo.evaluation.results import ResultsFile, claim_for, file_label, folder_name
from tgrpo.evaluation.runner import Plan, Runner
from tgrpo.runtime.jobs import Jobs
from tgrpo.session.configuring import Invocation
from tgrpo.session.migrations.evaluations import judging_settings, marked_race_rows
from tgrpo.session.policy import policy_to_evaluate
from tgrpo.session.workload import Workload, tell_of_failures
from tgrpo.training.metrics import rollout_metrics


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
        policy, rollouts = self._policy, list[Rollout]()

        async def answer(jobs: Jobs, question: Question) -> Entry:
            rollouts.append(rollout := attempted(await policy.answer(jobs, question)))
            return rollout.entry

        def article(row: ScoreRow) -> ScoreRow | None:
            """A failure gets no article, since an empty one would score 0."""
            return None if "error" in row else {key: row[key] for key in ("id", "prompt", "language", "article")}

        unmarked = {str(task.id): None for task in self._all_tasks}
        file = ResultsFile(self._articles_file, unmarked, claim=partial(claim_for, policy.shown_settings, self._folder))
        cases = scoring.task_cases(self._tasks)
        runner = Runner(Plan(scoring.REPORTS, cases, answer, file, at_once=at_once, as_stored=article))
        await Workload(policy.invocation, self._folder, policy.spec, [ROLLOUT]).evaluate(runner, "writing reports")
        failures = {row["id"]: row["error"] for row in runner.new_rows if "error" in row}
        tell_of_failures(failures, len(cases))
        summary = {
            "base_model": policy.config.policy.base_model,
            "weights": policy.weights_name,
            **({"checkpoint": str(self._checkpoint)} if self._checkpoint else {}),
            "generation/questions": len(cases),
            "generation/blank": sum(not rollout.entry.answer for rollout in rollouts),
            "generation/failed": len(failures),
            **{name: value for name, value in rollout_metrics(rollouts).items() if not name.startswith("train/")},
            **({"failures": failures} if failures else {}),
        }
        return await self._conclude(self._folder / "generation-summary.json", summary)

    async def score(self, at_once: int, *, clean: bool) -> Summary:
        policy, articles, judge = self._policy, self._articles(), self._policy.config.evaluator.model
        benchmark = replace(scoring.RACE_BENCHMARK, score=partial(scoring.score_race, clean=clean))
        settings = judging_settings(benchmark.kinds, policy.spec)
        cases = scoring.race_cases(self._bench_dir, [task for task in self._tasks if str(task.id) in articles])
        cases = [replace(case, judge_digest=digest(settings)) for case in cases]
        templates = {language: authors_race_template(self._bench_dir, language) for language in ("en", "zh")}
        marks = {str(task.id): digest(articles.get(str(task.id)), templates, settings) for task in self._all_tasks}
        folder = self._folder / "race" / (folder_name(judge) + "-cleaned" * clean)

        async def answer(_: Jobs, question: Question) -> Entry:
            return Entry(answer=articles[question.id])

        def result(row: ScoreRow) -> ScoreRow:
            return {key: value for key, value in row.items() if key not in ("query", "answer")}

        file = ResultsFile(
            folder / "race-results.jsonl",
            marks,
            lambda rows: marked_race_rows(rows, folder, judge, cases, articles, marks, clean=clean),
        )
        runner = Runner(Plan(benchmark, cases, answer, file, answers_are_given=True, at_once=at_once, as_stored=result))
        await Workload(policy.invocation, folder, policy.spec, benchmark.kinds).evaluate(runner, "scoring reports")
        summary = {
            "judge": judge,
            "prompts": {language: "the authors'" if text else "built-in" for language, text in templates.items()},
            "cleaned": clean,
            **benchmark.summarise(runner.rows),
            "race/without_report": len(self._tasks) - len(cases),
        }
        return await self._conclude(folder / "race-summary.json", summary, runner.rows)

    def _articles(self) -> dict[str, str]:
        file = self._articles_file
        if not file.exists() and file.parent == self._folder:
            advice = "First run `tgrpo eval generate` with the same model, --bench-dir and --output-dir."
            raise InputError(f"{file} does not exist. {advice}")
        articles = read_articles(file)
        if not any(str(task.id) in articles for task in self._tasks):
            raise InputError(f"{file} has none of the benchmark's ids, such as {self._tasks[0].id}.")
        return articles

    async def _conclude(self, file: Path, summary: Mapping[str, Any], rows: Sequence[ScoreRow] = ()) -> Summary:
        write_output(file, json_document(summary))
        figures = {key: value for key, value in summary.items() if "/" in key}
        await send_to_trackers(self._policy, self._folder, digest(str(file), dict(summary)), figures)
        if failed := [row for row in rows if row.get("status") == "missing"]:
            if all(row.get("status") in ("missing", "blank") for row in rows):
                return Summary(file, figures, f"No report could be judged. {failed[0]['error']}")
            advice = "Run this again to retry them."
            log.warning(f"{len(failed)} tasks have no score. {advice}", first=failed[0]["id"], cause=failed[0]["error"])
        return Summary(file, figures)
