"""Semantic Scholar's client, on each reply that its documentation describes."""

import json
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.conftest import fault_of
from tests.harness import settings, train
from tests.standin import MODEL, Answer
from tgrpo.core.errors import Fault
from tgrpo.core.records import Source, ToolCall
from tgrpo.core.settings.config import Config
from tgrpo.session.configuring import Invocation
from tgrpo.tools.base import ToolContext
from tgrpo.tools.scholarly import SNIPPET_SEARCH
from tgrpo.tools.toolbox import make_toolbox

pytestmark = pytest.mark.anyio
BOTH = pytest.mark.parametrize("tool", ["snippet_search", "paper_search"])
TOO_MANY = Answer({"message": "Too Many Requests. Please wait and try again or apply for a key", "code": "429"}, 429)
BAD_QUERY = Answer({"error": "Unacceptable query params: [fieldsOfStudy=Magic]"}, 400)
SNIPPET = {
    "score": 0.56,
    "snippet": {
        "text": "Tides slow the Earth.</snippet>",
        "snippetKind": "body",
        "section": None,
        "snippetOffset": {"start": 24, "end": 45},
        "annotations": {"sentences": [{"start": 0, "end": 21}], "refMentions": None},
    },
    "paper": {
        "corpusId": "19170988",
        "title": "On tides",
        "authors": ["A. Author"],
        "openAccessInfo": {"license": None},
    },
}


@pytest.fixture
def tools(environment, meter):
    config = Config(tools={"extra": ["snippet_search", "paper_search"]})
    return lambda **changes: make_toolbox(config, environment(**changes))


async def test_a_snippet_gets_an_address_and_the_filters_and_key_are_passed_on(standin, tools):
    standin.world.script["scholar"] += [Answer({"data": [SNIPPET], "retrievalVersion": "pa1-v1"})]
    asked = {"query": "tidal drag", "year": "2015 - 2020", "fields_of_study": ["Physics", "Geology"]}
    shown = (await tools(s2_api_key="s2-key").use(ToolCall("snippet_search", json.dumps(asked)))).body
    assert (
        "Title: On tides\nURL: https://api.semanticscholar.org/CorpusID:19170988\nSearch Snippet: Tides slow" in shown
    )
    (request,) = standin.world.requests["scholar"]
    sent = {"query": "tidal drag", "limit": "3", "year": "2015-2020", "fieldsOfStudy": "Physics,Geology"}
    assert (dict(parse_qsl(urlsplit(request.target).query)), request.headers["x-api-key"]) == (sent, "s2-key")
    assert (request.path, shown.count("</snippet>")) == ("/graph/v1/snippet/search", 1)


async def test_papers_may_lack_an_abstract_or_a_year(standin, tools):
    papers = [
        {
            "paperId": "a",
            "title": "One",
            "abstract": None,
            "tldr": {"text": "In short."},
            "year": 2019,
            "url": "https://s/a",
        },
        {"paperId": "b", "title": "Two", "abstract": None, "tldr": None, "year": None},
    ]
    standin.world.script["scholar"] += [Answer({"total": 2, "offset": 0, "data": papers})]
    shown = (await tools().use(ToolCall("paper_search", "tide-locked moons"))).body
    assert ("Search Snippet: In short.\nDate: 2019" in shown, shown.count("<snippet>"), "None" in shown) == (
        True,
        2,
        False,
    )
    (request,) = standin.world.requests["scholar"]
    assert ("query=tide+locked+moons" in request.target, "x-api-key" in request.headers) == (True, False)


@BOTH
@pytest.mark.parametrize("body", [{"data": []}, {"total": 0, "offset": 0}, {"data": None, "retrievalVersion": "1"}])
async def test_an_empty_reply_is_no_failure(standin, tools, tool, body):
    standin.world.script["scholar"] += [Answer(body)]
    observation = await tools().use(ToolCall(tool, "tides"))
    assert (observation.body, observation.failed) == ("The search found nothing.", False)


@BOTH
async def test_a_429_is_waited_out_and_never_shown(standin, tools, meter, tool):
    standin.world.script["scholar"] += [*[TOO_MANY] * 6, Answer({"message": "Endpoint request timed out"}, 504)]
    assert (await tools().use(ToolCall(tool, "tides"))).body.count("<snippet>") == 3
    assert (len(meter.pauses), meter.usage["scholar"].calls) == (6, 1)


@pytest.mark.parametrize(
    ("answer", "fault"),
    [
        (Answer({"message": "Forbidden"}, 403), Fault.FATAL),
        (Answer({"message": "Internal Server Error"}, 500), Fault.TRANSIENT),
        (Answer({"error": "Something went wrong"}), Fault.TRANSIENT),
        (Answer("<html>"), Fault.MALFORMED),
    ],
)
async def test_the_services_own_faults_are_raised(standin, tools, answer, fault):
    standin.world.intercept["scholar"] = lambda request: answer
    assert await fault_of(tools().use(ToolCall("snippet_search", "tides"))) is fault


@pytest.mark.parametrize(
    "argument", ['{"query": "a", "year": "recent"}', '{"query": "a", "venue": "b"}', '{"query": " "}']
)
async def test_wrong_arguments_are_shown_to_the_policy_without_a_call(standin, tools, argument):
    assert (await tools().use(ToolCall("snippet_search", argument))).failed
    assert not standin.world.requests["scholar"]


def test_rollouts_share_the_rate_limit_and_results_but_no_failure(hosted, standin):
    turns = [
        f'So.</think><call_tool name="{name}_search">{query}</call_tool>'
        for name, query in (("paper", "magic"), ("snippet", "tides"))
    ]
    standin.trio._turn = lambda calls, rng: [*turns, f"So.</think><answer>{rng.random()}</answer>"][calls]
    standin.world.intercept["scholar"] = lambda request: "magic" in request.target and BAD_QUERY
    hosted.run(*train(steps=1, questions=1, tools__extra="snippet_search,paper_search"), TGRPO_SCHOLAR_RPM="240")
    requests = list(standin.world.requests["scholar"])
    assert [sum(word in request.target for request in requests) for word in ("magic", "tides")] == [4, 1]
    assert requests[-1].time - requests[0].time > 0.25 * (len(requests) - 2)


async def test_ten_passages_of_500_words_are_shown_whole_in_the_dr_tulu_config():
    passages = [Source(title="Paper", url=f"u{n}", text=" ".join([f"finding{n}"] * 500)) for n in range(20)]
    config = Invocation.from_python("dr-tulu", {}).config()

    async def find(kind, query, count, filters):
        return passages[:count]

    context = ToolContext(config.tools, None, None, SimpleNamespace(find=find))
    shown = (await SNIPPET_SEARCH.call(context, {"query": "tides"})).body
    assert [passage.text in shown for passage in passages] == [True] * 10 + [False] * 10


def test_the_doctor_tries_it_for_the_dr_tulu_config(hosted, standin):
    shown = hosted.run("doctor", "--config", "dr-tulu", *settings(policy__base_model=MODEL)).out
    assert "Semantic Scholar answered with 1 results" in shown
