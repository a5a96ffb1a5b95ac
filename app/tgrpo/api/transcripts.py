"""Having a teacher run the agent, and keeping its well-formed transcripts for a warm start."""

from collections import Counter
from pathlib import Path

from tgrpo.agents.jobs import TEACH, RolloutRequest
from tgrpo.agents.logged import as_logged
from tgrpo.agents.tasks.base import Task, task_for, thinking_is_on
from tgrpo.api.data import is_a_teachers, written_by
from tgrpo.core.errors import JOB_FAILED, InputError, Stopped
from tgrpo.core.log import log
from tgrpo.core.ownership import check_output, write_lines
from tgrpo.core.records import Finish, Question, Rollout, Weights
from tgrpo.core.text import cut_middle
from tgrpo.data.questions import read_questions
from tgrpo.models.tags import transcript_of
from tgrpo.runtime.jobs import Jobs
from tgrpo.session.configuring import EVALUATION, Invocation, spec_for
from tgrpo.session.tool_definitions import with_tool_definitions
from tgrpo.session.workload import Workload, folder_for, one_command
from tgrpo.training.failing_agent import why_it_failed
from tgrpo.training.inputs import system_prompt_for


async def write_transcripts(invocation: Invocation, file: Path, output: Path, limit: int | None) -> None:
    with one_command():
        await _write_transcripts(invocation, file, output, limit)


async def _write_transcripts(invocation: Invocation, file: Path, output: Path, limit: int | None) -> None:
    config = with_tool_definitions(invocation, invocation.config(EVALUATION))
    questions = read_questions(file, config.data)[:limit]
    check_output(output, file, is_a_teachers)
    if config.task.kind == "grounded":
        raise InputError("The grounded task needs no teacher: use `tgrpo data grounded --transcripts`.")
    task, failures = task_for(config), list[str]()

    async def taught(jobs: Jobs, question: Question) -> Rollout | None:
        try:
            return await jobs.call(TEACH, "transcripts", RolloutRequest(question=question, weights=Weights()))
        except JOB_FAILED as error:
            failures.append(f"Question {question.id}: {error}")
            return None

    turns = config.rollout.max_turns if config.uses_tools else 1
    log.info(f"{config.teacher.model} will answer {len(questions):,} questions, in up to {turns} calls each.")
    spec = spec_for(config, invocation.environment, system_prompt_for(config)[0])
    workload = Workload(invocation, folder_for("teacher", config, file.name), spec, [TEACH], shared=True)
    rows, dropped, example = [], Counter[str](), ""
    for question, rollout in zip(questions, await workload.for_each(questions, taught, "teaching"), strict=True):
        if rollout is None:
            continue
        if fault := _fault_of(rollout, None if config.is_native else task, thinks=thinking_is_on(config)):
            dropped[fault] += 1
            example = example or why_it_failed(rollout) or cut_middle(transcript_of(rollout), 400)
        elif config.is_native:
            rows += [
                {"id": question.id, "query": question.query} | row | written_by(config) for row in as_logged(rollout)
            ]
        else:
            asked = question.model_dump(include={"id", "query", "messages"}, exclude_defaults=True)
            rows.append(asked | {"transcript": transcript_of(rollout)} | written_by(config))
    reasons = ", ".join(f"{count} for {fault}" for fault, count in dropped.most_common())
    if rows:
        write_lines(output, rows)
        log.info(f"{output}: {len(rows):,} model-written transcripts." + (f" Left out: {reasons}." if dropped else ""))
        log.info(f"To imitate them, add: --set warm_start.path={output}")
    if failures:
        raise Stopped(f"{len(failures)} of {len(questions)} questions got no transcript. {failures[0]}")
    if not rows:
        raise InputError(f"No transcript was well formed: {reasons}. Try another --teacher. One example: {example!r}")


def _fault_of(rollout: Rollout, task: Task | None, *, thinks: bool) -> str:
    """Returns why a rollout should not be imitated, if there is a reason. With a `task`, it is read as text too."""
    if rollout.finish is Finish.MAX_RESPONSE_TOKENS:
        return "passing the rollout's limit of tokens"
    formats = [
        rollout.entry.format,
        *([task.read_transcript(transcript_of(rollout), thinks=thinks).format] if task else []),
    ]
    if broken := [name for name in formats if name != "ok"]:
        return broken[0]
    return "having only failed calls" if rollout.results and all(r.failed for r in rollout.results) else ""
