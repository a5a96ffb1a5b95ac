"""An agent on smolagents, which rewrites its history as text."""

from smolagents import OpenAIServerModel, ToolCallingAgent, tool


@tool
def search(query: str) -> str:
    """Searches.

    Args:
        query: what to look for
    """
    return f"A hit about {query}"


def run(question, endpoint):
    model = OpenAIServerModel(endpoint.model, api_base=endpoint.base_url, api_key=endpoint.api_key)
    return ToolCallingAgent([search], model).run(question.query)
