"""Showing a whole group to the judge, several times and in other orders."""

import random
from collections.abc import Sequence

from tgrpo.concurrency import together
from tgrpo.errors import Unanswerable
from tgrpo.jobs.client import Jobs
from tgrpo.jobs.kinds import LIST, ListRequest
from tgrpo.judges.fitting import bytes_for_answers
from tgrpo.judging.calls import ask_judge
from tgrpo.records import Listing, Question
from tgrpo.rewards.listwise import orders, overlapping_lists
from tgrpo.rewards.signal import distinct

_MARK_BYTES = 120  # around each answer, in the prompt


async def score_lists(
    jobs: Jobs, place: str, question: Question, answers: Sequence[str], repeats: int, seed: int
) -> list[Listing]:
    """Blanks and copies are not shown. No answer is ever cut: a group that is too long is split, or refused."""
    texts, judge = distinct(answers), jobs.config.judge
    if len(texts) < 2:
        return []
    sizes = [len(text.encode()) + _MARK_BYTES for text in texts]
    room = sum(sizes) if judge.backend == "local" else bytes_for_answers(question, judge.max_input_tokens or 0)
    if (longest := sum(sorted(sizes)[-2:])) > room:
        raise Unanswerable(
            f"Its two longest answers take {longest:,} bytes, and judge.max_input_tokens leaves {max(room, 0):,}. "
            "A list is never cut: raise that setting, or begin anew with another reward.schedule."
        )

    async def score(shown: Sequence[int]) -> Listing:
        request = ListRequest(question=question, answers=[texts[entrant] for entrant in shown])
        return Listing(
            slots=list(map(answers.index, request.answers)), verdict=await ask_judge(jobs, LIST, place, request)
        )

    in_orders = orders(len(texts), repeats, random.Random(seed))
    lists = dict.fromkeys(tuple(each) for order in in_orders for each in overlapping_lists(order, sizes, room))
    return await together(map(score, lists))
