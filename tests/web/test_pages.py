"""The viewer and the report, in a real browser."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from tests.agents import plain_agent
from tests.agents.test_grounded import ABSTAINED, QUOTED, rows
from tests.browser import CHROMIUM, browser_page, has_chinese_font
from tests.harness import read_jsonl, start_viewer, train, write_jsonl
from tests.rewards.test_evidence import judge_reads  # noqa: F401
from tests.standin.world import refusal
from tgrpo.web.viewer import report

HOSTILE = "潮汐是什么？</script><script>window.pwned = 1</script><img src=x onerror='window.pwned = 1'>"
NAME = "<img src=x onerror=window.pwned=1> #?%41"
DRAW = """(character) => {
    const context = Object.assign(document.createElement("canvas"), {width: 40, height: 40}).getContext("2d");
    context.font = "30px " + getComputedStyle(document.body).fontFamily;
    context.fillText(character, 2, 32);
    return context.canvas.toDataURL();
}"""
expect.set_options(timeout=60_000)


@pytest.fixture
def page(hosted, standin):
    """Every text holds markup, and every answer an image. No page may run the one, or load the other."""
    if not CHROMIUM:
        pytest.skip("Chromium is not on PATH")
    write_jsonl("datasets/train.jsonl", [{"query": f"{HOSTILE} n{n}", "rubrics": [HOSTILE]} for n in range(8)])
    standin.trio.answer_words = 3
    standin.trio.answer_suffix = f"\n\n**Bold** ![i]({standin.url}/image) [go](javascript:window.pwned=1) {HOSTILE}"
    with browser_page(offline=False) as page:
        problems = []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: "Failed to load" in message.text or problems.append(message.text))
        page.on("request", lambda request: request.resource_type in ("document", "fetch") or problems.append(request))
        yield page
        assert (problems, page.evaluate("window.pwned")) == ([], None)


def is_whole(page, selector):
    """Waits for a page, and checks that it fits a phone and has made nothing of markup."""
    expect(page.locator(selector).first).to_be_visible()
    assert page.locator("main img, main script, a[href^=javascript]").count() == 0
    for width in (360, 1300):
        page.set_viewport_size({"width": width, "height": 800})
        page.wait_for_function("(width) => document.documentElement.scrollWidth <= width", arg=width, timeout=3000)
    return page.inner_text(selector)


def test_a_run_is_followed_to_its_end_and_read_down_to_its_tokens_and_voted_on(hosted, standin, page):
    page.goto(start_viewer(hosted)[1])
    expect(page.locator("main")).to_contain_text("There is no run in outputs yet")
    page.evaluate("window.isTheFirstLoad = true")
    standin.world.script["events"] += [refusal(503)] * 10_000  # so that the first step cannot commit
    training = hosted.start(*train(steps=2))
    page.click("td a:text-is('run')")
    expect(page.locator("#latest tbody tr")).to_contain_text(["not committed yet"] * 2)
    assert "0 of 2 steps" in is_whole(page, ".tiles")
    standin.world.script["events"].clear()
    expect(page.locator(".tiles")).to_contain_text("finished")
    expect(page.locator("#latest tbody tr")).to_have_count(4)
    assert "tgrpo view" in training.ends_with(0).err
    assert is_whole(page, "figure")

    page.click("text=All groups")
    page.fill("[name=q]", "汐是 n3")
    page.keyboard.press("Enter")
    expect(page.locator("#groups")).to_contain_text("1 of 4 groups")
    page.click("#groups tbody a")
    assert is_whole(page, ".question") == f"{HOSTILE} n3"
    assert (page.inner_text(".prose strong"), page.inner_text(".prose").endswith(HOSTILE)) == ("Bold", True)
    page.click(".cell.won")
    assert "probabilities" in (match := is_whole(page, "#match"))
    assert "cannot confirm" not in match
    assert any("</answer>" not in text and "<b>" in text for text in page.locator("#match .text").all_text_contents())
    page.click(".answer a:text-is('Trajectory')")
    assert "<call_tool" in is_whole(page, ".message.assistant")
    page.click("text=Tokens, by training")
    assert is_whole(page, ".tokens").count("潮汐是什么？") == 2
    page.focus(".tokens")
    page.keyboard.press("ArrowRight")
    assert "logprob -" in page.inner_text(".readout")
    for _ in range(4):
        page.go_back()
    expect(page.locator("#groups")).to_contain_text("1 of 4 groups")

    page.click("text=Check the judge")
    for number, key in enumerate("abt", 1):
        assert "won" not in is_whole(page, "#ballot")
        page.keyboard.press(key)
        expect(page.locator("#agreement")).to_contain_text(f"of your {number} vote")
    page.keyboard.press("u")
    expect(page.locator("#agreement")).to_contain_text("in 2 of your 2 votes")
    assert [row["preferences"] for row in read_jsonl("outputs/run/votes.jsonl")] == [[[0, 1, 1]], [[0, 1, 2]]]
    audited = hosted.run("audit", "--labels", "outputs/run/votes.jsonl", "--json").out
    assert page.inner_text("#agreement .tile b").startswith(f"{json.loads(audited)['pairs_agreed']['mean']:.0%} ")
    assert page.evaluate("window.isTheFirstLoad")
    if has_chinese_font():
        assert page.evaluate(DRAW, "潮") != page.evaluate(DRAW, "汐")  # a missing font draws the same box for both


@pytest.mark.slow
def test_two_runs_are_compared_in_the_viewer_and_in_a_report(hosted, page, monkeypatch):
    write_jsonl("val.jsonl", [{"query": f"{HOSTILE} {n}", "answer": "yes"} for n in range(6)])
    first = hosted.start(*train(steps=3, name="a", validation__path="val.jsonl", validation__every=2))
    hosted.run(*train(name="b", validation__path="val.jsonl", reward__schedule="sparse", swanlab__project=HOSTILE))
    first.ends_with(0)
    hosted.run("eval", "run", "val.jsonl", "--checkpoint", "a")
    hosted.run_folder("b").rename(hosted.run_folder(NAME))
    viewer, address = start_viewer(hosted)
    for start in (address, Path(hosted.run("report", "a", NAME).out.strip()).resolve().as_uri()):
        page.goto(f"{start}#/")
        for name in ("a", NAME):
            page.get_by_label(f"Compare {name}", exact=True).check()
        page.click("text=Compare 2 runs")
        assert HOSTILE in is_whole(page, "#differences")
        differing = set(page.locator("#differences td:first-child").all_inner_texts())
        assert differing == {
            "run.max_steps",
            "reward.schedule",
            "reward.verdicts",
            "validation.every",
            "swanlab.project",
        }
        assert page.locator("figure").first.locator(".u-label").all_inner_texts() == ["step", "a", NAME]
        assert "exact_match" in page.inner_text("#evaluations")
        page.click(f"td a >> text={NAME}")
        assert is_whole(page, "main:has(.tiles) h1") == NAME
        page.click(".tabs >> text=Before and after")
        assert HOSTILE in is_whole(page, "main:has(select) a.wide")
        page.click("a.wide")
        assert is_whole(page, ".answer h3") == f"A: {NAME}, before training"
        expect(page.locator(".answer").nth(4)).to_be_visible()
        page.goto(f"{start}#/run/{quote(NAME, safe='')}/groups?q=n2")
        expect(page.locator("#groups")).to_contain_text("1 of 4 groups")
        page.click("#groups tbody a")
        page.click(".cell.won")
        assert is_whole(page, "#match")

    page.goto(f"{address}#/run/a/group/9/0")
    assert "Step 9 has no group" in is_whole(page, "[role=alert]")
    page.goto(f"{address}#/run/a")
    is_whole(page, "#latest a")
    viewer.kill()
    expect(page.locator("#connection")).to_contain_text("may be out of date")

    monkeypatch.setattr(report, "MAX_BYTES", 1)
    with ThreadPoolExecutor() as elsewhere:  # Playwright keeps an event loop running in this thread
        small = elsewhere.submit(report.write_report, report.reader_of([hosted.run_folder("a")]), [2]).result().as_uri()
    page.goto(f"{small}#/run/a/groups")
    assert "2 of the run's 6 groups" in is_whole(page, "#left-out")
    page.goto(f"{small}#/run/a/group/2/0/rollout/1?show=logprob")
    assert "<call_tool" in is_whole(page, ".tokens")


@pytest.mark.slow
def test_a_failing_agent_is_shown_behind_a_key(hosted, page, judge_reads):  # noqa: F811
    agent = ["--agent", f"{plain_agent.__file__}:fails_at_times"]
    hosted.run(*train(steps=1, questions=1, group=24, agent__timeout_seconds=4), *agent)
    Path("mine.py").write_text(f"def run(question, endpoint):\n    raise ValueError({HOSTILE!r})\n")
    hosted.run(*train(name="broken"), "--agent", "mine.py:run", status=3)
    address = start_viewer(hosted, TGRPO_VIEW_KEY="a-long-secret")[1]
    page.goto(f"{address}#/run/broken")
    page.fill("[type=password]", "a-long-secret")
    page.keyboard.press("Enter")
    stop = is_whole(page, ".stop")
    assert all(text in stop for text in (HOSTILE, "mend the agent", "tgrpo train --run-name broken"))
    page.goto(f"{address}#/run/run")
    page.click("#findings p:has-text('raises errors') a")
    page.click("#groups tbody a")
    page.click(".answer:has-text('agent error') a")
    assert "KeyError" in is_whole(page, ".traceback")


def test_unsupported_claims_are_marked_through_markdown(hosted, page):
    page.goto(start_viewer(hosted)[1])
    marked = "[...markClaims(markdown(text), claims).querySelectorAll('mark')].map((mark) => mark.textContent).join('')"
    text, claims = (
        "It is old. The **ferry (2)** sails at 9.\n\n- 潮汐很高",
        ["The ferry (2) sails at 9.", "潮汐很高", "*"],
    )
    assert page.evaluate(f"([text, claims]) => {marked}", [text, claims]) == "The ferry (2) sails at 9潮汐很高"
    for text in ('It <cite id="S1">sails</cite> at 9', "It sails [1, S2] at 9", "It [sails](page2) at 9"):
        assert page.evaluate(f"([text, claims]) => {marked}", [text, ["It sails at 9"]]) == text


@pytest.mark.slow
def test_a_group_shows_all_that_its_rewards_came_from(hosted, standin, page):
    hosted.run(*train(steps=1, questions=1, group=2, reward__schedule="knockout"))
    standin.trio.reply = lambda asked, rng: rng.choice([QUOTED, ABSTAINED])
    write_jsonl("datasets/grounded/train.jsonl", rows(4))
    hosted.run(*train(steps=1, questions=4, group=8, name="grounded"), "--config", "grace")
    address = start_viewer(hosted)[1]
    page.goto(f"{address}#/run/run/group/1/0")
    wins = is_whole(page, ".cell").split("–")[0]
    assert page.inner_text(".card:has-text('How the rewards add up') tbody td:nth-child(2)") == wins
    page.press(".cell", "Enter")
    expect(page.locator("#match")).to_be_focused()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator(".cell").first).to_be_focused()
    page.goto(f"{address}#/run/grounded/group/1/0")
    assert is_whole(page, ".answer:has-text('Its quote') .text") in QUOTED
    assert is_whole(page, ".answer:has-text('the passages are not enough')")


@pytest.mark.slow
def test_the_groups_that_moved_under_another_judge_are_listed_and_can_be_opened(hosted, standin, page):
    hosted.run(*train(steps=1))
    standin.judges.sharpness = -9
    hosted.run("rank", "run", "--judge", "openai:another", "--set", f"judge.instructions={HOSTILE}")
    for address in (start_viewer(hosted)[1], Path(hosted.run("report", "run").out.strip()).resolve().as_uri()):
        page.goto(f"{address}#/run/run/judge")
        shown = is_whole(page, "#rejudged")
        assert all(text in shown for text in ("judge.model = another", "2 of 2 groups are ranked otherwise", HOSTILE))
        page.click("#rejudged tbody a")
        expect(page.locator("main")).to_contain_text("Advantage")
