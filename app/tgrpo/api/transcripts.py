"""Having a teacher run the agent, and keeping its sound transcripts for a warm start."""

from collections import Counter
from pathlib import Path

from tgrpo.agents.jobs import TEACH, RolloutRequest
from tgrpo.agents.logged import as_logged
from tgrpo.agents.tasks.base import Task, task_for, thinking_is_on
from tgrpo.agents.trajectories import entry_of
from tgrpo.api.data import is_a_teachers, written_by
from tgrpo.core.errors import JOB_FAILED, InputError, Stopped
from tgrpo.core.log import log
from tgrpo.core.ownership import check_output, write_lines
from tgrpo.core.records import Finish, Question, Rollout, Weights
from tgrpo.core.settings.config import Config, JudgeSettings
from tgrpo.core.text import cut_middle
from tgrpo.data.questions import read_questions
from tgrpo.models.tags import transcript_of
from tgrpo.rewards.jobs import ENTAIL, GRADE
from tgrpo.rewards.judging.sources import check_support
from tgrpo.runtime.jobs import Jobs
from tgrpo.runtime.kinds import AnyKind
from tgrpo.session.configuring import EVALUATION, Invocation, spec_for
from tgrpo.session.tool_definitions import with_tool_definitions
from tgrpo.session.workload import Workload, folder_for, one_command
from tgrpo.training.failing_agent import why_it_failed
from tgrpo.training.inputs import system_prompt_for


async def write_transcripts(
    invocation: Invocation, file: Path, output: Path, limit: int | None, min_support: float
) -> None:
    """`min_support` is the share of an answer's claims that its tool results must support."""
    with one_command():
        await _write_transcripts(invocation, file, output, limit, min_support)


async def _write_transcripts(
    invocation: Invocation, file: Path, output: Path, limit: int | None, min_support: float
) -> None:
    config = with_tool_definitions(invocation, invocation.config(EVALUATION))
    questions = read_questions(file, config.data)[:limit]
    check_output(output, file, is_a_teachers)
    if config.task.kind == "grounded":
        raise InputError("The grounded task needs no teacher: use `tgrpo data grounded --transcripts`.")
    task, failures = task_for(config), list[str]()

    config, checking = _with_the_teacher_as_judge(config), bool(min_support) and config.uses_tools

    async def taught(jobs: Jobs, question: Question) -> tuple[Rollout, str] | None:
        """Returns the teacher's rollout, and any reason not to imitate it."""
        try:
            rollout = await jobs.call(TEACH, "transcripts", RolloutRequest(question=question, weights=Weights()))
            if fault := _fault_of(rollout, None if config.is_native else task, thinks=thinking_is_on(config)):
                return rollout, fault
            entry = entry_of(rollout, question, config)
            had_tools = config.offers_tools or entry.evidence or any(call.prompt.tools for call in rollout.calls)
            support = await check_support(jobs, "support", question, entry) if checking and had_tools else None
        except JOB_FAILED as error:
            failures.append(f"Question {question.id}: {error}")
            return None
        is_unsupported = support and support.share is not None and support.share < min_support
        return rollout, "claims that their tool results do not support" if is_unsupported else ""

    turns = config.rollout.max_turns if config.uses_tools else 1
    log.info(f"{config.teacher.model} will answer {len(questions):,} questions, in up to {turns} calls each.")
    spec = spec_for(config, invocation.environment, system_prompt_for(config)[0])
    kinds: list[AnyKind] = [TEACH, *[ENTAIL if config.support.backend == "local" else GRADE] * checking]
    workload = Workload(invocation, folder_for("teacher", config, file.name), spec, kinds, shared=True)
    rows, dropped, example = [], Counter[str](), ""
    for question, outcome in zip(questions, await workload.for_each(questions, taught, "teaching"), strict=True):
        if outcome is None:
            continue
        rollout, fault = outcome
        if fault:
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
        if Path(config.warm_start.path) != output:
            log.info(f"To imitate them, add: --set warm_start.path={output}")
    if failures:
        raise Stopped(f"{len(failures)} of {len(questions)} questions got no transcript. {failures[0]}")
    if not rows:
        raise InputError(f"No transcript was kept: {reasons}. Try another --teacher. One example: {example!r}")


def _with_the_teacher_as_judge(config: Config) -> Config:
    """The teacher checks its own answers' support, so that the command needs no other key."""
    teacher = config.teacher
    judge = JudgeSettings(**teacher.model_dump(include={"backend", "model", "max_output_tokens", "extra_body"}))
    prices = config.prices.model_copy(update={"judge": config.prices.teacher})
    return config.model_copy(update={"judge": judge, "prices": prices})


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
