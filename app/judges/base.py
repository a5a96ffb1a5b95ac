"""What a judge provides."""

from typing import Protocol

from app.records import Question, Verdict


class Judge(Protocol):
    async def compare(self, question: Question, first: str, second: str) -> Verdict:
        """Raises `ServiceError` rather than guess: a failure is never a tie, a loss or a coin flip."""
