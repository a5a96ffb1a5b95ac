"""The policy's saved states over a run: the first, each update, deleting old ones and rebuilding lost ones."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from tgrpo.core import registry
from tgrpo.core.errors import Diverged, Halted, InputError, Misconfigured, StateLost, Stopped, first_leaf
from tgrpo.core.log import log
from tgrpo.core.records import Commit, Group, Rollout, Weights
from tgrpo.core.threads import in_thread
from tgrpo.data.held_out import fingerprints
from tgrpo.models.examples import batches_of
from tgrpo.models.health import AFTER_THE_STEP
from tgrpo.models.saves import damage_in
from tgrpo.runtime.jobs import Jobs
from tgrpo.training.checkpoints import is_local
from tgrpo.training.commits import weights_in_use
from tgrpo.training.demonstrations import Demonstration
from tgrpo.training.jobs import DISCARD, OUTLOOK, UPDATE, WARM_START, WINDOW, Update, UpdateRequest, WarmStartRequest
from tgrpo.training.kl import with_kl
from tgrpo.training.learning import halt_to_redo
from tgrpo.training.run import Run


class States:
    """Makes, deletes and rebuilds a run's saved weights."""

    def __init__(self, run: Run, jobs: Jobs, demonstrations: Sequence[Demonstration]) -> None:
        self._run, self._jobs, self._demonstrations = run, jobs, demonstrations
        self._discarded: set[str | None] = set()
        self._rebuilt_at: list[int] = []

    @property
    def _rebuilds(self) -> int:
        """How many times a lost state has been rebuilt in this run."""
        return int(self._run.journal.fact("rebuilds") or 0)

    async def begin(self) -> None:
        """Commits the run's first state, or else makes sure that its local saves are whole before they are needed."""
        run = self._run
        await self._look_ahead()
        if not run.commits:
            try:
                run.begin(run.experiment.resumed or await self._initial())
            except Diverged as error:
                raise self.stop_for(error, "warm_start.learning_rate") from None
            return
        for commit in run.commits.values():
            # An earlier checkpoint that is wholly gone was deleted on purpose.
            is_kept = commit.checkpoint and (run.folder.path / str(commit.weights.state_path)).exists()
            if (is_kept or commit is run.last) and (
                damage := await in_thread(partial(self._damage_to, commit.weights))
            ):
                await self.rebuild(StateLost(damage), commit.step)
                break

    async def _look_ahead(self) -> None:
        """Logs what a local trainer will train, and in what memory. A run that has taken a step is never refused."""
        run = self._run
        is_over = run.commits and run.last.step >= run.config.run.max_steps
        if is_over or not registry.spec("policies", run.config.policy.backend).is_local:
            return
        outlook = await self._jobs.call(OUTLOOK, "outlook", Weights())
        if outlook.problem and len(run.commits) < 2:
            raise InputError(outlook.problem)
        for line in filter(None, (*outlook.notes, outlook.problem)):
            log.info(line)

    def _damage_to(self, weights: Weights) -> str:
        if not is_local(weights.state_path):
            return ""
        return damage_in(self._run.folder.path / str(weights.state_path), with_optimizer=weights.has_optimizer)

    def stop_for(self, error: BaseException, rate: str = "optimizer.learning_rate") -> Halted:
        """Returns the stop for numbers that are not finite, and lets the optimizer be changed until the next commit.

        Unless the optimizer's own step broke, the fault lay in committed weights, and their update is to be redone.
        """
        is_committed = bool(self._run.commits) and not str(error).startswith(AFTER_THE_STEP)
        return halt_to_redo(self._run, str(error), self._run.last.step if is_committed else None, rate)

    async def _initial(self) -> Commit:
        if not self._demonstrations:
            return Commit(weights=Weights())
        request = WarmStartRequest(demonstrations=self._demonstrations, rebuilds=self._rebuilds)
        try:
            update = await self._jobs.call(WARM_START, "step-0", request)
        except Misconfigured as error:
            raise InputError(str(error)) from None
        trained_on = fingerprints(shown.question for shown in self._demonstrations)
        return Commit(weights=update.weights, checkpoint=True, trained_on=trained_on)

    async def trainer_window(self) -> int | None:
        """Returns the most tokens that the trainer takes in one sequence, where that may be less than the sampler."""
        if not registry.spec("policies", self._run.config.policy.backend).has_training_window:
            return None
        return (await self._jobs.call(WINDOW, "window", self._run.last.weights)).tokens

    async def update(self, parent: Weights, groups: Sequence[Group], rollouts: Sequence[Sequence[Rollout]]) -> Update:
        """Returns the state after one more step. A step without signal keeps its parent's."""
        config, step = self._run.config, parent.step + 1
        judged = [
            list(zip(members, group.score.advantages, strict=True))
            for group, members in zip(groups, rollouts, strict=True)
            if group.score
        ]
        batches, scored = batches_of(judged, config), [pair for group in judged for pair in group]
        kl: dict[str, float] = {}
        if config.optimizer.kl_coefficient:
            batches, kl = await with_kl(self._jobs, step, self._run.first.weights, batches)
        lag = max((parent.step - rollout.weights.step for rollout, _ in scored), default=0)
        if with_signal := [batch for batch in batches if batch.examples]:
            replayed = self._run.commits.get(step)
            request = UpdateRequest(
                step=step,
                parent=parent,
                batches=with_signal,
                advantages=[advantage for _, advantage in scored],
                rebuilds=self._rebuilds,
                lag=lag,
                learning_rate=replayed.metrics.get("train/learning_rate") if replayed else None,
            )
            update = await self._jobs.call(UPDATE, f"step-{step}", request)
        else:
            update = Update(weights=parent.model_copy(update={"step": step}), parent=parent.state_path)
        counts = {
            "train/action_tokens": sum(batch.divisor for batch in batches),
            "train/examples": sum(len(batch.examples) for batch in batches),
            "train/lag": lag,
        }
        counts["train/examples"] -= int(update.metrics.get("train/cut_examples", 0))
        return update.model_copy(update={"metrics": update.metrics | counts | kl})

    async def finish(self) -> None:
        if self._run.last.metrics and not self._run.last.checkpoint:
            self._run.amend(self._run.last.model_copy(update={"checkpoint": True}))
        await self.discard_superseded()

    async def discard_superseded(self) -> None:
        """Deletes the saves that nothing needs any more. One that cannot be deleted only takes up room."""
        run = self._run
        kept = {weights.state_path for weights in weights_in_use(list(run.commits.values()), run.config)}
        for weights in [commit.weights for commit in run.commits.values()]:
            if weights.state_path and weights.state_path not in kept and weights.state_path not in self._discarded:
                self._discarded.add(weights.state_path)
                with suppress(Stopped):
                    await self._jobs.call(DISCARD, "discard", weights)

    async def rebuild(self, lost: BaseException, step: int | None = None) -> None:
        """Replays journalled batches from the latest checkpoint that still opens. No rollout or match is repeated.

        `step` is that of the lost state, if it is known.
        """
        run, cause = self._run, str(first_leaf(lost))
        self._rebuilt_at.append(run.last.step)
        if self._rebuilt_at.count(run.last.step) > 2:
            raise Stopped(f"{cause} It was rebuilt twice, and lost again each time.")
        run.journal.set_facts(rebuilds=self._rebuilds + 1)
        oldest_in_use = min(run.last.step - run.config.pipeline.max_staleness, run.last.step if step is None else step)
        bases = [c.step for c in run.commits.values() if (c.checkpoint and c.step < oldest_in_use) or c is run.first]
        for base in reversed(bases):
            log.warning("a saved state is lost; replaying journalled batches", cause=cause, from_step=base)
            with suppress(StateLost):
                if base == 0 and self._demonstrations:
                    run.amend(await self._initial())
                elif base == run.last.step:
                    break
                return await self._replay(base)
        raise Stopped(f"{cause} The state that this run started from cannot be opened, so nothing can be rebuilt.")

    async def _replay(self, base: int) -> None:
        run = self._run
        for step in range(base + 1, run.last.step + 1):
            update = await self.update(run.commits[step - 1].weights, *run.played(step))
            run.amend(run.commits[step].model_copy(update={"weights": update.weights, "parent": update.parent}))
