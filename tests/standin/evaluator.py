"""The evaluation's judge. Its tasks are told apart by their instructions."""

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

    def _benchmark_reply(self, prompt, model):
        """Short answers are judged by their words. The other verdicts are random, and fixed by prompt and model."""
        rng, asked = rng_for(prompt, model), prompt.partition("A section ends only")[0]

        def lines(name):
            return section(prompt, name).splitlines()

        def has_a_reference(answer, references):
            return any(each in section(prompt, answer) for each in section(prompt, references).split(" / "))

        replies = {
            '{"grade"': lambda: {"grade": "correct" if has_a_reference("predicted answer", "target") else "incorrect"},
            '{"correct"': lambda: {"correct": has_a_reference("response", "correct answer")},
            '"criteria_met"': lambda: {"explanation": "So.", "criteria_met": rng.random() < 0.6},
            '{"ratings"': lambda: {"ratings": [rng.choice(["Barely", "Mostly"]) for _ in lines("questions")]},
            '"is_supported"': lambda: {"claims": [{"is_supported": rng.random() < 0.6} for _ in lines("claims")]},
            '"criteria_idx"': lambda: {
                "scores": [{"criteria_idx": n, "score": rng.randint(0, 2)} for n, _ in enumerate(lines("criteria"), 1)]
            },
            '{"irrelevant_paragraphs"': lambda: {"irrelevant_paragraphs": []},
            '"is_fully_supported"': lambda: {
                "claims": [
                    {"supporting": [name], "non_supporting": [], "is_fully_supported": True}
                    for name in re.findall(r"\[(S\d+)\]", section(prompt, "text"))
                ]
            },
        }
        return next((reply() for mark, reply in replies.items() if mark in asked), None)

    def _reply(self, prompt, model):
        if found := self._benchmark_reply(prompt, model):
            return json.dumps(found)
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
