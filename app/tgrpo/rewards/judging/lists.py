"""Showing a whole group to the judge, several times and in other orders."""

import random
from collections.abc import Sequence

from tgrpo.core import registry
from tgrpo.core.concurrency import together
from tgrpo.core.errors import Unanswerable, is_too_long
from tgrpo.core.records import Briefing, Entry, Listing, Question
from tgrpo.models.prompting import about
from tgrpo.rewards.briefing import LEAST_ROOM, as_shown, size_of
from tgrpo.rewards.jobs import LIST, ListRequest
from tgrpo.rewards.judges.limits import FRAME_TOKENS
from tgrpo.rewards.judging.calls import ask_judge, requests_for
from tgrpo.rewards.listwise import may_follow_position, orders, overlapping_lists
from tgrpo.rewards.signal import distinct
from tgrpo.runtime.calls import BYTES_A_TOKEN
from tgrpo.runtime.jobs import Calls

_MARK_BYTES = 120  # around each answer, in the prompt


async def score_lists(
    jobs: Calls, place: str, question: Question, entries: Sequence[Entry], repeats: int, seed: int
) -> list[Listing]:
    """Blanks and copies are not shown. A group that is too long for one call is split, down to pairs.

    Its evidence is shortened first, but for as long as the group can be split, never to nothing.
    """
    judge = jobs.config.judge
    entries = [as_shown(entry, judge) for entry in entries]
    entrants = [entry.entrant for entry in entries]
    if len(slots := list(map(entrants.index, distinct(entrants)))) < 2:
        return []
    least = [min(size_of(entries[slot]), LEAST_ROOM) for slot in slots]
    sizes = [len(entries[slot].answer.encode()) + _MARK_BYTES + more for slot, more in zip(slots, least, strict=True)]
    room, longest_pair = sum(sizes), sum(sorted(sizes)[-2:])
    if judge.max_input_tokens and not registry.spec("judges", judge.backend).is_local:
        fixed = sum(len(text.encode()) for text in about(question, with_references=not question.passages).values())
        room = min(room, (judge.max_input_tokens - FRAME_TOKENS) * BYTES_A_TOKEN - fixed)

    def request(answers: Sequence[str], briefing: Briefing) -> ListRequest:
        return ListRequest(question=question, answers=answers, briefing=briefing)

    async def score(shown: Sequence[int]) -> Listing:
        listed, floor = [slots[entrant] for entrant in shown], sum(least[each] for each in shown) * (len(shown) > 2)
        requests = requests_for(judge, question, [entries[slot] for slot in listed], request, floor)
        return Listing(slots=listed, verdict=await ask_judge(jobs, LIST, place, requests))

    async def score_in(in_orders: Sequence[Sequence[int]], room: int) -> list[Listing]:
        split = (each for order in in_orders for each in overlapping_lists(order, sizes, max(room, longest_pair)))
        try:
            return await together(map(score, dict.fromkeys(map(tuple, split))))
        except Unanswerable as error:
            if room <= longest_pair or not is_too_long(error):
                raise
        return await score_in(in_orders, room // 2)

    in_orders = orders(len(slots), repeats, random.Random(seed))
    lists, first = await score_in(in_orders, room), in_orders[0]
    for further in (first[::-1], first[1:] + first[:1]):
        if further not in in_orders and may_follow_position(lists):
            lists += await score_in([further], room)
    return lists
