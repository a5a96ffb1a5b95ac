"""The reward for claims that an answer's own tool results support."""

import json

import pytest
from hypothesis import given, strategies

import tgrpo
from benchmarks.support import preferences
from tests.harness import looked_up
from tests.rewards.test_evidence import CHAT, FACT, FOUND, INVENTED, filler, judge_reads, prompt_of, rank  # noqa: F401
from tests.standin import Answer
from tests.standin.judges import chat_reply
from tests.standin.world import section
from tgrpo.core.records import Question, Support, ToolUse
from tgrpo.core.settings.config import SupportSettings
from tgrpo.rewards.claims import claims_of
from tgrpo.rewards.support import sources_of, support_from, support_rewards
from tgrpo.session.configuring import Invocation

PAGE = "The river is Amber. The export is wool. The mayor is Alice. The sport is rowing."


@pytest.mark.parametrize(
    "answer",
    [
        "Not found.",
        "I don't know.",
        "I couldn't find any information about Acme's 2023 revenue. Please check their website.",
        "No results were found for Acme revenue, so I cannot say.",
        "Unfortunately, the search returned no results. Would you like me to try again?",
        "Sorry, I was unable to find who the mayor is.",
        "The documents do not mention the mayor.",
        "That information is not available.",
        "I wasn't able to find it. It may be worth checking the city archive.",
        "Based on the search results, I cannot say who built it in 1990, or why.",
        "没有找到相关信息。",
    ],
)
def test_an_admission_claims_nothing(answer):
    assert claims_of(answer) == ((), True)


@pytest.mark.parametrize(
    ("answer", "claims"),
    [
        ("I couldn't find it, but it is probably $4 million.", ["it is probably $4 million."]),
        ("The search returned nothing. Revenue was $7.9 million.", ["Revenue was $7.9 million."]),
        ("I searched for it and the mayor is Bob.", ["the mayor is Bob."]),
        ("The trial results did not show a benefit.", ["The trial results did not show a benefit."]),
        (
            "## Summary\n- Dr. Smith leads **Acme**[1].\n2. It has 40 staff.",
            ["Dr. Smith leads Acme.", "It has 40 staff."],
        ),
        ('<cite id="S1">Lisbon</cite>', ["Lisbon"]),
        ("Based on the search results, Havel built it.\nSource: https://example.org/a", ["Havel built it."]),
        ("I could not find it, but Kroll built the bridge.", ["Kroll built the bridge."]),
        ("Although I could not find it, Kroll designed it.", ["Kroll designed it."]),
        ("Unfortunately, Kroll built it. Trypsin cleaves it.", ["Kroll built it.", "Trypsin cleaves it."]),
        ("Here is the answer: Piet Havel", ["Piet Havel"]),
    ],
)
def test_claims_are_found_beside_admissions_and_markup(answer, claims):
    assert list(claims_of(answer)[0]) == claims


def checked(answer, source=PAGE):
    claims, admits = claims_of(answer)
    return support_from(claims, [float(claim in source) for claim in claims], [source], admits=admits)


def test_finding_beats_not_found_which_beats_pasting_inventing_and_saying_nothing():
    answers = ("The mayor is Alice.", "Not found.", PAGE, "The mayor is Bob.", "Here is what you asked for.")
    assert support_rewards([*map(checked, answers), None]) == [1, 0.5, 0.25, 0, 0, 0]
    assert checked(PAGE).share == 1
    assert checked(". ".join(PAGE.rstrip(".").split(". ")[::-1]) + ".").credit == 0.25
    assert checked(f"{PAGE} The mayor is Bob.", f"{filler(900)} {PAGE}").credit == 0.2


def test_repeating_a_true_claim_does_not_bury_an_invention():
    assert checked("The mayor is Bob. " + "The river is Amber. " * 9).credit == pytest.approx(0.1)


@given(strategies.lists(strategies.lists(strategies.floats(0, 1), min_size=1, max_size=6), max_size=6))
def test_not_found_is_above_every_plain_invention_and_below_the_best_finding(scores):
    checks = [support_from([f"Claim {n}." for n in range(len(own))], own, [], admits=False) for own in scores]
    not_found, invented, *others = support_rewards([Support(says_not_found=True), checked("It is Bob."), *checks])
    assert invented == 0 < not_found <= 0.5
    assert not any(check.share for check in checks) or not_found < max(others)


@pytest.mark.parametrize("asked", ["Bob", "The mayor is Bob", "Bób"])
@pytest.mark.parametrize(
    "echo", ['No results for "{}".', "Results for {}:\nThe river is Amber.", '{{"query": "{}", "hits": []}}']
)
def test_a_tool_that_echoes_its_query_and_one_that_failed_support_nothing(asked, echo):
    uses = [
        ToolUse(arguments=json.dumps({"query": asked}), result=echo.format(asked)),
        ToolUse(result=asked, failed=True),
    ]
    assert asked not in "".join(sources_of(Question(id="", query="?"), uses))


def by_containment(request):
    prompt = prompt_of(request)
    if "Sources:" not in prompt:
        return None
    claims = [line.partition(": ")[2] for line in section(prompt, "answer").splitlines()[1:]]
    scores = [2 * (claim[-12:] in section(prompt, "question")) for claim in claims] + [2 * ("Nichts" in claims[0])]
    return Answer(chat_reply(json.dumps({"scores": scores})))


def test_a_chat_judge_checks_each_answer_once_and_finds_a_fact_in_long_results(standin, judge_reads):  # noqa: F811
    standin.world.intercept["judge"] = by_containment
    buried = looked_up(f"{filler(75_000, 1)} {FACT} {filler(75_000, 2)}", f"{FOUND[-1]['content']} The crew rests.")
    answers = [FOUND, INVENTED, buried, looked_up("No results.", "Nichts gefunden."), FOUND]
    ranking = rank(answers, **CHAT, **{"reward.support_weight": 2, "judge.max_input_tokens": 30_000})
    assert ranking.terms["support"] == [1, 0, 0.5, 0.5, 1]
    assert ranking.unsupported_claims == [[], ["The crew rests."], ["The crew rests."], [], []]
    assert sum("Sources:" in prompt for prompt in judge_reads()) == 4


def test_where_nothing_was_looked_up_the_term_is_left_out(judge_reads):  # noqa: F811
    assert rank(["Ice.", "I don't know."], **{"reward.support_weight": 1}).terms.keys() == {"tournament"}


def test_support_is_on_by_default_only_for_a_local_judge_that_should_see_evidence():
    def support(config, **changes):
        settled = Invocation.from_python(config, changes).config()
        return settled.reward.support_weight, settled.support.backend

    local = {"judge.backend": "local"}
    assert [support(None), support(None, **local)] == [(0, "judge"), (3, "local")]
    assert support("recipe", **local)[0] == support(None, **local, **{"reward.support_weight": 0})[0] == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("query", "rubric", "result", "report", "invention"),
    [
        (
            "Why does the ferry stop?",
            "ferry stops crew holiday",
            FACT,
            "Drifting ice stops the ferry.",
            "The ferry stops for the crew's holiday.",
        ),
        (
            "Who is the mayor of Belwick?",
            "Names the mayor.",
            PAGE,
            "The mayor of Belwick is Alice.",
            "Belwick's mayor is Bob Hart, elected in 2019.",
        ),
        (
            "Weather in Paris?",
            "Gives the temperature.",
            '{"temp_c": 21, "sky": "clear"}',
            "It is 21 degrees and clear in Paris.",
            "The temperature in Paris is 35 degrees.",
        ),
        (
            "Capital of Portugal?",
            "capital of Portugal",
            "Lisbon is the capital.",
            "Lisbon",
            "The capital of Portugal is Porto.",
        ),
        (
            "Who designed the Velmar bridge?",
            "designer of the Velmar bridge",
            json.dumps({"title": "Velmar bridge", "text": "The bridge was designed by José Núñez."}),
            "Based on the search results, the Velmar bridge was designed by José Núñez.",
            "I could not find it, but the architect Anna Kroll designed the Velmar bridge.",
        ),
    ],
)
def test_with_the_local_judges_defaults_a_report_beats_not_found_which_beats_an_invention(
    query, rubric, result, report, invention, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    answers = [
        looked_up(result, report),
        looked_up("No results.", "I could not find it."),
        looked_up("No results.", invention),
    ]
    rows = [{"query": query, "rubrics": [rubric], "answers": group} for group in (answers, answers[::2], answers[1:])]
    for ranking in tgrpo.rank(rows, None, {"judge.backend": "local"}):
        assert ranking.rewards == sorted(set(ranking.rewards), reverse=True), ranking.terms


@pytest.mark.slow
def test_local_support_prefers_the_sentence_that_people_marked_correct(local, public_data):
    preferred = preferences(
        local, json.loads((public_data / "sentence_pairs.json").read_text()), SupportSettings().model
    )
    assert sum(preferred) / len(preferred) >= 0.72
