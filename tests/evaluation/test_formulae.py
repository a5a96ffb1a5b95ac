"""Each benchmark's arithmetic, on invented rows with scripted replies.

golden/benchmarks.jsonl holds what the original scorers gave for the same replies: ScholarQA's from astabench 0.5.4,
and HealthBench's and SimpleQA's from OpenAI's simple-evals, as packaged in nvidia-simple-evals 26.3.
"""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.conftest import file_with
from tests.harness import read_jsonl, write_jsonl
from tgrpo.core.errors import InputError
from tgrpo.core.intervals import mean_interval, never_certain, score_interval
from tgrpo.core.records import Entry, Question
from tgrpo.core.settings.config import Config, PriceSettings
from tgrpo.data.questions import read_questions
from tgrpo.evaluation.base import benchmark_name, benchmark_named
from tgrpo.evaluation.benchmarks.genetic_diseases import read_support
from tgrpo.evaluation.benchmarks.healthbench import CRITERION
from tgrpo.evaluation.benchmarks.researchqa import read_levels
from tgrpo.evaluation.benchmarks.scholarqa.scoring import read_ingredients, read_irrelevant
from tgrpo.evaluation.benchmarks.short_answers import read_equivalence
from tgrpo.evaluation.benchmarks.simpleqa import GRADING, read_grade
from tgrpo.evaluation.given_answers import read_given_answers
from tgrpo.evaluation.prompts import templates_in
from tgrpo.evaluation.summary import summary_of

pytestmark = pytest.mark.anyio
GOLDEN = read_jsonl(Path(__file__).parents[1] / "golden/benchmarks.jsonl")


class Scripted:
    """Stands for the queue, and reads the next scripted reply to each prompt as a worker would."""

    config = Config()

    def __init__(self, **replies):
        self.replies, self.asked = {name: list(listed) for name, listed in replies.items()}, []

    async def call(self, kind, place, request):
        self.asked.append(request)
        reply = self.replies[kind.name].pop(0)
        return kind.read(request, reply if isinstance(reply, str) else json.dumps(reply))


def golden(name):
    return pytest.mark.parametrize("case", [case for case in GOLDEN if case["benchmark"] == name])


async def scored(name, rows, entries, jobs):
    benchmark, file = benchmark_named(name), write_jsonl("rows.jsonl", rows)
    cases = benchmark.load(file, lambda path: read_questions(path, Config().data))
    results = [
        {"status": "scored" if entry.answer else "blank"} | await benchmark.score(jobs, case, entry)
        for case, entry in zip(cases, entries, strict=True)
    ]
    assert not any(jobs.replies.values())
    return results, summary_of(benchmark, results, {}, PriceSettings())


@golden("scholarqa")
async def test_scholarqa_matches_its_original_scorer(case):
    answers = write_jsonl("answers.jsonl", [{"id": "c", "response": {"sections": case["sections"]}}])
    entry = read_given_answers(answers, [Question(id="c", query="Why?")])["c"]
    row = {"case_id": "c", "question": "Why?", "ingredients": case["ingredients"]}
    (result,), _ = await scored("scholarqa", [row], [entry], Scripted(**case["replies"]))
    assert result == pytest.approx({"status": "scored", "score": sum(case["expected"].values()) / 4} | case["expected"])


async def test_in_scholarqa_an_uncited_section_and_an_invented_id_support_nothing():
    answer = '# A\n\n<cite id="S1">Tides turn.</cite> <cite id="S9">Seas boil.</cite>\n\n# B\n\nOne thing. Another.'
    claims = [{"supporting": [name], "non_supporting": [], "is_fully_supported": True} for name in ("S1", "S9")]
    jobs = Scripted(
        ingredients=[{"scores": [{"criteria_idx": 2, "score": 1}, {"criteria_idx": 1, "score": 2}]}],
        irrelevant_paragraphs=[{"irrelevant_paragraphs": [{"answer_text": "One thing. Another."}]}],
        cited_claims=[{"claims": claims}],
    )
    row = {"question": "Why?", "ingredients": [{"criterion": "A", "weight": 3}, {"criterion": "B", "weight": 1}]}
    entry = Entry(answer=answer, sources={"S1": "Title: T\nURL: u\nSearch Snippet: The moon pulls."})
    (result,), _ = await scored("scholarqa", [row], [entry], jobs)
    terms = {
        "ingredient_recall": 7 / 8,
        "answer_precision": 1 / 2,
        "citation_recall": 1 / 4,
        "citation_precision": 1 / 2,
    }
    assert result == {"status": "scored", "score": sum(terms.values()) / 4} | terms


@golden("healthbench")
async def test_healthbench_matches_its_original_scorer(case):
    rows = [
        {
            "prompt_id": str(number),
            "prompt": [{"role": "user", "content": f"Is {number} bad?"}],
            "rubrics": [{"criterion": f"Says {k}.", "points": points} for k, points in enumerate(row["points"])],
        }
        for number, row in enumerate(case["rows"])
    ]
    jobs = Scripted(criterion=[{"criteria_met": met} for row in case["rows"] for met in row["met"]])
    results, summary = await scored("healthbench", rows, [Entry(answer="No.")] * len(rows), jobs)
    assert [result["score"] for result in results] == pytest.approx([row["score"] for row in case["rows"]])
    assert summary["score"] == pytest.approx(case["mean"])


@golden("simpleqa")
async def test_simpleqa_matches_its_original_scorer(case):
    rows = [{"problem": f"Who {number}?", "answer": "Ada"} for number, _ in enumerate(case["letters"])]
    _, summary = await scored("simpleqa", rows, [Entry(answer="Bo")] * len(rows), Scripted(simpleqa=case["letters"]))
    assert {name: summary[name] for name in case["expected"]} == pytest.approx(case["expected"])


@pytest.mark.parametrize("name", ["2wiki", "webwalkerqa"])
async def test_short_answers_in_their_published_layout(name):
    truths = ['["New York", "NYC"]', "Ada Lovelace", "1815"]
    rows = [{"messages": [{"role": "user", "content": f"{n}?"}], "ground_truth": t} for n, t in enumerate(truths)]
    jobs = Scripted(equivalence=[{"correct": True}, "reasoning: Alike.\ncorrect: yes"])
    _, summary = await scored(name, rows, [Entry(answer="nyc"), Entry(answer="Lovelace"), Entry()], jobs)
    assert (summary["accuracy"], summary["exact_match"], summary["f1"]) == pytest.approx((2 / 3, 1 / 3, 5 / 9))
    assert (summary["blank"], "New York / NYC" in jobs.asked[0].text) == (1, True)


async def test_researchqa_is_a_mean_over_items_and_then_over_questions():
    rows = [
        {
            "id": f"r{count}",
            "query": f"Secret {count}?",
            "rubric": [{"rubric_item": f"Has {k}?", "type": ["Other"]} for k in range(count)],
        }
        for count in (12, 2)
    ]
    jobs = Scripted(researchqa=[{"ratings": ["Completely"] * 10}, "Not at all\nModerately", "1. Barely\n2. mostly."])
    results, summary = await scored("researchqa", rows, [Entry(answer="So.")] * 2, jobs)
    assert ([result["coverage"] for result in results], summary["coverage"]) == (
        [10.5 / 12, 0.5],
        (10.5 / 12 + 0.5) / 2,
    )
    assert not any("Secret" in asked.text for asked in jobs.asked)


async def test_genetic_diseases_pools_claims_and_ignores_points():
    shared = [{"name": "synthesis", "criterion": "Weighs it.", "points": 9}, {"name": "consistency", "criterion": "C"}]
    file_with("question_types.json", json.dumps({"aso": {"template": "Can {variant} be treated?", "rubrics": shared}}))
    row = {"variant": "c.1A>G", "question_type": "aso", "rubrics": [{"name": "correct_answer", "criterion": "Yes."}]}
    answer = '<cite id="S1">A.</cite> <cite id="S1,S2">B.</cite> <cite id="S7">C.</cite>'
    jobs = Scripted(
        criterion=[{"criteria_met": False}, {"criteria_met": True}],
        source_support=[{"claims": [{"is_supported": each} for each in said]} for said in ([True, False], [True])],
    )
    (result,), _ = await scored("genetic-diseases", [row], [Entry(answer=answer, sources={"S1": "x", "S2": "y"})], jobs)
    assert result == {"status": "scored", "score": 0.5, "synthesis": 0, "correct_answer": 1, "consistency": 0.5}
    assert "Can c.1A>G be treated?" in jobs.asked[0].text


@pytest.mark.parametrize(
    ("reply", "grade"),
    [("CORRECT", "correct"), ("INCORRECT", "incorrect"), ("C: NOT_ATTEMPTED", "not attempted"), ("**A**", "correct")],
)
def test_a_grade_is_read_by_its_word_and_not_by_its_first_capital(reply, grade):
    assert read_grade(reply) == grade


@pytest.mark.parametrize(
    ("read", "reply"),
    [
        (read_grade, "I cannot say."),
        (read_grade, "A or B"),
        (read_equivalence, "correct: yes or no"),
        (read_levels, "Mostly"),
        (read_levels, "Mostly\nSomewhat"),
        (read_support, '{"claims": [{"is_supported": true}]}'),
        (read_ingredients, '{"scores": [{"criteria_idx": 1, "score": 2}, {"criteria_idx": 1, "score": 0}]}'),
        (read_ingredients, '{"scores": [{"criteria_idx": 1, "score": 2}, {"criteria_idx": 2, "score": 3}]}'),
        (CRITERION.read, '{"criteria_met": "partly"}'),
    ],
)
def test_an_unclear_reply_is_a_failure_and_not_a_zero(read, reply):
    with pytest.raises(ValueError, match=r"\w"):
        read(reply, 2)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["score", "criteria_idx", "is_supported", "answer_text"]), inner)
    ),
)


@given(JSON)
def test_a_reader_gives_a_value_or_a_value_error(value):
    reply = json.dumps(
        dict.fromkeys(["grade", "correct", "ratings", "claims", "scores", "irrelevant_paragraphs"], value)
    )
    for read in (read_grade, read_equivalence, read_levels, read_support, read_ingredients, read_irrelevant):
        try:
            reading = read(reply, 1)
        except ValueError:
            continue
        assert isinstance(reading, str | bool | list)


@given(st.lists(st.sampled_from([0, 1]), min_size=1) | st.lists(st.sampled_from([0, 0.3, 1]), min_size=1, max_size=4))
def test_an_interval_holds_its_mean(values):
    found = score_interval(values)
    assert 0 <= found.low <= found.mean + 1e-9
    assert found.mean - 1e-9 <= found.high <= 1 + 1e-9


def test_the_interval_of_a_share_is_wilsons():
    from scipy.stats import binomtest

    for hits in (0, 7, 20):
        found, theirs = (
            score_interval([1] * hits + [0] * (20 - hits)),
            binomtest(hits, 20).proportion_ci(method="wilson"),
        )
        assert (found.low, found.high) == pytest.approx(tuple(theirs), abs=1e-6)


def test_a_few_equal_scores_do_not_look_certain():
    from scipy.stats import binomtest

    assert never_certain(mean_interval([1] * 4), 4).low == pytest.approx(binomtest(4, 4).proportion_ci().low)
    assert score_interval([0.5] * 4).low < 0.25 < 0.49 < score_interval([0.5] * 400).low


async def test_an_official_prompt_is_parsed_and_filled_but_never_run():
    source = 'raise SystemExit\nT = """Q: {question} T: {target} P: {predicted_answer} {{x}}""".strip()\nOTHER = "{a}"'
    jobs, templates = Scripted(simpleqa=["A"]), templates_in(file_with("official.py", source), [GRADING, CRITERION])
    assert await GRADING.ask(jobs, templates, "Who?", "Ada", "{target}") == "correct"
    assert jobs.asked[0].text == "Q: Who? T: Ada P: {target} {x}"
    with pytest.raises(InputError, match="not valid Python"):
        templates_in(file_with("broken.py", "T = ("), [GRADING])


def test_names_are_found_however_they_are_written():
    written = ["SimpleQA", "ScholarQA-CS2", "genetic_diseases", "research_qa", "DRB", "mine.csv"]
    assert list(map(benchmark_name, written)) == [
        "simpleqa",
        "scholarqa",
        "genetic-diseases",
        "researchqa",
        "race",
        None,
    ]
