"""An ordinary tool loop on the openai client. To try it: echo '{"query": "..."}' | python agent.py"""

import json
import sys
from pathlib import Path
from typing import Any

from openai import OpenAI

PAGES = {page["title"]: page["text"] for page in json.loads(Path(__file__).with_name("towns.json").read_text())}
PARAMETERS = {"type": "object", "properties": {"town": {"type": "string"}}}
TOOLS: Any = [{"type": "function", "function": {"name": "look_up", "description": "", "parameters": PARAMETERS}}]


def answer(client: OpenAI, query: str) -> str | None:
    messages: list[Any] = [{"role": "user", "content": query}]
    for _ in range(3):
        reply = client.chat.completions.create(model="towns", messages=messages, tools=TOOLS).choices[0].message
        if not reply.tool_calls:
            return reply.content
        messages.append(reply)
        for call in reply.model_dump()["tool_calls"]:
            page = PAGES.get(str(json.loads(call["function"]["arguments"]).get("town")), "No such town.")
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": page})
    return ""


def run(question: Any, endpoint: Any) -> str | None:
    with OpenAI(base_url=endpoint.base_url, api_key=endpoint.api_key) as client:
        return answer(client, question.query)


if __name__ == "__main__":
    print(answer(OpenAI(), json.load(sys.stdin)["query"]))
