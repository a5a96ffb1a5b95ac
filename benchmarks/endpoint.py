"""What the endpoint for a user's agent costs: a whole step against the built-in agent's, and the CPU of one call."""

import asyncio
import json
import statistics
import subprocess
import sys
import time
from itertools import pairwise

from benchmarks.rig import header, row, seconds_a_step, server_state, simulated, train
from tests.standin import MODEL
from tests.standin.world import prose, rng_for
from tgrpo.agents.endpoint.recording import RecordingServer
from tgrpo.agents.episode import Episode
from tgrpo.agents.tasks.base import native_renderer_for
from tgrpo.core.records import Completion
from tgrpo.core.settings.config import Config, RolloutSettings
from tgrpo.runtime.closing import closing_clients

STEPS = 6
CALL = '<tool_call>{"name": "search", "arguments": {"query": "the tides"}}</tool_call>'
AGENT = """
import json, os
import httpx
from openai import AsyncOpenAI, DefaultAsyncHttpxClient

WEB, MODEL = httpx.AsyncClient(limits=httpx.Limits(max_connections=None)), DefaultAsyncHttpxClient()
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"properties": {"text": {"type": "string"}}}}}
    for name in ("google_search", "browse_webpage")
]

async def use(call):
    text = json.loads(call.function.arguments)["text"]
    if call.function.name == "google_search":
        return (await WEB.post(os.environ["DEEPSEEK_SEARCH_URL"], json={"query": text, "count": 3})).text[:3000]
    return (await WEB.get(f"{os.environ['JINA_READER_BASE_URL']}/{text}")).text[:3000]

async def run(question, endpoint):
    client = AsyncOpenAI(base_url=endpoint.base_url, api_key=endpoint.api_key, http_client=MODEL)
    messages = question.openai_messages
    for _ in range(5):
        reply = (await client.chat.completions.create(model="m", messages=messages, tools=TOOLS)).choices[0].message
        if not reply.tool_calls:
            return reply.content
        (call,) = reply.tool_calls
        messages += [reply, {"role": "tool", "tool_call_id": call.id, "content": await use(call)}]
"""
CLIENT = """
import json, sys, httpx
url, key, results, rewrites = json.load(sys.stdin)
tools = [{"type": "function", "function": {"name": "search", "parameters": {"properties": {"query": {}}}}}]
with httpx.Client(base_url=url, headers={"authorization": f"Bearer {key}"}) as client:
    messages = [{"role": "user", "content": "Why?"}]
    for number, result in enumerate(results):
        messages[0] = {"role": "user", "content": f"Why {number}?"} if rewrites else messages[0]
        sent = client.post("/chat/completions", json={"messages": messages, "tools": tools})
        reply = sent.json()["choices"][0]["message"]
        messages += [reply, {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": result}]
"""


def step_seconds(*flags):
    """Both agents get the same replies from the simulated sampler, each in its own form, and call the same services."""
    with simulated(0.1) as workspace:
        server_state(workspace, as_the_built_in=True)
        (workspace.folder / "agent.py").write_text(AGENT)
        workspace.start(*train(STEPS, *flags)).ends_with(0, seconds=900)
        return seconds_a_step(workspace)


async def cpu_of_each_call(server, calls, *, rewrites=False):
    """Returns this process's CPU time between two calls to an instant sampler, with the prompt's tokens.

    It holds all from the socket to the progress that is journalled. The agent is another process.
    """
    renderer, moments = native_renderer_for(Config(policy={"base_model": MODEL}), "huggingface"), []
    tokens = [*renderer.tokenizer.encode(CALL), renderer.tokenizer.end_token]

    async def write(asked, _):
        moments.append((time.process_time(), len(asked.prompt)))
        return Completion(tokens=tokens, logprobs=[-0.123456789] * len(tokens))

    async def keep(paid):
        paid.model_dump_json()

    limits = RolloutSettings(max_turns=999, max_tool_calls=999)
    async with server.attempt(Episode(renderer, limits, write, 0, keep=keep)) as attempt:
        results = [prose(rng_for(number), 115) for number in range(calls + 1)]
        told = json.dumps([attempt.endpoint.base_url, attempt.endpoint.api_key, results, rewrites])
        await asyncio.to_thread(subprocess.run, [sys.executable, "-c", CLIENT], input=told.encode(), check=True)
    return [(1000 * (after - before), size) for (before, _), (after, size) in pairwise(moments)]


async def call_costs():
    async with closing_clients():
        server = RecordingServer()
        await cpu_of_each_call(server, 5)
        short, long = [[await cpu_of_each_call(server, calls) for _ in range(7)] for calls in (5, 50)]
        rewritten = await cpu_of_each_call(server, 50, rewrites=True)

    def mean(episodes, last=0):
        return statistics.median(statistics.fmean(cpu for cpu, _ in each[-last:]) for each in episodes)

    header("A call", "CPU")
    row("In an episode of 5", f"{mean(short):.2f} ms")
    row("In an episode of 50", f"{mean(long):.2f} ms ({mean(long) / mean(short):.1f}x)")
    row(f"With {long[0][-3][1]:,} tokens of history", f"{mean(long, 5):.2f} ms")
    row("The same, if the agent rewrites its history", f"{mean([rewritten], 5):.2f} ms")


def main():
    asyncio.run(call_costs())
    built_in, own = step_seconds(), step_seconds("--agent", "agent.py:run")
    header("A step of 64 rollouts", "Seconds")
    row("The built-in agent", f"{built_in:.1f}")
    row("A user's agent", f"{own:.1f} ({own / built_in - 1:+.0%})")
