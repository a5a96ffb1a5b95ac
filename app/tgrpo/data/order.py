"""The order in which a run draws its questions. It depends on the settings alone, so a run resumes exactly."""

from collections.abc import Sequence
from functools import lru_cache

from tgrpo.core.records import Question
from tgrpo.core.settings.config import Config
from tgrpo.core.text import digest


def drawn(questions: Sequence[Question], config: Config, cursor: int, count: int) -> list[Question]:
    """Returns the `count` questions that follow the first `cursor` draws. Each pass draws every question once."""
    places = (divmod(position, _pass_size(questions, config)) for position in range(cursor, cursor + count))
    if not config.data.shuffle:
        return [questions[index] for _, index in places]
    return [questions[_shuffled(len(questions), config.policy.seed, epoch)[index]] for epoch, index in places]


def any_of(questions: Sequence[Question], config: Config, seed: int) -> Question:
    return questions[seed % _pass_size(questions, config)]


def _pass_size(questions: Sequence[Question], config: Config) -> int:
    return len(questions) - config.data.drop_last * (len(questions) % config.data.questions_per_batch)


@lru_cache(maxsize=4)
def _shuffled(size: int, seed: int, epoch: int) -> list[int]:
    """Sorts by a hash, since `random.shuffle` may differ from one version of Python to the next."""
    return sorted(range(size), key=lambda index: digest(seed, epoch, index))
