"""The grounded benchmark with its further options: a served model, a judge's opinion, and BERTScore."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

from tgrpo.agents.answering import attempted
from tgrpo.agents.jobs import ROLLOUT, SERVED, ServedRequest
from tgrpo.api.evaluate import Evaluation
from tgrpo.core import registry
from tgrpo.core.errors import JOB_FAILED, InputError
from tgrpo.core.files import json_document
from tgrpo.core.ownership import write_output
from tgrpo.core.text import digest
from tgrpo.evaluation.base import Case, ScoreRow
from tgrpo.evaluation.benchmarks.bertscore import bert_scores
from tgrpo.evaluation.benchmarks.grounded import BENCHMARK, SAME_MEANING, judged_equivalence, references_for, side_of
from tgrpo.evaluation.results import ResultsFile, claim_for, file_label, folder_name
from tgrpo.models.model_thread import on_model_thread
from tgrpo.runtime.jobs import Jobs
from tgrpo.runtime.kinds import AnyKind
from tgrpo.session.configuring import Invocation
from tgrpo.session.evaluation_plan import policy_for, with_distinct_ids
from tgrpo.session.workload import Workload, tell_of_failures


@dataclass(frozen=True)
class GroundedOptions:
    """The flags of `tgrpo eval grounded`."""

    server: str = ""
    server_model: str = ""  # if given, this model at `server` answers in place of the policy
    llm_judge: bool = False
    bertscore: str = ""  # the model to compute it with
    limit: int | None = None
    at_once: int = 32


async def evaluate_grounded(
    invocation: Invocation, file: Path, checkpoint: Path | None, output_dir: Path, options: GroundedOptions
) -> Evaluation:
    served = options.server_model
    if (options.server and not served) or (served and (checkpoint or "policy.base_model" in invocation.given)):
        raise InputError("Give either --server-model with its server, or a checkpoint or base model.")
    if options.bertscore and not find_spec("bert_score"):
        raise InputError(f"--bertscore needs the local extra: {registry.how_to_install('local')}.")
    if options.server:
        invocation = replace(invocation, environment=invocation.environment.with_server(options.server))
    policy = policy_for(BENCHMARK, invocation, checkpoint)
    cases = with_distinct_ids(BENCHMARK.load(file, policy.questions_in), file)
    kept = {question.id for question in policy.held_out((case.question for case in cases), file)}
    cases = [case for case in cases if case.question.id in kept]
    folder = output_dir / (Path("served", folder_name(served)) if served else policy.folder) / file_label(file)
    asked = (
        options.llm_judge and policy.config.evaluator.model,
        options.bertscore,
        policy.spec.fingerprints.get("server"),
    )
    marks = {case.question.id: digest(case.question.model_dump(exclude_defaults=True), asked) for case in cases}
    results, sides = ResultsFile(folder / "results.jsonl", marks), {c.question.id: side_of(c.question) for c in cases}

    async def evaluated(jobs: Jobs, case: Case[None]) -> ScoreRow:
        try:
            if served:
                entry = await jobs.call(SERVED, "served", ServedRequest(question=case.question, model=served))
            else:
                entry = attempted(await policy.answer(jobs, case.question)).entry
        except JOB_FAILED as error:
            return {"id": case.question.id, "query": case.question.query, "status": "missing", "error": str(error)}
        row = await BENCHMARK.score(jobs, case, entry)
        return row | (
            {"judge": await judged_equivalence(jobs, case.question, entry.answer)} if options.llm_judge else {}
        )

    def save(rows: Mapping[int, ScoreRow]) -> None:
        claim_for(policy.shown_settings, folder)
        results.save(rows.values())

    kinds: list[AnyKind] = [SERVED if served else ROLLOUT, *[SAME_MEANING] * options.llm_judge]
    chosen, workload = cases[: options.limit], Workload(invocation, folder, policy.spec, kinds)
    rows = await workload.for_each(chosen, evaluated, "answering", at_once=options.at_once, save=save)
    tell_of_failures({row["id"]: row["error"] for row in rows if "error" in row}, len(rows))
    if options.bertscore:
        answered = [(row, case) for row, case in zip(rows, chosen, strict=True) if "error" not in row]
        answers = [row["answer"] for row, _ in answered]
        references = [references_for(case.question) for _, case in answered]
        f1s = await on_model_thread(lambda: bert_scores(options.bertscore, answers, references))
        rows = [row | {"bertscore": f1} for (row, _), f1 in zip(answered, f1s, strict=True)]
    rows = [row | {"side": sides[row["id"]]} for row in results.save(rows) if row["id"] in sides]
    failed = sum("error" in row for row in rows)
    summary = {"failed": {"questions": failed}} if failed else {}
    summary |= BENCHMARK.summarise([row for row in rows if "error" not in row])
    write_output(folder / "summary.json", json_document(summary))
    return Evaluation(folder, summary, rows)
