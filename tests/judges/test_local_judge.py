"""The local judge, with its real cross-encoder."""

import pytest

from tgrpo.judges.local import build
from tgrpo.records import Question, Rubric
from tgrpo.settings.config import JudgeSettings

pytestmark = pytest.mark.anyio
QUESTION = Question(
    id="",
    query="Why does the ferry stop, and for how long?",
    rubrics=[Rubric(description="The river freezes."), Rubric(description="The break lasts six weeks.")],
)
CAUSE, LENGTH = "The river freezes over.", "The break lasts six weeks."
GOOD = f"{CAUSE} {LENGTH}"
OTHER = "Tickets cost two euros. Bicycles travel free. Dogs must be on a lead. The cafe sells soup."
PADDED = {
    "the page": f"{OTHER} {GOOD}",
    "a repeated sentence": f"{GOOD} {CAUSE}",
    "filler": f"{GOOD} I hope that this helps.",
    "one long sentence": f"{CAUSE} {LENGTH[:-1]}, {OTHER.replace('.', ',').lower()}",
}


@pytest.fixture(scope="module")
def judges():
    settings = {"model": "cross-encoder/ms-marco-MiniLM-L6-v2", "coverage_threshold": 3}
    return {focus: build(JudgeSettings(**settings, focus=focus), None) for focus in (False, True)}


@pytest.mark.parametrize("padded", PADDED.values(), ids=PADDED)
async def test_with_focus_what_was_not_asked_loses_and_without_it_ties(judges, padded):
    assert [(await judges[True].compare(QUESTION, *pair)).winner for pair in ((GOOD, padded), (padded, GOOD))] == [0, 1]
    assert sum((await judges[True].grade(QUESTION, padded)).scores) < sum(
        (await judges[True].grade(QUESTION, GOOD)).scores
    )
    assert (await judges[False].compare(QUESTION, GOOD, PADDED["the page"])).winner is None


async def test_with_focus_saying_less_is_no_way_to_win(judges):
    assert (await judges[True].compare(QUESTION, CAUSE, GOOD)).winner == 1
    assert (await judges[True].compare(QUESTION, "No.", PADDED["the page"])).winner == 1
    assert (await judges[True].compare(QUESTION, "No.", OTHER)).winner is None
