"""The evaluation's judge: RACE, cleaning and FACT, told apart by their instructions."""

import json
import re

from tests.standin.judges import chat_reply
from tests.standin.world import rng_for, section


class Evaluator:
    def __init__(self, world):
        self.world = world

    def _race(self, prompt, model):
        """Noisy scores that depend on the prompt and the model."""
        criteria, _ = json.JSONDecoder().raw_decode(prompt, prompt.rindex('{\n  "'))
        rng = rng_for(prompt, model)
        return {
            dimension: [
                {
                    "criterion": c["criterion"],
                    "article_1_score": rng.uniform(2, 9),
                    "article_2_score": rng.uniform(5, 10),
                }
                for c in listed
            ]
            for dimension, listed in criteria.items()
        }

    def _reply(self, prompt, model):
        if length := re.match(r"Rewrite .* about (\d+) words", prompt):
            return "<text>" + " ".join((section(prompt, "text").split() * 3)[: int(length[1])]) + "</text>"
        if "<text>" in prompt:
            return "<text>" + re.sub(r" ?\[\d+\]", "", section(prompt, "text")) + "</text>"
        if '{"citations"' in prompt:
            found = re.findall(r"([^.\n]+) \((https://\S+)\)\.", section(prompt, "report"))
            value = {"citations": [{"fact": fact, "url": url} for fact, url in found]}
        elif '{"same"' in prompt:
            value = {"same": section(prompt, "answer") in section(prompt, "references")}
        elif '{"keep"' in prompt:
            lines = section(prompt, "statements").splitlines()
            value = {"keep": [number for number, line in enumerate(lines, 1) if "again" not in line]}
        elif '{"results"' in prompt:
            lines = section(prompt, "statements").splitlines()
            value = {"results": ["Supported" if "true" in line else "unsupported" for line in lines]}
        else:
            value = self._race(prompt, model)
        return f"```json\n{json.dumps(value, ensure_ascii=False)}\n```"

    async def responses(self, request):
        await self.world.wait("judge")
        body = request.json
        part = {"type": "output_text", "text": self._reply(body["input"], body["model"])}
        usage = {"input_tokens": len(body["input"]) // 4, "output_tokens": 900}
        return {"status": "completed", "output": [{"type": "message", "content": [part]}], "usage": usage}

    async def chat(self, request):
        await self.world.wait("judge")
        body = request.json
        return chat_reply(self._reply("\n\n".join(message["content"] for message in body["messages"]), body["model"]))
