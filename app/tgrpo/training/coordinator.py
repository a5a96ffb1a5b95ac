"""Tournament-GRPO, step by step.

Every call on `jobs` is remembered, so a run is continued by running this again.
"""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from tgrpo.agents.jobs import STEP_ROLLOUT, RolloutRequest
from tgrpo.agents.trajectories import entry_of
from tgrpo.core.errors import Diverged, StateLost, first_leaf
from tgrpo.core.records import Commit, Entry, Group, Question, Rollout, Weights
from tgrpo.core.schema import Usage
from tgrpo.core.text import seed_from
from tgrpo.data.held_out import fingerprints
from tgrpo.data.order import any_of, drawn
from tgrpo.runtime.jobs import Jobs
from tgrpo.runtime.spend import spend_metrics
from tgrpo.training.failing_agent import stop_if_the_agent_is_broken
from tgrpo.training.judged_groups import JudgedGroups
from tgrpo.training.learning import stop_if_no_group_was_judged, stop_if_nothing_is_learned, streak_after
from tgrpo.training.metrics import reward_metrics, rollout_metrics
from tgrpo.training.rubrics import RubricBook, changed_buffers
from tgrpo.training.run import Run
from tgrpo.training.states import States
from tgrpo.training.validation import Validator


@dataclass(frozen=True)
class Played:
    """A judged group, with its rollouts and the seconds that they took."""

    group: Group
    rollouts: list[Rollout]
    rollout_seconds: float
    seconds: float


class Coordinator:
    """Takes a run from its last commit to its last step."""

    def __init__(
        self,
        run: Run,
        jobs: Jobs,
        states: States,
        validator: Validator,
        judged: JudgedGroups,
        questions: Sequence[Question],
    ) -> None:
        self.run, self.jobs, self.states, self.validator, self.config = run, jobs, states, validator, run.config
        self.judged, self.questions, self.batch_size = judged, questions, run.config.data.questions_per_batch

    async def train(self) -> None:
        await self.states.begin()
        while self.run.last.step < self.config.run.max_steps:
            try:
                await self._take_steps()
            except* StateLost as lost:
                await self.states.rebuild(lost)
            except* Diverged as broken:
                raise self.states.stop_for(first_leaf(broken)) from None
        await self.states.finish()
        await self.validator.catch_up()

    async def _take_steps(self) -> None:
        staleness, last_step = self.config.pipeline.max_staleness, self.config.run.max_steps
        self.window = await self.states.trainer_window()
        self.rubrics = RubricBook(self.jobs, self.run.commits.values())
        admitted: dict[int, list[asyncio.Task[Played]]] = {}
        async with asyncio.TaskGroup() as tasks:
            for step in range(self.run.last.step + 1, last_step + 1):
                stop_if_nothing_is_learned(self.run)
                started = time.monotonic()
                for later in range(step, min(step + staleness, last_step) + 1):
                    if later not in admitted:
                        weights = self.run.commits[max(later - 1 - staleness, self.run.first.step)].weights
                        batch = enumerate(self._batch(later))
                        admitted[later] = [tasks.create_task(self._fill(later, *asked, weights)) for asked in batch]
                await self._commit(step, [await group for group in admitted.pop(step)], started)
                tasks.create_task(self.states.discard_superseded())
                tasks.create_task(self.validator.catch_up())

    def _batch(self, step: int) -> list[Question]:
        cursor = self.run.first.cursor + (step - 1 - self.run.first.step) * self.batch_size
        return drawn(self.questions, self.config, cursor, self.batch_size)

    async def _fill(self, step: int, number: int, question: Question, weights: Weights) -> Played:
        """Plays one question of a step.

        A group without signal may give way to a random other question. That leaves the data cursor alone.
        """
        place, started = f"step-{step}/question-{number}", time.monotonic()
        played = await self._play(place, question, weights, started)
        for attempt in range(1, self.config.data.replacements + 1):
            if played.group.score is None or any(played.group.score.advantages):
                break
            other = any_of(self.questions, self.config, seed_from(self.config.policy.seed, place, attempt))
            played = await self._play(f"{place}-{attempt}", other, weights, started, replaced=attempt)
        return played

    async def _play(
        self, place: str, question: Question, weights: Weights, started: float, replaced: int = 0
    ) -> Played:
        ended, entries = [0.0], dict[int, Entry]()
        names = [f"{place}/rollout-{slot}" for slot in range(self.config.rollout.group_size)]

        async def roll_out(name: str) -> Rollout:
            seed = seed_from(self.config.policy.seed, name)
            request = RolloutRequest(question=question, weights=weights, seed=seed, max_tokens=self.window)
            rollout = await self.jobs.call(STEP_ROLLOUT, name, request)
            ended.append(time.monotonic() - started)
            return rollout

        async def entry(slot: int) -> Entry:
            rollout = await asyncio.shield(rollouts[slot])
            entries[slot] = entries.get(slot) or entry_of(rollout, question, self.config)
            return entries[slot]

        async with asyncio.TaskGroup() as tasks:
            rollouts = [tasks.create_task(roll_out(name)) for name in names]
            group = await self.rubrics.judge(place, question, len(names), entry)
        group = group.model_copy(update={"rollouts": tuple(names), "replaced": replaced})
        played = Played(group, [rollout.result() for rollout in rollouts], max(ended), time.monotonic() - started)
        self.judged.keep(group, played.rollouts)
        return played

    async def _commit(self, step: int, batch: Sequence[Played], started: float) -> None:
        parent, updating = self.run.last, time.monotonic()
        groups, rollouts = [played.group for played in batch], [played.rollouts for played in batch]
        named = [dict(zip(played.group.rollouts, played.rollouts, strict=True)) for played in batch]
        stop_if_the_agent_is_broken(self.run.journal, step, named)
        stop_if_no_group_was_judged(self.run, groups)
        update = await self.states.update(parent.weights, groups, rollouts)
        rolling = max(played.rollout_seconds for played in batch)
        metrics = {
            **reward_metrics(groups, self.run.journal.spend(f"step-{step}").get("judge", Usage())),
            **rollout_metrics(list(chain(*rollouts)), self.config.tools.extra_names, is_native=self.config.is_native),
            **streak_after(self.run, groups, rollouts),
            **update.metrics,
            **spend_metrics(self.jobs.spend, self.config.prices),
            "time/rollout_seconds": rolling,
            "time/reward_seconds": max(played.seconds for played in batch) - rolling,
            "time/update_seconds": time.monotonic() - updating,
            "time/step_seconds": time.monotonic() - started,
        }
        every, last_step = self.config.run.save_every, self.config.run.max_steps
        commit = Commit(
            weights=update.weights,
            parent=update.parent,
            cursor=parent.cursor + self.batch_size,
            checkpoint=step % every == 0 or step == last_step or self.validator.is_due(step),
            buffers=changed_buffers(groups),
            trained_on=fingerprints(group.question for group in groups),
            metrics=metrics,
        )
        self.run.commit(commit, groups, rollouts)
