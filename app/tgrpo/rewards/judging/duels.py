"""Playing a newer answer against an older one."""

from tgrpo.core.concurrency import together
from tgrpo.core.records import Question
from tgrpo.rewards.judging.calls import play_match
from tgrpo.rewards.ratings import count_wins
from tgrpo.runtime.jobs import Jobs


async def share_won(jobs: Jobs, place: str, question: Question, new: str, old: str) -> float:
    """Returns the new answer's share of two matches, one in each order, so that a liking for a position gives 0.5."""
    orders = (((0, 1), (new, old)), ((1, 0), (old, new)))
    return count_wins(2, await together(play_match(jobs, place, question, *order) for order in orders))[0] / 2
