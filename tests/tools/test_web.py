"""The search and reader clients against the stand-in, with each service's documented errors."""

import os

import pytest

from tests.conftest import fault_of
from tests.standin import Answer
from tests.standin.world import refusal
from tgrpo.core.errors import Fault
from tgrpo.core.records import ToolCall
from tgrpo.core.scrubbing import scrub
from tgrpo.core.settings.config import Config
from tgrpo.core.settings.environment import load_environment
from tgrpo.tools.jina import KNOWN_PAGE
from tgrpo.tools.toolbox import make_toolbox

pytestmark = pytest.mark.anyio
SEARCH, BROWSE = ToolCall("google_search", "tides"), ToolCall("browse_webpage", "https://example.org/a?b=1")


@pytest.fixture
def tools(standin, environment, meter):
    def make(search="deepseek", **changes):
        others = {"tgrpo_serper_url": f"{standin.url}/serper", "tgrpo_searxng_url": f"{standin.url}/searxng/"}
        return make_toolbox(Config(tools={"search": search}), environment(serper_api_key="k", **others | changes))

    return make


@pytest.mark.parametrize("provider", ["deepseek", "serper", "searxng"])
async def test_search_survives_a_passing_fault(standin, tools, provider):
    standin.world.script["search"] += [refusal(503), refusal(429), Answer("<html>")]
    observation = await tools(provider).use(ToolCall("google_search", "tides " * 100))
    assert (observation.body.count("<snippet>"), observation.failed) == (3, False)
    assert "URL: https://example.org/" in observation.body


@pytest.mark.parametrize(
    ("provider", "answer", "fault"),
    [
        ("deepseek", refusal(401), Fault.FATAL),
        ("deepseek", refusal(400), Fault.FATAL),
        ("deepseek", refusal(402), Fault.FATAL),
        ("deepseek", refusal(500), Fault.TRANSIENT),
        ("serper", refusal(400, message="Not enough credits"), Fault.FATAL),
        ("searxng", refusal(403), Fault.FATAL),
        ("searxng", Answer({"results": [], "unresponsive_engines": [["google", "timeout"]]}), Fault.TRANSIENT),
    ],
)
async def test_a_providers_fault_never_reaches_the_policy(standin, tools, provider, answer, fault):
    standin.world.script["search"] += [answer] * 9
    assert await fault_of(tools(provider).use(SEARCH)) is fault


async def test_a_refused_query_and_odd_results(standin, tools):
    odd = '{"results": [{"title": null, "summary": "cut \\ud83d", "date": "2020"}, 5]}'
    for status in (422, 500):
        standin.world.intercept["search"] = lambda request, status=status: b"tides" in request.body and refusal(status)
        assert (await tools().use(SEARCH)).failed
    standin.world.script["search"].append(Answer(odd))
    assert "Search Snippet: cut ?\nDate: 2020" in (await tools().use(SEARCH)).body


@pytest.mark.parametrize(
    "answer",
    [
        *map(refusal, (403, 422, 451)),
        Answer({"data": {"warning": "Target URL returned error 404: Not Found", "content": "Not found"}}),
        Answer("Title: x\n\nWarning: Target URL returned error 404\n\nMarkdown Content:\nGone"),
    ],
)
async def test_a_dead_page_is_an_observation(standin, tools, answer):
    standin.world.script["reader"].append(answer)
    assert (await tools().use(BROWSE)).failed
    asked = [request.target.removeprefix("/reader/") for request in standin.world.requests["reader"]]
    assert asked == [BROWSE.argument, KNOWN_PAGE]


async def test_a_page_that_breaks_the_reader_is_told_from_an_outage(standin, tools):
    standin.world.intercept["reader"] = lambda request: KNOWN_PAGE not in request.target and refusal(524)
    assert (await tools().use(BROWSE)).failed
    for status, fault in ((503, Fault.TRANSIENT), (403, Fault.FATAL), (401, Fault.FATAL), (402, Fault.FATAL)):
        standin.world.intercept["reader"] = lambda request, status=status: refusal(status)
        assert await fault_of(tools().use(BROWSE)) is fault


@pytest.mark.parametrize("url", ["file:///notes.txt", "https://example.org/../../../v1", "two words", "http://["])
async def test_what_is_no_web_address_is_not_sent(standin, tools, url):
    assert (await tools().use(ToolCall("browse_webpage", url))).failed
    assert not standin.world.requests["reader"]


async def test_only_a_services_own_proxy_is_used(standin, tools):
    os.environ["HTTP_PROXY"] = standin.url
    toolbox = tools(deepseek_search_proxy=standin.url.removeprefix("http://"))
    assert 2900 < len((await toolbox.use(BROWSE)).body) <= 3000
    await toolbox.use(SEARCH)
    proxied = {
        service: "proxied-host" in standin.world.requests[service][0].headers for service in ("search", "reader")
    }
    assert proxied == {"search": True, "reader": False}


@pytest.mark.parametrize(
    ("data", "is_shown"),
    [
        ({"warning": "This page maybe requiring CAPTCHA, please make sure you are authorized"}, False),
        ({"title": "Just a moment..."}, False),
        ({"title": "Sites requiring CAPTCHA", "warning": "This is a cached snapshot of the original page"}, True),
    ],
)
async def test_a_wall_against_robots_is_not_shown_as_the_page(standin, tools, data, is_shown):
    standin.world.script["reader"].append(
        Answer({"code": 200, "data": {"content": "Prove that you are human."} | data})
    )
    assert ("you are human" in (await tools().use(BROWSE)).body) == is_shown


async def test_serper_without_hits_is_no_results_in_one_call(standin, tools):
    standin.world.script["search"].append(Answer({"searchParameters": {"q": "tides"}, "credits": 1}))
    assert ((await tools("serper").use(SEARCH)).body, len(standin.world.requests["search"])) == (
        "The search found nothing.",
        1,
    )


async def test_another_programs_password_stays_in_a_page_and_our_own_key_does_not(standin, tools):
    os.environ |= standin.environment() | {"DB_PASSWORD": "postgres", "PLUGIN_TOKEN": "tok-0123456789abcdef"}
    load_environment()
    standin.world.script["reader"].append(
        Answer({"data": {"content": f"www.postgresql.org {os.environ['JINA_API_KEY']}"}})
    )
    assert "www.postgresql.org [hidden]" in (await tools().use(BROWSE)).body
    assert scrub("postgres tok-0123456789abcdef") == "postgres [hidden]"


@pytest.mark.parametrize("variable", ["jina_reader_https_proxy", "jina_https_proxy"])
async def test_the_recipes_other_names_for_the_readers_proxy(standin, tools, variable):
    await tools(**{variable: standin.url}).use(BROWSE)
    assert "proxied-host" in standin.world.requests["reader"][0].headers
