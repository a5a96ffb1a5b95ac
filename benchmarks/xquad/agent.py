"""An agent that reads: it searches for the question as it stands, and asks the model about the first hit."""

from functools import cache
from pathlib import Path

import httpx

from tgrpo.tools.retrieval.corpus import Corpus

CLIENT = httpx.Client(timeout=None, limits=httpx.Limits(max_connections=None), trust_env=False)


@cache
def corpus(index):
    return Corpus(index)


def messages_for(query, index=Path("index")):
    passage = "".join(hit.shown.text for hit in corpus(index).find(query, 1))
    return [
        {"role": "system", "content": "Answer with a few words from the text."},
        {"role": "user", "content": f"{passage}\n\n{query}"},
    ]


def run(question, endpoint):
    reply = CLIENT.post(
        f"{endpoint.base_url}/chat/completions",
        headers={"Authorization": f"Bearer {endpoint.api_key}"},
        json={"model": endpoint.model, "messages": messages_for(question.query)},
    )
    return reply.raise_for_status().json()["choices"][0]["message"]["content"]
