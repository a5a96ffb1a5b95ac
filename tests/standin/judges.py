"""Jev and a chat judge. Both are noisy, lean to the first answer, and always repeat themselves."""

import json
import math
import re

from tests.standin.world import MARK, rng_for, section


def chat_reply(text, *, finish="stop", logprobs=None, prompt_tokens=100):
    choice = {"finish_reason": finish, "message": {"role": "assistant", "content": text}, "logprobs": logprobs}
    return {"choices": [choice], "usage": {"prompt_tokens": prompt_tokens, "completion_tokens": 6}}


def list_scores(qualities, rng):
    """Whole scores from 0 to 10: 5 + 1.5 x quality, with noise of one point, and 3 more for the first."""
    raw = (5 + 1.5 * quality + rng.gauss(0, 1) + 3 * (place == 0) for place, quality in enumerate(qualities))
    return [min(max(round(score), 0), 10) for score in raw]


class Judges:
    def __init__(self, world):
        self.world = world
        self.sharpness, self.position_bias, self.noise = 1.5, 0.7, 0.7
        self.length_bias = 0
        self.has_cache, self._read = False, []

    def p_first(self, text):
        marks = MARK.findall(text)
        if len(marks) < 2:
            return 0.75
        (first, a), (second, b) = marks[:2]
        taste = rng_for(*sorted((a, b))).gauss(0, self.noise) * (1 if a < b else -1)
        noise = taste + rng_for(a, b, 1).gauss(0, self.noise)
        logit = self.sharpness * (float(first) - float(second)) + self.position_bias + noise
        return round(1 / (1 + math.exp(-logit)), 2)

    def p_met(self, answer, rubric):
        """Better answers meet more rubrics, and with `length_bias` so do longer ones."""
        mark = MARK.search(answer)
        logit = (float(mark[1]) if mark else 0) + rng_for(mark and mark[2], rubric).gauss(0, 1)
        return round(1 / (1 + math.exp(-logit - self.length_bias * math.log(len(answer) / 3000))), 2)

    def _grading(self, prompt):
        rubrics = re.findall(r"^(\d+)\. (.*)", section(prompt, "rubrics"), re.MULTILINE)
        numbered = {number: round(2 * self.p_met(section(prompt, "answer"), text)) for number, text in rubrics[::-1]}
        return chat_reply(json.dumps({"scores": numbered}), prompt_tokens=len(prompt) // 4)

    def _listing(self, prompt):
        """It adds 3 points to whatever comes first."""
        shown = [
            section(prompt, f"answer {number}") for number in re.findall(r"^\[answer (\d+) ", prompt, re.MULTILINE)
        ]
        qualities = [float(mark[1]) if (mark := MARK.search(text)) else 0 for text in shown]
        scores = list_scores(qualities, rng_for(prompt))
        return chat_reply(
            json.dumps({"scores": dict(list(enumerate(scores, 1))[::-1])}), prompt_tokens=len(prompt) // 4
        )

    def _choice(self, question, state):
        first, second = question["criteria"]
        p = (
            self.p_met(state["answer"], question["instructions"])
            if "answer" in state
            else self.p_first(json.dumps(state))
        )
        chances = {first: p, second: round(1 - p, 2)}
        return {"type": "choice", "choice": first if p > 0.5 else second, "probabilities": chances}

    async def jev(self, request):
        await self.world.wait("judge")
        body = request.json
        state = json.dumps(body["state"])
        answers = {name: self._choice(question, body["state"]) for name, question in body["questions"].items()}
        usage = {"input_tokens": len(state) // 4, "output_tokens": 31}
        return {"model": body["model"], "answers": answers, "usage": usage}

    async def chat(self, request):
        """With `has_cache`, a prompt's start counts as cached if an answered prompt began the same way."""
        text = "\n".join(message["content"] for message in request.json["messages"])
        ends = range(0, len(text), 256) if self.has_cache else ()
        cached = max((end for end in ends if any(each.startswith(text[:end]) for each in self._read)), default=0)
        await self.world.wait("judge")
        self._read += [text] * self.has_cache
        reply = self._chat_reply(request.json, text)
        reply["usage"]["prompt_tokens_details"] = {"cached_tokens": cached // 4}
        return reply

    def _chat_reply(self, body, text):
        if '{"positive_rubrics"' in text or '{"rubrics"' in text:
            one, two, three = (
                {"title": "T", "description": f"Point {rng_for(text, n).getrandbits(24):x}"} for n in range(3)
            )
            return chat_reply(
                json.dumps({"positive_rubrics": [one, two], "negative_rubrics": [three], "rubrics": [one]})
            )
        if text.startswith("Read all the numbered answers"):
            return self._listing(text)
        if '{"scores"' in text:
            return self._grading(text)
        p = min(max(self.p_first(text), 0.005), 0.995)
        top = [{"token": "1", "logprob": math.log(p)}, {"token": "2", "logprob": math.log(1 - p)}]
        tokens = [{"token": piece, "logprob": 0.0, "top_logprobs": []} for piece in ('{"', "winners", '":', " [", "]}")]
        tokens.insert(4, top[p <= 0.5] | {"top_logprobs": top})
        logprobs = {"content": tokens} if body.get("logprobs") else None
        return chat_reply("".join(token["token"] for token in tokens), logprobs=logprobs, prompt_tokens=len(text) // 4)
