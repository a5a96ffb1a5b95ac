"""Where a training run stands, and about how long it has left."""

import statistics
import time

from tgrpo.agents.jobs import ROLLOUT
from tgrpo.runtime.jobs import Jobs
from tgrpo.runtime.status import Progress
from tgrpo.training.jobs import UPDATE
from tgrpo.training.run import Run


class TrainingProgress:
    """Works out a run's progress each time that it is called."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._step, self._since = -1, 0.0

    def __call__(self, jobs: Jobs) -> Progress:
        run, config = self._run, self._run.config
        if not run.commits:
            return Progress(phase="warm start" if config.warm_start.path else "starting", total=config.run.max_steps)
        step, total = run.last.step + 1, config.run.max_steps
        if step > total:
            return self._after_training(jobs)
        if step != self._step:
            self._step, self._since = step, time.monotonic()

        questions = config.data.questions_per_batch
        rollouts = questions * config.rollout.group_size
        rolled = min(jobs.done[f"step-{step}", "rollout"], rollouts)
        scored = min(jobs.done[f"step-{step}", "score"], questions)
        verdicts = sum(jobs.done[f"step-{step}", kind] for kind in ("match", "list"))
        phase = f"rollouts {rolled}/{rollouts}, verdicts {verdicts}"
        if jobs.waiting(UPDATE):
            phase = "update"
        share = 0.6 * rolled / rollouts + 0.2 * scored / questions

        elapsed = time.monotonic() - self._since
        recent = [
            run.commits[past].metrics["time/step_seconds"] for past in range(max(run.first.step + 1, step - 5), step)
        ]
        each = statistics.fmean(recent) if recent else elapsed / share if share else None
        left = None if each is None else each * (total - step) + max(each - elapsed, 0)
        return Progress(phase=f"step {step}: {phase}", done=step - 1 + share, total=total, seconds_left=left)

    def _after_training(self, jobs: Jobs) -> Progress:
        waiting = len(jobs.waiting(ROLLOUT))
        if not waiting:
            return Progress(phase="finishing", done=self._run.last.step, total=self._run.config.run.max_steps)
        done = sum(
            count for (scope, kind), count in jobs.done.items() if kind == "rollout" and scope.startswith("held")
        )
        return Progress(phase="held-out questions", done=done, total=done + waiting, unit="answers")
