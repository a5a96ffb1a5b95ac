"""An agent on LangGraph. With STREAM set, it streams."""

import os

from langchain_openai import ChatOpenAI
from langgraph.prebuilt import create_react_agent


def search(query: str) -> str:
    """Searches."""
    return f"A hit about {query}"


def read(url: str) -> str:
    """Reads a page."""
    return f"The page {url}"


def run(question, endpoint):
    streaming = bool(os.environ.get("STREAM"))
    model = ChatOpenAI(model=endpoint.model, base_url=endpoint.base_url, api_key=endpoint.api_key, streaming=streaming)
    agent = create_react_agent(model, [search, read], prompt="Research.")
    return agent.invoke({"messages": question.openai_messages})["messages"][-1].content
