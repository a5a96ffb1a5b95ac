"""The local judge, with its real cross-encoder."""

import pytest

from tgrpo.core.errors import ServiceError
from tgrpo.core.records import Question, Rubric
from tgrpo.core.settings.config import JudgeSettings
from tgrpo.rewards.judges.local import build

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


@pytest.fixture(scope="module")
def default_judge():
    return build(JudgeSettings(model="cross-encoder/ms-marco-MiniLM-L6-v2", focus=True), None)


@pytest.mark.parametrize("right", [GOOD, "The river freezes, for six weeks.", "Because the river freezes; six weeks."])
@pytest.mark.parametrize(
    "rubrics",
    [
        ("States that the river freezes.", "Mentions that the break lasts six weeks."),
        ("The response should explain that the river freezes", "Correctly gives the length of the break as six weeks"),
    ],
)
async def test_by_default_pasting_the_page_or_the_rubrics_loses(default_judge, rubrics, right):
    question = QUESTION.model_copy(update={"rubrics": [Rubric(description=text) for text in rubrics]})
    for pasted in (PADDED["the page"], " ".join(rubrics), "\n".join(f"{n}. {text}" for n, text in enumerate(rubrics))):
        assert (await default_judge.compare(question, pasted, right)).winner == 1


async def test_the_end_of_a_long_passage_is_read():
    filler = "tickets cost two euros and dogs travel free, " * 120
    question = QUESTION.model_copy(update={"rubrics": QUESTION.rubrics[1:]})
    judge = build(JudgeSettings(model="cross-encoder/ms-marco-MiniLM-L6-v2"), None)
    assert (await judge.compare(question, filler, filler + LENGTH.lower())).winner == 1


async def test_without_rubrics_repeating_the_question_earns_nothing(default_judge):
    assert (await default_judge.compare(Question(id="", query=QUESTION.query), QUESTION.query, GOOD)).winner is None


async def test_with_focus_saying_less_is_no_way_to_win(judges):
    assert (await judges[True].compare(QUESTION, CAUSE, GOOD)).winner == 1
    assert (await judges[True].compare(QUESTION, "No.", PADDED["the page"])).winner == 1
    assert (await judges[True].compare(QUESTION, "No.", OTHER)).winner is None


async def test_it_runs_on_the_device_that_is_set_and_reads_all_rubrics_at_once():
    settings, passes = JudgeSettings(backend="local", model="cross-encoder/ms-marco-MiniLM-L6-v2"), []
    with pytest.raises(ServiceError, match=r"finds no cuda:99.*local\.device"):
        build(settings, None, "cuda:99")
    judge = build(settings, None, "cpu")
    judge._model._model.register_forward_hook(lambda *_: passes.append(1))
    assert (list((await judge.grade(QUESTION, CAUSE)).scores), passes) == ([1, 0], [1])
