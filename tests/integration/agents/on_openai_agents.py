"""An agent on openai-agents, which uses the Responses API. With STREAM set, it streams."""

import asyncio
import os

from agents import Agent, OpenAIResponsesModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

set_tracing_disabled(True)


@function_tool
def search(query: str) -> str:
    """Searches."""
    return f"A hit about {query}"


@function_tool
def read(url: str) -> str:
    """Reads a page."""
    return f"The page {url}"


async def run(question, endpoint):
    client = AsyncOpenAI(base_url=endpoint.base_url, api_key=endpoint.api_key)
    agent = Agent(
        "researcher", instructions="Research.", tools=[search, read], model=OpenAIResponsesModel(endpoint.model, client)
    )
    if not os.environ.get("STREAM"):
        return (await Runner.run(agent, question.query)).final_output
    result = Runner.run_streamed(agent, question.query)
    async for _ in result.stream_events():
        await asyncio.sleep(0)
    return result.final_output
