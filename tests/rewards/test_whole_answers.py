"""Answers are judged whole or not at all, and a judge that picks a position gives no signal."""

import asyncio
import os
import random
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tgrpo
from tests.conftest import QUESTION
from tests.harness import train
from tests.standin import Answer
from tests.standin.judges import chat_reply
from tgrpo.core.errors import TOO_LONG, Misconfigured, Stopped
from tgrpo.core.records import Entry, Grade, ListVerdict, Verdict
from tgrpo.core.settings.config import Config
from tgrpo.evaluation.benchmarks.deep_research.fact import Support
from tgrpo.evaluation.benchmarks.deep_research.scoring import _support
from tgrpo.rewards.evolution import Rubrics
from tgrpo.rewards.jobs import CONTRAST, GRADE, LIST, MATCH, SCORE
from tgrpo.rewards.judging.calls import grade_answer, play_match
from tgrpo.rewards.judging.groups import judge_group
from tgrpo.rewards.judging.sources import check_citations
from tgrpo.rewards.scoring import score_group
from tgrpo.training.estimate import estimate
from tgrpo.training.rubrics import RubricBook

CHAT = {"judge.backend": "openai", "judge.model": "m"}
PROSE = "The ferry crosses the river twice an hour, except when the weather forbids it. "
OVER_THE_WINDOW = Answer({"detail": {"error_type": "max_tokens_exceeded"}}, 400)


def report(middle, size=51_200):
    half = PROSE * (size // 2 // len(PROSE))
    return f"{half}{middle} {half}".strip()


@pytest.fixture
def in_process(standin, tmp_path):
    os.environ.update(standin.environment() | {"XDG_CACHE_HOME": str(tmp_path / "cache")})


def jobs_of(answering, **config):
    """Jobs without a queue: `answering` takes a kind, a place and a request."""

    async def call(kind, place, request):
        return score_group(jobs.config.reward, request) if kind is SCORE else answering(kind, place, request)

    jobs = SimpleNamespace(call=call, config=Config.model_validate(config))
    return jobs


def entries(answers):
    async def entry(slot):
        return Entry(answer=answers[slot])

    return entry


@pytest.mark.parametrize("judge", [{}, CHAT], ids=["jev", "chat"])
def test_long_reports_are_read_whole_and_one_that_cannot_be_is_left_out(in_process, standin, judge):
    standin.world.intercept["judge"] = lambda request: b"endless" in request.body and OVER_THE_WINDOW
    pair = [report("[[q=-3.00 #a]]"), report("[[q=+3.00 #b]]")]
    groups = [{"query": "Why?", "answers": answers} for answers in (pair, ["An endless report.", "Short."])]
    whole, left_out = tgrpo.rank(groups, settings=judge)
    assert (whole.rewards, left_out.rewards, left_out.skipped.startswith(TOO_LONG)) == ([0, 1], None, True)
    assert any(all(answer.encode() in r.body for answer in pair) for r in standin.world.requests["judge"])
    with pytest.raises(Stopped, match=r"No group could be judged.*max_tokens_exceeded"):
        tgrpo.rank(groups[1:], settings=judge)


@pytest.mark.anyio
@pytest.mark.parametrize("backend", ["jev", "chat"])
async def test_a_report_of_100_kb_is_graded_whole(standin, judge, backend):
    await judge(backend).grade(QUESTION, long := report("The fact.", 102_400))
    assert long.encode() in standin.world.requests["judge"][0].body


def test_a_server_that_truncates_gives_no_reward_and_stops_a_trainer_in_the_end(in_process, standin):
    standin.world.intercept["judge"] = lambda _: Answer(chat_reply('{"winners": [1]}', prompt_tokens=2048))
    pair = [report("One."), report("Two.")]
    with tgrpo.TournamentReward(settings=CHAT) as reward:
        assert reward(prompts=["Why?"] * 2, completions=pair) == [None, None]
        with pytest.raises(Stopped, match="read only 2,048 tokens"):
            reward(prompts=[f"Why {n // 2}?" for n in range(14)], completions=pair * 7)


@pytest.mark.slow
def test_training_leaves_out_a_group_that_is_too_long_and_stops_if_all_are(hosted, standin):
    hosted.write_questions(2)
    standin.world.intercept["judge"] = lambda _: OVER_THE_WINDOW
    assert TOO_LONG in hosted.run(*train(steps=1), status=3).err
    standin.world.intercept["judge"] = lambda request: b"topic 1?" in request.body and OVER_THE_WINDOW
    hosted.run(*train(steps=1))
    (step,) = hosted.metrics()
    assert (step["reward/skipped_groups"], step["reward/too_long_groups"]) == (1, 1)
    standin.world.intercept["judge"] = lambda _: OVER_THE_WINDOW
    assert "Nothing was learned in the last 3 steps" in hosted.run(*train(steps=9), status=3).err


def test_a_stored_verdict_on_cut_answers_is_not_served():
    def answering(kind, place, request):
        is_stored = place == "here"
        if kind is MATCH:
            return Verdict(winner=int(not is_stored), truncated=is_stored)
        return Grade(scores=[not is_stored], truncated=is_stored)

    assert (
        asyncio.run(
            play_match(jobs_of(answering), "here", QUESTION, (0, 1), (Entry(answer="a"), Entry(answer="b")))
        ).winner
        == 1
    )
    assert asyncio.run(grade_answer(jobs_of(answering), "here", QUESTION, "a")).scores == (1,)


def test_every_claim_is_checked():
    entry = Entry(answer="".join(f'<cite id="S1">Claim {n}.</cite>' for n in range(130)), sources={"S1": "A page."})
    jobs = jobs_of(lambda *_: Grade(scores=[1, 1]))
    assert len(asyncio.run(check_citations(jobs, "", QUESTION, entry)).claims) == 130


def test_a_page_that_is_too_long_is_checked_in_parts():
    def answering(kind, place, request):
        if len(request.page) > 30_000:
            raise Misconfigured(TOO_LONG)
        return Support(results=["supported" if fact in request.page else "unsupported" for fact in request.statements])

    checking = _support(jobs_of(answering), report("It froze.", 200_000), ["It froze.", "It sank."])
    assert asyncio.run(checking) == ["supported", "unsupported"]


def test_a_rubric_writer_and_a_listwise_judge_are_shown_fewer_answers_and_never_less_of_one():
    answers, shown = [report(f"Fact {n}.") for n in range(8)], {CONTRAST: [], LIST: []}

    def answering(kind, place, request):
        if kind is GRADE:
            return Grade(scores=[1])
        texts = request.answers if kind is LIST else [answer for answer in answers if answer in request.text]
        if len(texts) > 4:
            raise Misconfigured(TOO_LONG)
        shown[kind].append(texts)
        return ListVerdict(scores=list(map(answers.index, texts))) if kind is LIST else Rubrics(rubrics=())

    jobs = jobs_of(answering, rubrics={"evolve": True}, reward={"schedule": "listwise"})
    group = asyncio.run(RubricBook(jobs, []).judge("", QUESTION, 8, entries(answers)))
    assert shown[CONTRAST] == [answers[:4]]
    assert group.score.tournament == pytest.approx([n / 7 for n in range(8)], abs=1e-6)


@settings(max_examples=500)
@given(
    st.sampled_from(["round_robin", "knockout", "elo", "sparse", "listwise", "listwise"]),
    st.fixed_dictionaries(
        {
            "method": st.sampled_from(["pairwise", "mixture"]),
            "verdicts": st.sampled_from(["hard", "soft"]),
            "repeats": st.integers(1, 5),
        }
    ),
    st.lists(st.sampled_from(["", *(letter * 400 for letter in "abcdefg")]), min_size=2, max_size=8),
    st.sampled_from([0, 1, -1]),
    st.sampled_from([None, 900, 1100]),
    st.integers(0, 1000),
)
def test_one_position_gives_no_signal_at_any_size_under_any_schedule(schedule, reward, answers, position, limit, seed):
    draws = random.Random(seed)

    def answering(kind, place, request):
        if kind is LIST:
            scores = [draws.randint(0, 4)] * len(request.answers)
            scores[position] = draws.randint(5, 10)
            return ListVerdict(scores=scores)
        verdict = Verdict(winner=abs(position), p_first=abs(abs(position) - draws.uniform(0.51, 1)))
        return verdict if kind is MATCH else Grade(scores=[1])

    jobs = jobs_of(
        answering, reward=reward | {"schedule": schedule}, judge={"max_input_tokens": limit}, policy={"seed": seed}
    )
    score = asyncio.run(judge_group(jobs, "", QUESTION, len(answers), entries(answers))).score
    assert len({value for answer, value in zip(answers, score.advantages, strict=True) if answer}) <= 1


@pytest.mark.parametrize(("size", "calls"), [(2, 2), (3, 3), (8, 28)])
def test_the_forecast_counts_the_calls_that_a_group_takes(size, calls):
    asked = []
    jobs = jobs_of(lambda *call: asked.append(call) or Verdict(winner=0), rollout={"group_size": size})
    score = asyncio.run(judge_group(jobs, "", QUESTION, size, entries("abcdefgh"))).score
    assert (len(asked), estimate(jobs.config, 1, {}).matches, score.no_signal) == (calls, 8 * calls, "one_position")
