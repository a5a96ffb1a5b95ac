"""Noticing that a run learns nothing, saying why, and stopping it before it pays for much more."""

from collections import Counter
from collections.abc import Sequence

from tgrpo.core.errors import TOO_LONG, Halted, Stopped
from tgrpo.core.records import Group, Rollout
from tgrpo.core.settings.config import HIGHEST_LEARNING_RATE, flatten
from tgrpo.core.text import cut_middle, excerpt
from tgrpo.models.tags import transcript_of
from tgrpo.training.commits import has_verdicts
from tgrpo.training.run import DIVERGED, LAST_GOOD_STEP, Run

NEARLY_ALL = 0.9
STREAK = "reward/steps_without_signal"
NO_SIGNAL_CAUSES = {
    "blank": "all answers are blank",
    "identical": "the answers are identical",
    "ties": "the judge found all answers equally good",
    "one_position": "the judge picked the same position in every match or list, whatever stood there",
    "equal": "all answers got the same reward",
}
_BLANK_ADVICE = {
    "max_response_tokens": "They ran out of tokens: in a new run, raise rollout.max_response_tokens.",
    "max_turns": "They never stopped calling tools.",
    "max_tool_calls": "They never stopped calling tools.",
    "agent_error": "The agent raised an error: rollout-step-1.jsonl has tracebacks.",
    "timeout": "The agent ran out of time: raise agent.timeout_seconds.",
    "no_model_call": "The agent never called the model.",
    "no_tool_call": "The model does not write the task's format: in a new run, try a larger one or a warm_start.path.",
}


def why_nothing_is_learned(groups: Sequence[Group], rollouts: Sequence[Sequence[Rollout]]) -> str:
    """Returns the commonest cause and one example, if nearly all answers are blank or nearly all groups lack signal."""
    if all(group.skipped for group in groups):
        return f"no group could be judged. {groups[0].skipped}"
    everyone = [rollout for members in rollouts for rollout in members]
    blank = [rollout for rollout in everyone if not rollout.entry.answer]
    if len(blank) >= NEARLY_ALL * len(everyone):
        (broken, finish), _ = Counter((rollout.entry.format, rollout.finish) for rollout in blank).most_common(1)[0]
        example = next(r for r in blank if (r.entry.format, r.finish) == (broken, finish))
        return (
            f"{len(blank)} of {len(everyone)} answers are blank, most often with the format fault {broken} after "
            f"{finish}. {_BLANK_ADVICE[str(finish)]} One example: {cut_middle(transcript_of(example), 400)!r}."
        )
    scored = [(group.score.no_signal, members) for group, members in zip(groups, rollouts, strict=True) if group.score]
    causes = Counter(cause for cause, _ in scored if cause)
    if not causes or causes.total() < NEARLY_ALL * len(scored):
        return ""
    cause = causes.most_common(1)[0][0]
    answers = [rollout.entry.answer for rollout in next(members for own, members in scored if own == cause)]
    shown = " and ".join(repr(excerpt(answer, 120)) for answer in list(dict.fromkeys(answers))[:2])
    return (
        f"{causes.total()} of {len(scored)} groups have no signal, most often because {NO_SIGNAL_CAUSES[cause]}. "
        f"One example: {shown}."
    )


def stop_if_no_group_was_judged(run: Run, groups: Sequence[Group]) -> None:
    """Raises if the fault must be the judge's: a batch of one may fail once, and any batch may be too long for it."""
    is_the_answers_fault = has_verdicts(run.journal) and all(group.skipped.startswith(TOO_LONG) for group in groups)
    may_be_chance = len(groups) == 1 and not run.last.metrics.get("reward/skipped_groups")
    if all(group.skipped for group in groups) and not (is_the_answers_fault or may_be_chance):
        raise Stopped(
            f"No group of step {run.last.step + 1} could be judged, so it is not skipped. {groups[0].skipped}"
        )


def streak_after(run: Run, groups: Sequence[Group], rollouts: Sequence[Sequence[Rollout]]) -> dict[str, float]:
    """Returns the metric that counts the steps in a row, the next one included, in which nothing was learned."""
    return {STREAK: run.last.metrics.get(STREAK, 0) + 1 if why_nothing_is_learned(groups, rollouts) else 0}


def halt_to_redo(run: Run, cause: str, suspect: int | None, rate: str = "optimizer.learning_rate") -> Halted:
    """Returns the stop after broken training, and lets the optimizer's settings be changed.

    If they are, the last update up to the step `suspect` is taken back, and done again from its stored rollouts.
    """
    updates = (c.step for c in run.commits.values() if c.metrics.get("train/examples") and c.step <= (suspect or 0))
    broken = max(updates, default=None)
    run.journal.set_facts(**{DIVERGED: True, LAST_GOOD_STEP: None if broken is None else broken - 1})
    lower = min(flatten(run.config.model_dump())[rate], HIGHEST_LEARNING_RATE) / 10
    if broken is None:
        advice = "Nothing broken was committed, and the optimizer's settings may now be changed."
        return Halted(
            f"{cause} {advice}", f"{rate}={lower:g}", "from the last good step and with a lower learning rate"
        )
    advice = f"If the optimizer's settings are changed now, the run goes back to before the update of step {broken}."
    return Halted(f"{cause} {advice}", f"{rate}={lower:g}", f"from step {broken - 1} and with a lower learning rate")


def stop_if_nothing_is_learned(run: Run) -> None:
    """Raises if the last steps in a row taught nothing, as many as the run allows."""
    streak, allowed = run.last.metrics.get(STREAK, 0), run.config.pipeline.max_steps_without_signal
    if allowed and streak >= allowed and run.last.step < run.config.run.max_steps:
        cause = why_nothing_is_learned(*run.played(run.last.step))
        message = f"Nothing was learned in the last {streak:.0f} steps. In step {run.last.step}, {cause}"
        before = run.commits.get(run.last.step - round(streak))  # the step whose weights answered first
        if (
            before
            and before.metrics.get("train/examples")
            and run.last.metrics["reward/has_answer"] <= 1 - NEARLY_ALL < before.metrics["reward/has_answer"] / 2
        ):
            raise halt_to_redo(
                run, f"{message} The answers stopped after the update of step {before.step}.", before.step
            )
        raise Halted(message, "pipeline.max_steps_without_signal=0", "whether or not anything is learned")
