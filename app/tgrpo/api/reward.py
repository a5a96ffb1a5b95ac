"""Tournaments as a reward function for other trainers."""

import warnings
from collections.abc import Sequence
from itertools import islice
from typing import Any

from tgrpo.api.ranker import Ranker
from tgrpo.core.log import LOGGER, log
from tgrpo.core.settings.loading import file_layer
from tgrpo.rewards.judging.ranking import Ranking
from tgrpo.rewards.trl.batches import ALL_CUT_OFF, blank_if_unfinished, group_size_of, were_cut_off, why_unranked
from tgrpo.rewards.trl.completions import GroupFinder, samples_from
from tgrpo.rewards.trl.distributed import TrainerProcesses
from tgrpo.session.configuring import Functions, PathName, Settings


class TournamentReward(Ranker):
    """A reward function in TRL's form: `reward(prompts=..., completions=..., rubrics=...)` gives a reward for each.

    Consecutive completions of one prompt are a group. Verdicts are remembered on disk, so a restarted trainer does not
    pay again.
    """

    def __init__(self, config: PathName | None = None, settings: Settings = None, *, rewards: Functions = ()) -> None:
        super().__init__(config, settings, rewards=rewards)
        self.__name__ = "tournament"  # trainers log a reward under its function's name
        invocation = self._workload.invocation
        named = invocation.given | (dict(file_layer(invocation.config_name).values) if invocation.config_name else {})
        self._size = self._workload.spec.config.rollout.group_size if "rollout.group_size" in named else None
        self._groups = GroupFinder(self._size)

    def __call__(self, prompts: Sequence[Any], completions: Sequence[Any], **columns: Any) -> list[float | None]:
        """Returns each completion's reward, or None throughout a group that cannot be judged.

        TRL splits a batch between processes without regard to groups, so under torch.distributed the batch is
        gathered first. Every process must then make this call, as in TRL they all do.
        """
        own = samples_from(prompts, blank_if_unfinished(completions), columns)
        trainer = TrainerProcesses()
        shares = trainer.gather(own)
        samples = [sample for share in shares for sample in share]
        finder, reasons = self._groups, [""] * len(samples)
        # TRL's gathered batch always holds whole groups, though it may evaluate with smaller ones than it trains with.
        if samples and columns.get("trainer_state") is not None and not trainer.has_unreachable_peers:
            size = group_size_of(samples, columns, self._size)
            finder, reasons = GroupFinder(size), why_unranked(samples, size)
            self._explain(reasons)
        ranked = [sample for sample, reason in zip(samples, reasons, strict=True) if not reason]
        rows = finder.rows(ranked, may_be_a_slice=trainer.has_unreachable_peers)
        rankings = trainer.share_out(self._read(rows, "completions"), self._session.rank)
        cut = [flag for share in trainer.gather(were_cut_off(columns, len(own))) for flag in share]
        self._explain([ALL_CUT_OFF] * len(cut) * all(cut))
        flags = (flag for flag, reason in zip(cut, reasons, strict=True) if not reason)
        weight = self._workload.spec.config.reward.format_weight
        given = (each for r in rankings for each in _rewards_of(r, list(islice(flags, len(r.answers))), weight))
        rewards = [None if reason else next(given) for reason in reasons]
        start = sum(map(len, shares[: trainer.index]))
        return rewards[start : start + len(own)]

    def _explain(self, reasons: Sequence[str]) -> None:
        for reason in dict.fromkeys(filter(None, reasons)):
            if LOGGER.hasHandlers():
                log.warning(reason, completions=f"{reasons.count(reason)} of {len(reasons)}")
            else:  # as in most training scripts, where TRL would say only that the reward is None
                warnings.warn(reason, stacklevel=3)


def _rewards_of(ranking: Ranking, cut: Sequence[bool], format_weight: float) -> Sequence[float | None]:
    """A completion that was cut off is not well formed, so like a blank one it falls behind those that are."""
    if not ranking.rewards:
        return [None] * len(cut)
    is_whole = [bool(answer) and not was_cut for answer, was_cut in zip(ranking.answers, cut, strict=True)]
    penalty = format_weight if any(cut) and any(is_whole) else 0
    pairs = zip(ranking.rewards, is_whole, strict=True)
    return [reward if whole or reward is None else reward - penalty for reward, whole in pairs]
