"""A run's committed groups with their rollouts, for the commands that use them again."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tgrpo.core.errors import InputError
from tgrpo.core.records import Group, Rollout
from tgrpo.runtime.journal import Journal
from tgrpo.training.commits import commits_in, groups_in

_STEPS = re.compile(r"(\d{1,9})(?:-(\d{1,9}))?")


@dataclass(frozen=True)
class StoredGroup:
    step: int
    group: Group

    @property
    def place(self) -> str:
        """Where its jobs stand in the run, such as "step-3/question-0"."""
        return self.group.rollouts[0].rsplit("/rollout-", 2)[0]

    @property
    def name(self) -> str:
        """Its number in its step, as the viewer has it."""
        return self.place.partition("/question-")[2]

    def rollouts(self, journal: Journal) -> list[Rollout]:
        return journal.results(self.group.rollouts, Rollout)


def chosen_steps(journal: Journal, wanted: str) -> list[int]:
    """Returns the committed steps that --steps names: all, or numbers and ranges with commas between."""
    steps = [commit.step for commit in commits_in(journal)[1:]]
    if not steps:
        raise InputError(f"{journal.path.parent} has no committed step yet.")
    if wanted.strip().lower() == "all":
        return steps
    chosen = set[int]()
    for part in wanted.replace(",", " ").split() or [wanted]:
        found = _STEPS.fullmatch(part)
        first, last = (int(found[1]), int(found[2] or found[1])) if found else (0, -1)
        if first > last:
            raise InputError(f"--steps {part}: give all, or numbers and rising ranges, such as 3,5-8.")
        if first < steps[0] or last > steps[-1]:
            raise InputError(
                f"--steps {part}: the run has steps {steps[0]} to {steps[-1]}. Give some of those, or all."
            )
        chosen.update(range(first, last + 1))
    return sorted(chosen)


def stored_groups(journal: Journal, steps: Sequence[int]) -> Iterator[StoredGroup]:
    """Reads one step at a time."""
    return (StoredGroup(step, group) for step in steps for group in groups_in(journal, step))
