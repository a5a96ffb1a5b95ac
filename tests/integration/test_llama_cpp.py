"""A chat judge behind llama.cpp. Its model is real but tiny, so a JSON schema holds it to the form of a verdict."""

import json
import socket
import subprocess
from contextlib import suppress

import httpx
import pytest

from tests.harness import looked_up, settings, wait_until, write_jsonl
from tests.integration.gguf_file import write_gguf
from tests.standin import MODEL

WINDOW = 1024
VERDICT = {"type": "array", "items": {"enum": [1, 2]}, "minItems": 1, "maxItems": 1}
SCHEMA = {"type": "object", "properties": {"winners": VERDICT}, "required": ["winners"], "additionalProperties": False}
IN_FORM = settings(judge__extra_body=json.dumps({"json_schema": SCHEMA}))
ANSWERS = ["River ice.", "Nobody knows.", "The crew is on holiday."]


@pytest.fixture(scope="module")
def address(servers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    write_gguf(MODEL, folder / "model.gguf")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = [
        "--model",
        folder / "model.gguf",
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--ctx-size",
        WINDOW,
        "--parallel",
        1,
    ]

    def is_ready():
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success

    with (folder / "log").open("w") as log:
        server = subprocess.Popen([servers / "llama/bin/llama-server", *map(str, flags)], stdout=log, stderr=log)
    try:
        wait_until(is_ready)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.kill()
        server.wait()


@pytest.fixture
def user(hosted, address):
    del hosted.environment["TOURNAMENT_JUDGE_BACKEND"]
    hosted.environment |= {"TOURNAMENT_JUDGE_API_URL": address, "TOURNAMENT_JUDGE_MODEL_NAME": "smol"}
    return hosted


def rank(user, answers, *flags, status=0):
    group = {"query": "Why does the Orla ferry stop in March?", "rubrics": ["Names the ice."], "answers": answers}
    return user.run("rank", write_jsonl("groups.jsonl", [group]), *flags, status=status)


def test_hard_verdicts_and_soft_ones_from_its_logprobs(user):
    hard = json.loads(rank(user, ANSWERS[:2], *IN_FORM).out)
    assert (sum(hard["rewards"]), hard["requests"]) == (1, 2)  # a pair is played in both orders
    assert sorted(hard["rewards"]) == ([0.5, 0.5] if "no_signal" in hard else [0, 1])
    soft = json.loads(rank(user, ANSWERS, *IN_FORM, *settings(reward__verdicts="soft", reward__both_orders=True)).out)
    assert (soft["requests"], "hard_fallback" in soft, sum(soft["advantages"])) == (
        6,
        False,
        pytest.approx(0, abs=1e-6),
    )


def test_listwise_scores_and_a_group_past_the_window(user):
    score = {"type": "integer", "minimum": 0, "maximum": 10}

    def in_form(count):
        numbers = [str(number) for number in range(1, count + 1)]
        scores = {
            "type": "object",
            "properties": dict.fromkeys(numbers, score),
            "required": numbers,
            "additionalProperties": False,
        }
        schema = SCHEMA | {"properties": {"scores": scores}, "required": ["scores"]}
        return settings(reward__schedule="listwise", judge__extra_body=json.dumps({"json_schema": schema}))

    ranking = json.loads(rank(user, ANSWERS, *in_form(3)).out)
    assert (ranking["requests"], sum(ranking["advantages"])) == (3, pytest.approx(0, abs=1e-6))
    assert "each of 3 answers" in rank(user, ANSWERS, *in_form(2), status=3).err

    reports = [f"{answer} It is said so along the river. " * 12 for answer in ANSWERS]
    split = rank(user, reports, *in_form(2), *settings(judge__max_input_tokens=850, reward__repeats=1))
    assert json.loads(split.out)["requests"] == 2
    two_fit = [f"{answer} It is said so along the river. " * 20 for answer in ANSWERS]
    split = rank(user, two_fit, *in_form(2), *settings(reward__repeats=1))
    assert sum(json.loads(split.out)["advantages"]) == pytest.approx(0, abs=1e-6)
    assert "never cut" in rank(user, [report * 4 for report in reports], *in_form(2), status=3).err


def test_its_prefix_cache_is_hit_and_counted(user):
    rank(user, [f"{answer} So it is said. " * 8 for answer in ANSWERS], *IN_FORM)
    (status,) = (user.folder / "home/.cache/tgrpo/verdicts").glob("*/status.json")
    spent = json.loads(status.read_text())["spend"]["judge"]
    assert 0.25 * spent["input_tokens"] < spent["cached_tokens"] < spent["input_tokens"]


def test_the_doctor_shows_both_orders(user):
    shown = user.run("doctor", "--base-model", MODEL, *IN_FORM).out
    assert sum('"winners"' in line for line in shown.splitlines() if "it picked" in line) == 2
    assert all(f"with the better answer {place}, it picked" in shown for place in ("first", "second"))


def test_a_reply_cut_off_by_its_limit_is_no_verdict(user):
    stopped = rank(user, ANSWERS[:2], *IN_FORM, *settings(judge__max_output_tokens=3), status=3)
    assert ("--set judge.max_output_tokens=12" in stopped.err, stopped.out) == (True, "")


def test_a_prompt_past_its_window_gets_no_verdict(user):
    reports = [f"{answer} It is said so along the river. " * 200 for answer in ANSWERS[:2]]
    error = rank(user, reports, *IN_FORM, status=3).err
    assert all(words in error for words in ("context size", "never cut"))


def test_trajectories_past_its_window_are_judged_and_their_support_is_checked(user):
    filler = " ".join(f"Gauge {n} stood at {n % 7} metres." for n in range(1500))
    page = f"{filler} The Orla ferry stops in March because of river ice. {filler}"
    answers = [looked_up(page, "The ferry stops because of river ice."), looked_up("No results.", "The crew is away.")]
    judged = json.loads(rank(user, answers, *IN_FORM).out)
    assert (sum(judged["rewards"]), judged["requests"]) == (1, 2)

    grade = {"type": "integer", "minimum": 0, "maximum": 2}
    scores = {"type": "object", "properties": {"1": grade, "2": grade}, "required": ["1", "2"]}
    schema = SCHEMA | {"properties": {"scores": scores | {"additionalProperties": False}}, "required": ["scores"]}
    group = {"query": "Why does it stop?", "reference_answers": ["Ice"], "answers": answers}
    flags = settings(
        reward__method="f1", reward__support_weight=1, judge__extra_body=json.dumps({"json_schema": schema})
    )
    checked = json.loads(user.run("rank", write_jsonl("support.jsonl", [group]), *flags).out)
    assert set(checked["terms"]["support"]) <= {0, 0.5, 1}
    assert len(checked["unsupported_claims"]) == 2
    (status,) = (user.folder / "home/.cache/tgrpo/verdicts").glob("*/status.json")
    spent = json.loads(status.read_text())["spend"]["judge"]
    assert (spent["calls"], spent["errors"] > 0) == (2, True)  # the whole page was refused
