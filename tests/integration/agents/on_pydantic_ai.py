"""An agent on Pydantic AI, with a typed output, which it asks for through a required tool call."""

from pydantic import BaseModel
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider


class Report(BaseModel):
    text: str


def search(query: str) -> str:
    """Searches."""
    return f"A hit about {query}"


def read(url: str) -> str:
    """Reads a page."""
    return f"The page {url}"


async def run(question, endpoint):
    model = OpenAIResponsesModel(endpoint.model, provider=OpenAIProvider(endpoint.base_url, endpoint.api_key))
    return (await Agent(model, instructions="Research.", tools=[search, read]).run(question.query)).output


async def typed(question, endpoint):
    model = OpenAIChatModel(endpoint.model, provider=OpenAIProvider(endpoint.base_url, endpoint.api_key))
    return (await Agent(model, tools=[search, read], output_type=Report).run(question.query)).output
