"""Where a training run stands, and about how long it has left."""

import statistics
import time
from collections import deque
from collections.abc import Mapping

from tgrpo.agents.jobs import ROLLOUT
from tgrpo.rewards.base import method_named
from tgrpo.runtime.jobs import Jobs
from tgrpo.runtime.status import Progress
from tgrpo.training.estimate import estimate
from tgrpo.training.jobs import UPDATE, WARM_START, WarmStartProgress
from tgrpo.training.run import Run


class TrainingProgress:
    """Works out a run's progress each time that it is called."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._forecast = _StepForecast(run)
        self._first_batch: tuple[float, int] | None = None  # when the warm start was first seen, and how far it was

    def __call__(self, jobs: Jobs) -> Progress:
        run, config = self._run, self._run.config
        if not run.commits:
            return self._before_training(jobs)
        step, total = run.last.step + 1, config.run.max_steps
        if step > total:
            return self._after_training(jobs)

        questions = config.data.questions_per_batch
        rollouts = questions * config.rollout.group_size
        rolled = min(jobs.done[f"step-{step}", "rollout"], rollouts)
        scored = min(jobs.done[f"step-{step}", "score"], questions)
        verdicts = sum(jobs.done[f"step-{step}", kind] for kind in ("match", "list"))
        phase = f"rollouts {rolled}/{rollouts}, verdicts {verdicts}"
        if jobs.waiting(UPDATE):
            phase = "update"
        share = 0.6 * rolled / rollouts + 0.2 * scored / questions

        left = self._forecast.seconds_left(jobs, step)
        return Progress(phase=f"step {step}: {phase}", done=step - 1 + share, total=total, seconds_left=left)

    def _before_training(self, jobs: Jobs) -> Progress:
        """The time left is the warm start's own, since it says nothing of how long a step takes."""
        config = self._run.config
        if not (body := next(filter(None, map(jobs.progress, jobs.waiting(WARM_START))), None)):
            return Progress(phase="warm start" if config.warm_start.path else "starting", total=config.run.max_steps)
        warm, now = WarmStartProgress.model_validate_json(body), time.monotonic()
        done = len(warm.losses)
        since, done_then = self._first_batch = self._first_batch or (now, done)
        left = (now - since) * (warm.batches - done) / (done - done_then) if done > done_then else None
        phase = f"warm start, loss {warm.losses[-1]:.3f}"
        return Progress(phase=phase, done=done, total=warm.batches, unit="batches", seconds_left=left)

    def _after_training(self, jobs: Jobs) -> Progress:
        waiting = len(jobs.waiting(ROLLOUT))
        if not waiting:
            return Progress(phase="finishing", done=self._run.last.step, total=self._run.config.run.max_steps)
        done = sum(
            count for (scope, kind), count in jobs.done.items() if kind == "rollout" and scope.startswith("held")
        )
        return Progress(phase="held-out questions", done=done, total=done + waiting, unit="answers")


class _StepForecast:
    """A step takes what its busiest role needs at the workers' present speed, and whatever else recent steps took."""

    def __init__(self, run: Run) -> None:
        self._run, self._step, self._looked_at = run, -1, 0.0
        expected = estimate(run.config, 1, {})
        graded = expected.rollouts * method_named(run.config.reward.method).grades_answers
        self._jobs_a_step: Mapping[str, float] = {
            "rollout": expected.rollouts,
            "match": expected.matches,
            "list": expected.lists,
            "grade": graded,
        }
        self._rest = deque[float](maxlen=5)  # each recent step's seconds, less those of its busiest role
        self._elapsed = self._share = 0.0  # the share is of a step, at the speed of each moment
        self._busy_seconds = self._busy_share = 0.0  # the same, for the busiest role's part of it

    def seconds_left(self, jobs: Jobs, step: int) -> float | None:
        now = time.monotonic()
        if step != self._step:
            self._begin(jobs, step, now)
        passed, self._looked_at = now - self._looked_at, now
        self._elapsed += passed
        if (busy := jobs.seconds_for(self._jobs_a_step)) and self._busy_share < 1:
            self._busy_seconds, self._busy_share = self._busy_seconds + passed, self._busy_share + passed / busy
        if not (each := self._step_seconds(jobs, busy, step)):
            return None
        self._share += passed / each
        unfinished = {
            kind: max(count - jobs.done[f"step-{step}", kind], 0) for kind, count in self._jobs_a_step.items()
        }
        this_one = max(each * (1 - self._share), jobs.seconds_for(unfinished))
        return this_one + each * (self._run.config.run.max_steps - step)

    def _begin(self, jobs: Jobs, step: int, now: float) -> None:
        last = self._run.last
        if last.step >= self._step >= 0:
            self._jobs_a_step = {kind: n for (scope, kind), n in jobs.done.items() if scope == f"step-{last.step}"}
            busy = self._busy_seconds / self._busy_share if self._busy_share else 0
            self._rest.append(last.metrics["time/step_seconds"] - busy)
        self._step, self._looked_at = step, now
        self._elapsed = self._share = self._busy_seconds = self._busy_share = 0

    def _step_seconds(self, jobs: Jobs, busy: float, step: int) -> float:
        if self._rest:
            return max(busy + statistics.fmean(self._rest), busy / 2)
        earlier = [self._run.commits[past] for past in range(max(self._run.first.step + 1, step - 5), step)]
        if earlier:  # before this command
            return max(busy, statistics.fmean(commit.metrics["time/step_seconds"] for commit in earlier))
        in_turn = sum(map(jobs.seconds_a_job, self._jobs_a_step))
        return max(busy, in_turn, self._elapsed * bool(in_turn))
