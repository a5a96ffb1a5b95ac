"""Validation during training. It runs beside the steps and never holds them up."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from tgrpo.agents.answering import held_out_answers
from tgrpo.agents.trajectories import entry_of
from tgrpo.core.concurrency import together
from tgrpo.core.errors import StateLost, Unanswerable
from tgrpo.core.log import log
from tgrpo.core.records import Commit, Entry, Question, Weights
from tgrpo.core.text import cut_middle, digest
from tgrpo.data.held_out import fingerprint, fingerprints, held_out
from tgrpo.data.order import drawn
from tgrpo.rewards.base import method_named
from tgrpo.rewards.judging.duels import share_won
from tgrpo.rewards.judging.groups import judge_group
from tgrpo.runtime.jobs import Jobs
from tgrpo.training.checkpoints import trained_on_in
from tgrpo.training.inputs import Inputs, usable_questions
from tgrpo.training.run import Experiment, Run, read_validations
from tgrpo.training.validations import TRAINED_ON, Answered, Duel, Validations, validation_metrics, write_answers

_SHOWN_QUESTIONS, _SHOWN_CHARS = 100, 20_000  # the most that is kept for the viewer


class ValidationSet(NamedTuple):
    questions: list[Question]
    trained_on: int  # how many of them are trained on; none, unless the user has asked for those
    left_out: int  # further ones, for being trained on


def validation_set(inputs: Inputs, experiment: Experiment, commits: Sequence[Commit]) -> ValidationSet:
    """Returns the validation questions that the run will not have trained on by its last step."""
    config, questions = inputs.config, usable_questions(inputs, experiment)
    if not inputs.for_validation:
        return ValidationSet([], 0, 0)
    start = commits[0] if commits else experiment.resumed or Commit(weights=Weights())
    if not config.data.replacements:  # a replacement may be any question
        draws = (config.run.max_steps - start.step) * config.data.questions_per_batch
        questions = drawn(questions, config, start.cursor, min(draws, 2 * len(questions)))
    shown = (each.question for each in inputs.demonstrations)
    trained_on = {*trained_on_in([start, *commits]), *fingerprints([*questions, *shown])}
    left_out = () if config.validation.include_trained else trained_on
    kept = held_out(inputs.for_validation, left_out, config.validation.path)
    chosen = kept[: config.validation.questions]
    return ValidationSet(
        chosen, sum(fingerprint(q) in trained_on for q in chosen), len(inputs.for_validation) - len(kept)
    )


class Validator:
    """Plays each due checkpoint's answers against those of the starting weights."""

    def __init__(self, run: Run, jobs: Jobs, chosen: ValidationSet) -> None:
        questions, self._trained_on, self._left_out = chosen
        self._run, self._jobs, self._questions = run, jobs, questions
        name, stored = digest([q.model_dump(exclude_defaults=True) for q in questions]), read_validations(run.journal)
        self._results = stored if stored.questions == name else Validations(questions=name)
        self._given_up: set[int] = set()
        self._turn = asyncio.Lock()

    def is_due(self, step: int) -> bool:
        """Returns whether a step is validated. A validated step is a checkpoint, so the best one is never deleted."""
        config = self._run.config
        return bool(self._questions) and (step % config.validation.every == 0 or step == config.run.max_steps)

    async def catch_up(self) -> None:
        async with self._turn:
            for commit in list(self._run.commits.values())[1:]:
                step = commit.step
                if commit.checkpoint and self.is_due(step) and step not in {*self._results.steps, *self._given_up}:
                    try:
                        steps = self._results.steps | {step: await self._validate(commit)}
                    except (StateLost, Unanswerable) as error:
                        log.warning(f"step {step} cannot be validated", cause=str(error))
                        self._given_up.add(step)
                    else:
                        self._results = self._results.model_copy(update={"steps": steps})
                        self._run.keep_validations(self._results)
                        self._run.announce(step, steps[step])
            if self._results.steps:
                self._run.keep_validations(self._results)

    async def _validate(self, commit: Commit) -> dict[str, float]:
        # One after the other, since a local sampler serves one set of weights at a time.
        old = await held_out_answers(self._jobs, self._questions, self._run.first.weights)
        new = await held_out_answers(self._jobs, self._questions, commit.weights)
        trios = [
            (question, entry_of(ours, question, self._run.config), entry_of(theirs, question, self._run.config))
            for question, ours, theirs in zip(self._questions, new, old, strict=True)
        ]
        duels = await together(self._duel(*trio) for trio in trios)
        if not (judged := [duel for duel in duels if duel]):
            raise Unanswerable("The judge could decide none of its matches.")
        shown = list(zip(trios[:_SHOWN_QUESTIONS], duels, strict=False))
        with self._run.journal.writing() as db:
            write_answers(db, self._run.first.step, [_shown(question, old, 0.5) for (question, _, old), _ in shown])
            write_answers(
                db, commit.step, [_shown(asked, new, duel.share if duel else None) for (asked, new, _), duel in shown]
            )
        return validation_metrics(judged, len(duels)) | {
            TRAINED_ON: self._trained_on,
            "validation/left_out": self._left_out,
        }

    async def _duel(self, question: Question, new: Entry, old: Entry) -> Duel | None:
        answered = bool(new.answer), bool(new.answer and old.answer)
        if method_named(self._run.config.reward.method).needs_judge:
            try:
                share, support = await share_won(self._jobs, "validation", question, new, old)
            except Unanswerable:
                return None
            return Duel(share, *answered, support)

        async def entry(slot: int) -> Entry:
            return (new, old)[slot]

        group = await judge_group(self._jobs, "validation", question, 2, entry)  # the higher rule reward wins
        ours, theirs = group.score.rewards if group.score else (None, None)
        if ours is None or theirs is None:
            return None
        return Duel(0.5 if ours == theirs else float(ours > theirs), *answered, next(iter(group.support), None))


def _shown(question: Question, entry: Entry, share: float | None) -> Answered:
    query, answer = (cut_middle(text, _SHOWN_CHARS) for text in (question.query, entry.answer))
    return Answered(query=query, answer=answer, share=share)
