"""A user's agent on the openai client, and ways in which one goes wrong."""

import os
import time
from pathlib import Path

from openai import AsyncOpenAI, DefaultAsyncHttpxClient, OpenAI

import tgrpo

PARAMETERS = {"type": "object", "properties": {"query": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "search", "parameters": PARAMETERS}}]
CONNECTIONS = DefaultAsyncHttpxClient()  # shared by all rollouts, so it must stay on one event loop


async def run(question, endpoint, after_a_call=lambda: None):
    client = AsyncOpenAI(base_url=endpoint.base_url, api_key=endpoint.api_key, http_client=CONNECTIONS)
    messages = question.openai_messages
    print("asking with", endpoint.api_key)
    while calls := (
        reply := (await client.chat.completions.create(model="m", messages=messages, tools=TOOLS)).choices[0].message
    ).tool_calls:
        after_a_call()
        messages += [reply, *({"role": "tool", "tool_call_id": c.id, "content": f"Hit for {c.id}"} for c in calls)]


def fails_at_times(question, endpoint):
    """By the last digit of its first query, it raises, hangs or answers."""
    client = OpenAI(base_url=endpoint.base_url, api_key=endpoint.api_key)
    reply = client.chat.completions.create(model="m", messages=question.openai_messages, tools=TOOLS).choices[0].message
    digit = int(reply.tool_calls[0].function.arguments[-3], 16)
    if digit < 4:
        raise KeyError(f"no such row, with {os.environ['PYTRIO_API_KEY']}")
    while digit < 8:
        time.sleep(1)
    return {"digit": digit}


async def needs_a_database(question, endpoint):
    def query():
        if not Path("database").exists():
            try:
                raise tgrpo.Unavailable("the database is down")
            except tgrpo.Unavailable as error:
                raise RuntimeError("a framework's wrapper") from error

    await run(question, endpoint, query)
