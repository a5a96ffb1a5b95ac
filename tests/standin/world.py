"""What the stand-in's services share: latency, injected faults and counts."""

import asyncio
import hashlib
import json
import math
import random
import re
import string
import time
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"  # only its tokenizer is used
MARK = re.compile(r"\[\[q=([+-]\d+\.\d+) #(\w+)\]\]")
_PROBES = (b'"query":"moon"', b"/reader/https://example.com/", b"capital of France")
_WORDS = ("the", "study", "found", "that", "more", "data", "from", "recent", "work", "shows", "clear", "evidence")

# Seconds at time scale 1. The judge's and the reader's are published means. The rest are assumed, and chosen so
# that the recipe's schedule takes about its published 12.2 minutes a step.
LATENCY = {
    "judge": 1.9,
    "reader": 7.9,
    "search": 1.0,
    "save": 3.0,
    "first_token": 0.5,
    "token": 1 / 40,
    "forward_token": 1 / 9000,
    "backward_token": 1 / 3000,
}


def rng_for(*parts):
    return random.Random(hashlib.sha256(repr(parts).encode()).digest())


def prose(rng, words):
    return " ".join(rng.choices(_WORDS, k=max(3, int(words))))


@cache
def _lexicon():
    rng = rng_for("lexicon")
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 9))) for _ in range(20_000)]
    return words, zipf(len(words))


def zipf(count):
    return list(accumulate(1 / (rank + 10) for rank in range(count)))


def real_sized(rng):
    """About 20 KB of invented words, which compress a little worse than real reports do."""
    words, weights = _lexicon()
    return " ".join(rng.choices(words, cum_weights=weights, k=3100))


def section(prompt, name):
    return re.search(rf"\[{name} (\w+)\]\n(.*?)\n\[end of {name} \1\]", prompt, re.DOTALL)[2]


@dataclass
class Request:
    method: str
    target: str
    headers: dict
    body: bytes
    time: float = field(default_factory=time.monotonic)

    @property
    def path(self):
        return self.target.partition("?")[0]

    @property
    def json(self):
        return json.loads(self.body or "{}")


@dataclass
class Answer:
    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)
    drips: bool = False  # a byte every tenth of a second


def refusal(status, code="fault", message="injected fault", **headers):
    return Answer({"code": code, "message": message}, status, headers)


class World:
    def __init__(self, time_scale):
        self.latency = {name: seconds * time_scale for name, seconds in LATENCY.items()}
        self.failure_rate = {}  # service -> share of requests that get a 503
        self.capacity = {}  # service -> requests that it takes at once; the rest get a 429 without Retry-After
        self.first_at = {}  # service -> when its first request came
        self.script = defaultdict(deque)  # service -> answers to give before behaving normally again
        self.intercept = {}  # service -> function of the request, giving an Answer or None
        self.requests = defaultdict(lambda: deque(maxlen=2000))
        self.calls, self.live, self.peak = Counter(), Counter(), Counter()
        self.bought = Counter()  # (service, what) -> times it was answered
        self.answered_at = defaultdict(lambda: deque(maxlen=20000))
        self.random = random.Random(0)

    async def wait(self, name, times=1):
        if seconds := self.latency[name] * times:
            await asyncio.sleep(seconds)

    def fault(self, service, request):
        if self.script[service]:
            return self.script[service].popleft()
        if self.live[service] >= self.capacity.get(service, math.inf):
            return refusal(429, "rate_limit", "too many requests at once")
        if service in self.intercept and (answer := self.intercept[service](request)):
            return answer
        return refusal(503) if self.random.random() < self.failure_rate.get(service, 0) else None

    async def serve(self, service, request, handler):
        self.requests[service].append(request)
        self.first_at.setdefault(service, time.time())
        if answer := self.fault(service, request):
            self.calls[f"{service}_{answer.status}"] += 1
            return answer
        self.calls[service] += 1
        # A probe, which tells a failing request from a failing provider, is the same each time and repeats no work.
        if not any(probe in request.target.encode() + request.body for probe in _PROBES):
            self.bought[service, hash((request.target if request.method == "GET" else "", request.body))] += 1
        self.live[service] += 1
        self.peak[service] = max(self.peak[service], self.live[service])
        try:
            return await handler(request)
        finally:
            self.live[service] -= 1
            self.answered_at[service].append(time.time())

    def bought_again(self):
        again = Counter()
        for (service, _), times in list(self.bought.items()):
            again[service] += times - 1
        return +again
