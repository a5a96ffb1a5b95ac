"""Playing a newer answer against an older one."""

from typing import NamedTuple

from tgrpo.core.concurrency import together
from tgrpo.core.records import Entry, Question, Support
from tgrpo.rewards.judging.calls import play_match
from tgrpo.rewards.judging.sources import check_support
from tgrpo.rewards.ratings import count_wins
from tgrpo.rewards.support import has_lookups, support_rewards
from tgrpo.runtime.jobs import Jobs


class Won(NamedTuple):
    """How the newer answer did."""

    share: float
    support: Support | None = None  # of its claims, where that is checked


async def share_won(jobs: Jobs, place: str, question: Question, new: Entry, old: Entry) -> Won:
    """Plays two matches, one in each order, so that a liking for a position gives 0.5.

    Where support is on, it moves the share as it moves the two rewards in a group.
    """
    orders = (((0, 1), (new, old)), ((1, 0), (old, new)))
    share = count_wins(2, await together(play_match(jobs, place, question, *order) for order in orders))[0] / 2
    if not (weight := jobs.config.reward.support_weight) or not has_lookups(question, [new, old]):
        return Won(share)
    checks = await together(check_support(jobs, place, question, entry) for entry in (new, old))
    ours, theirs = support_rewards(checks)
    return Won(min(max(share + weight * (ours - theirs) / 2, 0), 1), checks[0])
