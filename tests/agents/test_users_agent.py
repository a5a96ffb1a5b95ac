"""Training, evaluating and serving through a user's own agent."""

import asyncio
import io
import json
import re
import shlex
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import openai
import pytest

import tgrpo
from tests.agents import plain_agent
from tests.harness import read_jsonl, train, wait_until, write_jsonl
from tests.rewards.test_evidence import judge_reads  # noqa: F401
from tests.standin import MODEL
from tests.standin.server import KEY_MARK
from tests.standin.teacher import teacher
from tests.standin.world import refusal
from tgrpo.agents.users_agent import run_agent
from tgrpo.core.errors import ServiceError
from tgrpo.core.records import Endpoint, Question
from tgrpo.core.scrubbing import guard_secrets
from tgrpo.core.user_code import allow_command, allow_object
from tgrpo.data.conversations import messages_from

AGENT = plain_agent.__file__


@pytest.fixture
def trains(hosted, standin, judge_reads):  # noqa: F811
    """Gives a function that trains one step in this process."""
    standin.trio.answer_words = 3
    usual = {"run.name": "run", "run.max_steps": 1, "data.questions_per_batch": 1, "policy.base_model": MODEL}
    usual |= {"rollout.group_size": 4, "swanlab.mode": "disabled", "pipeline.retry_wait_seconds": 0.02}
    return lambda agent=None, **changes: tgrpo.train(None, usual | changes, agent=agent)


def rollouts():
    return read_jsonl("outputs/run/rollout-step-1.jsonl")


def test_an_object_trains_with_staleness_validation_and_sampler_outages(trains, hosted, standin):
    standin.world.script["sample"] += [refusal(503)] * 12
    held_out = write_jsonl("held-out.jsonl", [{"query": "Unseen?"}])
    changes = {
        "run.max_steps": 2,
        "pipeline.max_staleness": 1,
        "validation.path": held_out,
        "optimizer.kl_coefficient": 0.1,
    }
    run = trains(plain_agent.run, **changes)
    audit = standin.trio.audit(hosted.checkpoint(2)["state_path"])
    assert (audit["examples"], audit["spans_never_sampled"], audit["spans_trained_twice"]) == (8, 0, 0)
    assert [(step["format/ok"], step["rollout/tool_calls"], step["rollout/chains"]) for step in run.metrics] == [
        (1, 2, 1)
    ] * 2
    assert {row["output"] for row in rollouts()} == {"asking with [hidden]"}
    assert all("Hit for" in request.json["state"]["result_2"] for request in standin.world.requests["judge"])
    assert read_jsonl(run.folder / "validation.jsonl")[0]["metrics"]["validation/has_answer"] == 1

    with pytest.raises(tgrpo.InputError, match="Add --agent"):
        tgrpo.ask("Why?", run.checkpoint)
    with pytest.raises(tgrpo.InputError, match="Pass it again"):
        trains(**changes)
    assert tgrpo.ask("Why?", run.checkpoint, agent=plain_agent.run).transcript.count('<call_tool name="search">') == 2


def test_its_own_failures_lose_and_are_trained_with_their_tracebacks(trains, hosted, standin):
    (step,) = trains(f"{AGENT}:fails_at_times", **{"rollout.group_size": 16, "agent.timeout_seconds": 4}).metrics
    by_finish = {row["finish_reason"]: row for row in rollouts()}
    assert json.loads(by_finish["no_tool_call"]["answer"]).keys() == {"digit"}
    assert all(
        by_finish[name]["advantage"] < 0 and not by_finish[name]["answer"] for name in ("agent_error", "timeout")
    )
    assert re.search(r"(?s)plain_agent.py.*KeyError", by_finish["agent_error"]["traceback"])
    assert KEY_MARK not in json.dumps(rollouts())
    assert step["train/examples"] == 16


def test_an_outage_that_it_reports_is_never_scored_and_its_calls_are_not_paid_again(trains, standin):
    with pytest.raises(tgrpo.Stopped, match="the database is down"):
        trains(f"{AGENT}:needs_a_database", **{"pipeline.patience_seconds": 0.5})
    assert (standin.world.calls["sample"], standin.world.calls["judge"]) == (4, 0)
    Path("database").touch()
    (step,) = trains(f"{AGENT}:needs_a_database").metrics
    assert (step["format/ok"], standin.world.calls["sample"]) == (1, 12)


@pytest.mark.parametrize(
    ("body", "told"), [("return 'canned'", "without calling the model"), ("1 / 0", "ZeroDivisionError")]
)
def test_8_an_agent_that_never_calls_or_always_fails_stops_the_run_until_it_is_mended(trains, standin, body, told):
    Path("mine.py").write_text(f"def run(question, endpoint):\n    {body}\n")
    with pytest.raises(tgrpo.Stopped, match=rf"(?s)failed in all 4 rollouts of step 1.*{told}"):
        trains("mine.py:run", **{"run.max_steps": 9})
    assert not standin.world.calls["judge"]
    with pytest.raises(tgrpo.Stopped, match=told):
        tgrpo.evaluate("datasets/train.jsonl", limit=2, agent="mine.py:run", settings={"policy.base_model": MODEL})
    Path("mine.py").write_text(Path(AGENT).read_text())
    assert trains("mine.py:run").metrics[0]["format/ok"] == 1


@pytest.mark.anyio
async def test_a_command_gets_its_question_and_address_and_its_status_is_read():
    async def run(program, seconds=60):
        code = allow_command(shlex.join([sys.executable, "-c", f"import json, os, sys, time; {program}"]))
        return await run_agent(
            code, Question(id="1", query="Why?"), Endpoint("http://here/v1", "key-1", "m"), seconds, bool
        )

    told = "print(json.load(sys.stdin)['messages'][0]['content'], os.environ['OPENAI_API_BASE'])"
    told += "; print('log', file=sys.stderr)"
    result = await run(told)
    assert (result.answer, result.output) == ("Why? http://here/v1", "log")
    assert ((await run("pass")).answer, (await run("time.sleep(60)", 0.2)).failure) == (None, "timeout")
    assert "ZeroDivisionError" in (await run("1 / 0")).traceback
    with pytest.raises(ServiceError, match="outage"):
        await run("sys.exit(75)")


@pytest.mark.slow
def test_a_teacher_runs_the_agent_and_its_logs_are_a_warm_start_and_questions(trains, hosted, standin):
    standin.world.intercept["judge"] = teacher()
    flags = ["--agent", f"{AGENT}:run", "--base-model", MODEL, "--limit", 3, "--output", "logs.jsonl"]
    hosted.run("data", "transcripts", "datasets/train.jsonl", *flags)
    logs = [{name: row[name] for name in ("messages", "tools")} for row in read_jsonl("logs.jsonl")]
    assert [[message["role"] for message in row["messages"]] for row in logs] == [
        ["user", "assistant", "tool", "assistant"]
    ] * 3

    del standin.world.intercept["judge"]
    logs[0]["messages"][1]["weight"] = 0
    file = write_jsonl("own-logs.jsonl", logs)
    trains(f"{AGENT}:run", **{"data.path": file, "warm_start.path": file, "warm_start.epochs": 1})
    warm = [each for update in standin.trio.saves[hosted.checkpoint(0)["state_path"]].updates for each in update]
    assert sorted(len(example["spans"]) for example in warm) == [1, 2, 2]
    assert rollouts()[0]["query"].startswith("What is known about topic")


@pytest.mark.slow
def test_the_built_in_agent_calls_only_the_given_tools_natively(trains, standin, monkeypatch):
    monkeypatch.delenv("DEEPSEEK_API_KEY")
    (step,) = trains(**{"task.kind": "native", "tools.extra": "paper_search"}).metrics
    assert (step["tools/paper_search_calls"], step["format/ok"], step["rollout/chains"]) == (2, 1, 1)
    assert (standin.world.calls["scholar"], standin.world.calls["search"]) == (8, 0)


@pytest.mark.slow
def test_the_export_carries_its_template_and_the_model_alone_is_served_on_both_apis(trains, hosted, standin, tokenizer):
    trains(f"{AGENT}:run")
    assert "serve --model-only" in hosted.run("export", "run", "--output", "model").out
    assert "--tool-call-parser hermes" in Path("model/README.md").read_text()
    assert "plain_agent" not in Path("model/agent.json").read_text()

    from transformers.utils.chat_template_utils import render_jinja_template

    template, asked = Path("model/chat_template.jinja").read_text(), [{"role": "user", "content": "Why?"}]
    ((prompt,), _) = render_jinja_template(
        [asked], plain_agent.TOOLS, chat_template=template, add_generation_prompt=True
    )
    assert prompt.startswith('<|im_start|>system\nYou can call these tools:\n<tools>\n{"name": "search"')

    server = hosted.start("serve", "--model-only", "--checkpoint", "model", "--port", 0)
    address = wait_until(lambda: re.search(r"http://\S+", server.err) or server.poll() is not None)[0]
    client = openai.OpenAI(base_url=address, api_key="none")
    chat = client.chat.completions.create(model="m", messages=asked, tools=plain_agent.TOOLS)
    response = client.responses.create(
        model="m", input="Why?", tools=[{"type": "function", **plain_agent.TOOLS[0]["function"]}]
    )
    assert chat.choices[0].message.tool_calls[0].function.arguments == response.output[0].arguments


@pytest.mark.slow
def test_a_shared_worker_runs_only_the_command_that_its_operator_listed(hosted, redis_server):
    hosted.environment["TGRPO_REDIS_URL"] = redis_server.url
    Path("mine.py").write_text(
        "from openai import OpenAI\n"
        "OpenAI().chat.completions.create(model='m', messages=[{'role': 'user', 'content': 'Hi'}])"
    )
    hosted.start("worker", "all", "--allow", f"{sys.executable} mine.py")
    redis_server.wait_for_workers(4)
    assert "--allow 'touch ran'" in hosted.run(*train(1, 1, 2), "--agent-command", "touch ran", status=2).err
    hosted.run(*train(1, 1, 2), "--agent-command", f"{sys.executable} mine.py")
    assert (hosted.metrics()[0]["format/ok"], Path("ran").exists()) == (1, False)


def streams(question, endpoint):
    sys.stdout.reconfigure(line_buffering=True)
    yield from ("It ", None, "is.")


async def streams_async(question, endpoint):
    for piece in ("It ", "is."):
        yield piece


async def exits_in_a_task(question, endpoint):
    async def tool():
        sys.exit(2)

    await asyncio.gather(tool())


def catches_its_outage(question, endpoint):
    with suppress(Exception):
        raise tgrpo.Unavailable("no database")
    return "Sorry."


@pytest.mark.anyio
async def test_whatever_a_function_does_costs_only_its_own_rollout(capsys):
    async def run(agent):
        code = allow_object(agent)
        return await run_agent(code, Question(id="1", query="Why?"), Endpoint("", "key-1", ""), 20, bool)

    def prints_and_redirects(question, endpoint):
        with ThreadPoolExecutor() as pool:
            pool.submit(print, "from a thread")
        sys.stdout = io.StringIO()

    assert (await run(exits_in_a_task)).traceback.endswith("SystemExit: 2")
    assert [(await run(agent)).answer for agent in (streams, streams_async)] == ["It is."] * 2
    assert "Return the answer alone" in (await run(lambda question, endpoint: {"result": object()})).traceback
    with pytest.raises(ServiceError, match="no database"):
        await run(catches_its_outage)
    guard_secrets("OUR_API_KEY", "a-key-in-an-answer")
    assert (await run(lambda question, endpoint: "It is a-key-in-an-answer")).answer == "It is [hidden]"
    await run(prints_and_redirects)
    print("our result")
    assert capsys.readouterr() == ("our result\n", "from a thread\n")


def test_a_client_that_rollouts_share_stops_the_run_and_a_limit_that_the_policy_reaches_does_not(trains, standin):
    shared, all_began = {}, threading.Barrier(4)

    def with_a_global_client(question, endpoint):
        shared["endpoint"] = endpoint
        all_began.wait()
        return plain_agent.run(question, shared["endpoint"]) if shared["endpoint"] is endpoint else "Another's answer."

    with pytest.raises(tgrpo.Stopped, match=r"3 of 4 rollouts.*global client"):
        trains(with_a_global_client, **{"run.name": "shared"})
    assert trains(plain_agent.run, **{"rollout.max_turns": 1}).metrics[0]["rollout/finish_max_turns"] == 1


def test_logs_of_the_responses_api_are_read_as_messages():
    call = {"type": "function_call", "call_id": "c", "name": "count", "arguments": "{}"}
    result = {"type": "function_call_output", "call_id": "c", "output": "7"}
    _, reply, seen = messages_from([{"role": "user", "content": "How many?"}, {"type": "reasoning"}, call, result], "")
    assert (reply.tool_calls[0].tool, seen.tool, seen.content) == ("count", "count", "7")
