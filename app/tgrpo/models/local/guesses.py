"""Guessing the next few tokens from what was sampled before, so that one forward pass can check several.

A guess only saves time. Every token is still drawn from the model, with the same random numbers.
"""

from collections.abc import Sequence

_CONTEXTS = (4, 2, 1)  # tokens looked back, the longest first
_MAX_ENTRIES = 300_000
_FREE_TOKENS = 48  # up to about so many in a pass, reading the weights costs more than the arithmetic
_LONGEST_GUESS = 7


class Guesser:
    """Remembers which token last followed each short context, and how often that has been right of late."""

    def __init__(self) -> None:
        self._following: dict[tuple[int, ...], int] = {}
        self._accuracy = 0.0

    def _next(self, tokens: Sequence[int]) -> int | None:
        known = (self._following.get(tuple(tokens[-size:])) for size in _CONTEXTS)
        return next((token for token in known if token is not None), None)

    def learn(self, tokens: Sequence[int], token: int) -> None:
        """Notes that `token` was drawn after `tokens`."""
        self._accuracy += 0.01 * ((self._next(tokens) == token) - self._accuracy)
        if len(self._following) > _MAX_ENTRIES:
            self._following.clear()
        self._following |= {tuple(tokens[-size:]): token for size in _CONTEXTS}

    def guesses(self, sequences: Sequence[list[int]], room: int) -> list[list[int]]:
        """Returns equally many tokens to follow each sequence: at most `room`, and none where guessing does not pay."""
        worthwhile = _FREE_TOKENS // len(set(map(tuple, sequences))) - 1 if self._accuracy > 0.5 else 0
        guessed = []
        for tokens in sequences:
            tail = tokens[-max(_CONTEXTS) :]
            start = len(tail)
            for _ in range(min(worthwhile, room, _LONGEST_GUESS)):
                tail.append(self._next(tail) or 0)
            guessed.append(tail[start:])
        return guessed
