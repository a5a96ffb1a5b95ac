"""The run report, in a real browser."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from tgrpo.web.report import groups
from tgrpo.web.report.page import write_report

from tests.browser import CHROMIUM, browser_page, has_chinese_font
from tests.harness import train, wait_until, write_jsonl
from tgrpo.training.validations import Validations
from tgrpo.web.viewer.findings import findings

HOSTILE = "潮汐是什么？</script><script>window.pwned = 1</script><img src=x onerror='window.pwned = 1'>"
HEALTHY = {"rollout/answer_chars": 1000, "rollout/search_calls": 3, "format/ok": 0.9, "reward/has_answer": 0.7}
DRAW = """(character) => {
    const context = Object.assign(document.createElement("canvas"), {width: 40, height: 40}).getContext("2d");
    context.font = "30px " + getComputedStyle(document.body).fontFamily;
    context.fillText(character, 2, 32);
    return context.canvas.toDataURL();
}"""


@pytest.fixture
def page():
    if not CHROMIUM:
        pytest.skip("Chromium is not on PATH")
    with browser_page() as page:
        yield page


def test_a_running_runs_report_opens_a_group_and_keeps_text_as_text(hosted, standin, page, monkeypatch):
    write_jsonl("datasets/train.jsonl", [{"query": f"{HOSTILE} {n}", "rubrics": [HOSTILE]} for n in range(8)])
    standin.trio.answer_suffix = HOSTILE
    process = hosted.start(*train(steps=1000, swanlab__project=HOSTILE))
    wait_until(
        lambda: (
            (hosted.run_folder() / "train.jsonl").exists()
            and (hosted.run_folder() / "train.jsonl").read_bytes().count(b"\n") >= 5
        )
    )
    file = hosted.folder / hosted.run("report", "run").out.strip()
    process.kill()

    requests, problems = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))
    page.goto(file.as_uri())
    assert "running" in page.inner_text("header")
    assert page.locator("figure svg").count() >= 4
    page.select_option("#step", "2")
    page.wait_for_selector("#question option:text-matches(' 3$')", state="attached")
    page.select_option("#question", "1")
    assert page.inner_text(".question") == f"{HOSTILE} 3"
    assert page.locator(".answer").count() == 4
    assert page.inner_text(".answer > .text").endswith(HOSTILE)
    page.click(".grid button")
    assert "shown before" in page.inner_text("#group")
    page.click(".answer summary")
    assert "<call_tool" in page.inner_text(".segment.policy")
    assert page.inner_text(".segment.tool").startswith("<tool_output>")
    assert page.evaluate("window.pwned") is None
    if has_chinese_font():
        assert page.evaluate(DRAW, "潮") != page.evaluate(DRAW, "汐")  # a missing font draws the same box for both
    assert (problems, [url for url in requests if not url.startswith("blob:")]) == ([], [file.as_uri()])
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    monkeypatch.setattr(groups, "MAX_BYTES", 1)
    with ThreadPoolExecutor() as elsewhere:  # Playwright keeps an event loop running in this thread
        page.goto(elsewhere.submit(write_report, hosted.run_folder(), [3]).result().as_uri())
    assert "groups of 1 of" in page.inner_text("#left-out")
    assert page.input_value("#step") == "3"


def test_steps_are_kept_from_the_ends_inwards():
    assert groups.spread_out(range(1, 10))[:5] == [9, 1, 5, 7, 3]


@pytest.mark.parametrize(
    ("later", "titles"),
    [
        ({}, []),
        ({"rollout/answer_chars": 2000}, ["Answers are growing"]),
        ({"rollout/search_calls": 1}, ["Searches are vanishing"]),
        ({"reward/degenerate_group_rate": 0.8}, ["Groups are without signal"]),
        ({"format/ok": 0.3}, ["The format is collapsing"]),
        ({"reward/has_answer": 0.98}, ["The policy answers more often"]),
    ],
)
def test_warnings(later, titles):
    assert list(findings([HEALTHY] * 4 + [HEALTHY | later] * 4, Validations())) == titles


@pytest.mark.slow
def test_two_runs_side_by_side_with_their_answers_and_evaluations(hosted, standin, page):
    write_jsonl("val.jsonl", [{"query": f"{HOSTILE} {n}", "answer": "yes"} for n in range(4)])
    standin.trio.answer_suffix = HOSTILE
    first = hosted.start(*train(steps=3, name="a", validation__path="val.jsonl", validation__every=2))
    hosted.run(*train(name="b", validation__path="val.jsonl", reward__schedule="sparse", swanlab__project=HOSTILE))
    first.ends_with(0)
    hosted.run("eval", "run", "val.jsonl", "--checkpoint", "a")
    problems = []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))
    for runs, sides in ((["a"], ["Before training", "Step 3"]), (["a", "b"], ["a, step 3", "b, step 2"])):
        page.goto((hosted.folder / hosted.run("report", *runs).out.strip()).as_uri())
        assert page.locator("details[open] .sides h3").all_inner_texts() == sides
        assert HOSTILE in page.inner_text("#validation-answers summary")
        assert any(text.endswith(HOSTILE) for text in page.locator(".sides .text").all_text_contents())
        assert "a, step 3" in page.inner_text("#evaluations")
        assert (page.evaluate("window.pwned"), page.locator("img").count(), problems) == (None, 0, [])
        for width in (1400, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
    differing = page.locator("#differences td:first-child").all_inner_texts()
    assert differing == ["run.max_steps", "reward.schedule", "reward.verdicts", "validation.every", "swanlab.project"]
    assert page.locator("figure").first.locator(".legend span").all_inner_texts() == ["a", "b"]


@pytest.mark.slow
def test_status_follows_a_run_to_its_end(hosted, standin):
    standin.world.latency["save"] = 0.2
    process = hosted.start(*train(steps=1000))
    wait_until(hosted.metrics)
    watching = hosted.start("status", "run", "--watch")
    wait_until(lambda: watching.out.count("running") >= 2)
    process.terminate()
    assert "To continue, run: tgrpo train --run-name run" in watching.ends_with(0).out
