"""The towns as evidence-or-abstain questions: is the asked town's page among the passages, and what does it say?"""

import random

from tgrpo.data.grounded.raw import RawQuestion
from tgrpo.training.demo.world import VALUES, make_world

NAME = "towns"
_BLOCK = 8  # towns


def town_questions() -> list[RawQuestion]:
    """Returns 480 questions. Each 40 in a row share their towns with no others, so splitting there leaks no town."""
    towns, draws, questions = make_world().towns, random.Random(0), []
    for start in range(0, len(towns), _BLOCK):
        block, asked = towns[start : start + _BLOCK], []
        for town, topic in ((town, topic) for town in block for topic in VALUES):
            others = [other for other in block if other.facts[topic] != town.facts[topic]]
            shown = [town, *draws.sample(others, min(len(others), 5))]
            asked.append(
                RawQuestion(
                    id=f"{town.name}-{topic}",
                    query=f"What is the {topic} of {town.name}?",
                    sections=tuple((page.name, tuple(map(page.sentence, page.facts))) for page in shown),
                    evidence=(town.sentence(topic),),
                    answers=(town.facts[topic],),
                    needs_all=True,
                )
            )
        questions += draws.sample(asked, len(asked))
    return questions
