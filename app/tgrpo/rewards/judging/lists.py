"""Showing a whole group to the judge, several times and in other orders."""

import random
from collections.abc import Sequence

from tgrpo.core import registry
from tgrpo.core.concurrency import together
from tgrpo.core.errors import Unanswerable, is_too_long
from tgrpo.core.records import Listing, Question
from tgrpo.models.prompting import about
from tgrpo.rewards.jobs import LIST, ListRequest
from tgrpo.rewards.judges.limits import FRAME_TOKENS
from tgrpo.rewards.judging.calls import ask_judge
from tgrpo.rewards.listwise import may_follow_position, orders, overlapping_lists
from tgrpo.rewards.signal import distinct
from tgrpo.runtime.calls import BYTES_A_TOKEN
from tgrpo.runtime.jobs import Jobs

_MARK_BYTES = 120  # around each answer, in the prompt


async def score_lists(
    jobs: Jobs, place: str, question: Question, answers: Sequence[str], repeats: int, seed: int
) -> list[Listing]:
    """Blanks and copies are not shown. A group that is too long for one call is split, down to pairs."""
    texts, judge = distinct(answers), jobs.config.judge
    if len(texts) < 2:
        return []
    sizes = [len(text.encode()) + _MARK_BYTES for text in texts]
    room, longest_pair = sum(sizes), sum(sorted(sizes)[-2:])
    if judge.max_input_tokens and not registry.spec("judges", judge.backend).is_local:
        fixed = sum(len(text.encode()) for text in about(question, with_references=not question.passages).values())
        room = min(room, (judge.max_input_tokens - FRAME_TOKENS) * BYTES_A_TOKEN - fixed)

    async def score(shown: Sequence[int]) -> Listing:
        request = ListRequest(question=question, answers=[texts[entrant] for entrant in shown])
        return Listing(
            slots=list(map(answers.index, request.answers)), verdict=await ask_judge(jobs, LIST, place, request)
        )

    async def score_in(in_orders: Sequence[Sequence[int]], room: int) -> list[Listing]:
        split = (each for order in in_orders for each in overlapping_lists(order, sizes, max(room, longest_pair)))
        try:
            return await together(map(score, dict.fromkeys(map(tuple, split))))
        except Unanswerable as error:
            if room <= longest_pair or not is_too_long(error):
                raise
        return await score_in(in_orders, room // 2)

    in_orders = orders(len(texts), repeats, random.Random(seed))
    lists, first = await score_in(in_orders, room), in_orders[0]
    for further in (first[::-1], first[1:] + first[:1]):
        if further not in in_orders and may_follow_position(lists):
            lists += await score_in([further], room)
    return lists
