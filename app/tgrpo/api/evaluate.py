"""Running any benchmark: the policy answers each question, and the benchmark scores the answer."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tgrpo.api.configuring import Invocation
from tgrpo.api.policy import EvaluatedPolicy, policy_to_evaluate
from tgrpo.api.workload import Workload
from tgrpo.benchmarks.base import Benchmark, Case, ScoreRow, benchmark_named
from tgrpo.benchmarks.results import ResultsFile, claim_for, file_label, folder_name
from tgrpo.errors import InputError, Stopped
from tgrpo.files import json_document, write_atomically
from tgrpo.jobs.client import Jobs
from tgrpo.jobs.keys import deciding_settings
from tgrpo.jobs.kinds import ROLLOUT
from tgrpo.services.threads import in_thread
from tgrpo.text import digest


@dataclass(frozen=True)
class Evaluation:
    """A benchmark's outcome. The folder holds it too, as summary.json and results.jsonl."""

    folder: Path
    summary: dict[str, Any]
    results: list[dict[str, Any]]  # a row for each question that has been scored so far


def policy_for(benchmark: Benchmark[Any], invocation: Invocation, checkpoint: Path | None) -> EvaluatedPolicy:
    name = invocation.config_name or (None if checkpoint else benchmark.config)
    return policy_to_evaluate(replace(invocation, config_name=name).with_fixed(benchmark.settings), checkpoint)


def with_distinct_ids(cases: Sequence[Case[Any]], path: Path) -> Sequence[Case[Any]]:
    """Results are joined on id, so a repeated id is refused."""
    if repeated := [name for name, count in Counter(case.question.id for case in cases).items() if count > 1]:
        raise InputError(f"{path}: the id {repeated[0]} is used more than once. Give each question its own.")
    return cases


async def run_benchmark(
    invocation: Invocation, name: str, checkpoint: Path | None, data: Path | None, limit: int | None
) -> Evaluation:
    benchmark = benchmark_named(str(name).strip().lower())
    if limit is not None and (not isinstance(limit, int) or limit < 1):
        raise InputError(f"limit = {limit!r}: give a number of questions, or None for all.")
    policy, path = policy_for(benchmark, invocation, checkpoint), data or benchmark.data
    cases = with_distinct_ids(await in_thread(lambda: benchmark.load(path, policy.questions_in)), path)

    # Answers are kept with the weights, so that benchmarks on the same questions pay for them once.
    answers_folder = Path(invocation.given.get("run.output_dir", "outputs"), benchmark.folder) / policy.folder
    decided_by = tuple(prefix for kind in benchmark.kinds for prefix in kind.depends_on)
    judge = {key: value for key, value in deciding_settings(policy.spec).items() if key.startswith(decided_by)}
    folder = answers_folder / f"{folder_name(name)}-{file_label(path)}-{digest(judge)[:6]}"
    results = ResultsFile(folder / "results.jsonl", {case.question.id: digest(repr(case)) for case in cases})

    async def evaluated(jobs: Jobs, case: Case[Any]) -> ScoreRow:
        return await benchmark.score(jobs, case, (await policy.answer(jobs, case.question)).entry)

    def save(rows: Mapping[int, ScoreRow]) -> None:
        claim_for(policy.settings, answers_folder)
        results.save(rows.values())

    workload = Workload(invocation, answers_folder, policy.spec, (ROLLOUT, *benchmark.kinds), shared=True)
    rows = results.save(await workload.for_each(cases[:limit], evaluated, "evaluating", save=save))
    summary = dict(benchmark.summarise(rows))
    write_atomically(folder / "summary.json", json_document(summary))
    if all(row.get("status") == "missing" for row in rows):
        raise Stopped(f"No answer could be scored. {rows[0].get('error', 'Check the judge with `tgrpo doctor`.')}")
    return Evaluation(folder, summary, rows)
