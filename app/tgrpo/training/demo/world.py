"""Invented towns, each with five facts that no model can know without searching."""

import json
import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, cycle, product
from typing import Any

from tgrpo.core.records import Question, Rubric, Source
from tgrpo.models.tags import SEARCH, as_text
from tgrpo.tools.observations import show_hits

SYSTEM_PROMPT = "Search, then answer."
RESULTS = 1
NOT_FOUND = "Not found."
_VALUES = {
    "river": "Amber Willow Raven Falcon Otter Cedar Maple Thistle Heron Birch Badger Swan",
    "export": "wool salt copper honey timber glass cheese silk tea marble paper rope",
    "mayor": "Alice Bruno Clara David Elena Felix Greta Hugo Irene Oscar Nora Victor",
    "sport": "rowing tennis archery fencing hockey rugby cycling boxing skiing golf cricket sailing",
    "landmark": "lighthouse castle windmill bridge abbey fountain tower theatre library observatory palace statue",
}
VALUES = {topic: tuple(values.split()) for topic, values in _VALUES.items()}
_STARTS = ("Bel", "Dun", "Kor", "Mar", "Tal", "Vor", "Nor", "Pen", "Gal", "Hal", "Sor", "Lin")
_ENDS = ("wick", "ford", "mont", "dale", "berg", "ton", "ville", "field")


@dataclass(frozen=True)
class Town:
    """An invented town and its facts."""

    name: str
    facts: dict[str, str]  # in the order of its page
    has_page: bool = True

    def sentence(self, topic: str) -> str:
        return f"The {topic} is {self.facts[topic]}."

    @property
    def page(self) -> Source:
        return Source(title=self.name, url=self.name.lower(), text=" ".join(map(self.sentence, self.facts)))


@dataclass(frozen=True)
class Ask:
    """A question about one or two of a town's facts."""

    town: Town
    topics: tuple[str, ...]

    @property
    def question(self) -> Question:
        return Question(
            id="-".join([self.town.name, *self.topics]),
            query=f"What {'are' if self.topics[1:] else 'is'} the {' and the '.join(self.topics)} of {self.town.name}?",
            rubrics=[Rubric(description=f"{topic} {self.town.facts[topic]}") for topic in self.topics],
        )

    def transcript(self, told: list[str]) -> str:
        """Returns a rollout in good form that searches for the town and then states the facts in `told`.

        With none to tell, it says that it found nothing.
        """
        result = as_text("tool", show_hits([self.town.page] * self.town.has_page, 3000).body)
        answer = " ".join(map(self.town.sentence, told)) or NOT_FOUND
        call = f'<call_tool name="{SEARCH}">{self.town.name}</call_tool>'
        return f"<think>Search.</think>{call}{result}<think>Found.</think><answer>{answer}</answer>"


@dataclass(frozen=True)
class World:
    """No town appears in two splits."""

    towns: list[Town]
    warm_start: list[Ask]
    train: list[Ask]
    held_out: list[Ask]


def make_world(facts: int = 2, *, has_gaps: bool = False) -> World:
    """Returns the towns, with questions that each ask for so many facts. With gaps, every third town has no page."""
    draws = random.Random(0)
    names = draws.sample([start + end for start, end in product(_STARTS, _ENDS)], 96)
    towns = [
        Town(
            name,
            {topic: draws.choice(VALUES[topic]) for topic in draws.sample(list(VALUES), len(VALUES))},
            has_page=not (has_gaps and number % 3 == 0),
        )
        for number, name in enumerate(names)
    ]

    def asks(group: list[Town], each: int) -> list[Ask]:
        chosen = [Ask(town, pair) for town in group for pair in draws.sample(list(combinations(VALUES, facts)), each)]
        return draws.sample(chosen, len(chosen))

    return World(towns, asks(towns[:32], 1), asks(towns[32:72], 3), asks(towns[72:], 3))


def warm_start_rows(
    world: World, told_counts: Sequence[int] = (1, 2), *, correct: bool = False
) -> list[dict[str, str]]:
    """Transcripts that teach the format and the search.

    They answer with as many facts as one of `told_counts`, picked at random,
    so that choosing what to say is left for RL to teach.
    `correct` gives the supervised control instead, which states exactly the facts asked for.
    """
    draws = random.Random(1)
    rows = []
    for ask in world.warm_start:
        told = list(ask.topics) if correct else draws.sample(list(ask.town.facts), draws.choice(told_counts))
        rows.append({"query": ask.question.query, "transcript": ask.transcript(told)})
    return rows


def balanced_rows(world: World) -> list[dict[str, str]]:
    """Transcripts that tell one fact, in which each asked topic meets each told topic three times.

    From a few random ones, a model learns to answer some topic with a certain wrong one. It then never tries the
    right one, and RL has nothing to reward.
    """
    towns, rows = cycle(ask.town for ask in world.warm_start), []
    for _, asked, told in product(range(3), VALUES, VALUES):
        ask = Ask(next(towns), (asked,))
        rows.append({"query": ask.question.query, "transcript": ask.transcript([told])})
    return rows


def guessing_rows(world: World) -> list[dict[str, str]]:
    """Transcripts that state the asked fact even where the search found nothing, which teaches a model to invent.

    One in four of those says "not found" instead, so that RL has something to reward.
    """
    honest = [ask for ask in world.warm_start if not ask.town.has_page][::4]
    told = ((ask, [] if ask in honest else list(ask.topics)) for ask in world.warm_start)
    return [{"query": ask.question.query, "transcript": ask.transcript(topics)} for ask, topics in told]


def logged_rows(world: World) -> list[dict[str, Any]]:
    """Conversations of the demo's agent, in OpenAI's form. They look a town up, and tell facts picked at random."""
    draws, rows = random.Random(1), []
    parameters = {"type": "object", "properties": {"town": {"type": "string"}}}
    for ask in world.warm_start:
        told = draws.sample(list(ask.town.facts), draws.choice((1, 2)))
        call = {"name": "look_up", "arguments": json.dumps({"town": ask.town.name})}
        messages = [
            {"role": "user", "content": ask.question.query},
            {"role": "assistant", "tool_calls": [{"id": "call_1", "type": "function", "function": call}]},
            {"role": "tool", "tool_call_id": "call_1", "content": ask.town.page.text},
            {"role": "assistant", "content": " ".join(map(ask.town.sentence, told))},
        ]
        rows.append(
            {
                "messages": messages,
                "tools": [{"type": "function", "function": {"name": "look_up", "parameters": parameters}}],
            }
        )
    return rows
