"""The groups that a report can show, packed so that the page opens without reading them."""

import base64
import gzip
from collections.abc import Sequence
from typing import Any

import orjson

from tgrpo.core.records import Group, Rollout
from tgrpo.models.tags import written
from tgrpo.runtime.journal import Journal
from tgrpo.training.commits import groups_in

MAX_BYTES = 12 * 2**20


def spread_out(steps: Sequence[int]) -> list[int]:
    """Orders steps as the last, the first, then each time the one that is farthest from those taken."""
    gaps, order = dict.fromkeys(reversed(steps), float("inf")), []
    while gaps:
        order.append(chosen := max(gaps, key=gaps.__getitem__))
        gaps = {step: min(gap, abs(step - chosen)) for step, gap in gaps.items() if step != chosen}
    return order


def packed_steps(journal: Journal, steps: Sequence[int], wanted: Sequence[int]) -> dict[int, str]:
    """Returns the wanted steps, and as many others as fit in MAX_BYTES."""
    packed: dict[int, str] = {}
    size = 0
    for step in dict.fromkeys([*wanted, *spread_out(steps)]):
        if size > MAX_BYTES and step not in wanted:
            break
        groups = [_shown(group, journal.results(group.rollouts, Rollout)) for group in groups_in(journal, step)]
        packed[step] = base64.b64encode(gzip.compress(orjson.dumps(groups), mtime=0)).decode()
        size += len(packed[step])
    return dict(sorted(packed.items()))


def _shown(group: Group, rollouts: Sequence[Rollout]) -> dict[str, Any]:
    return group.model_dump(exclude={"rollouts", "matches"}) | {
        "matches": [match.model_dump() | {"winner": match.winner} for match in group.matches],
        "rollouts": [rollout.entry.model_dump() | _trajectory(rollout) for rollout in rollouts],
    }


def _trajectory(rollout: Rollout) -> dict[str, Any]:
    """Returns what follows the question, which the page shows once for the whole group."""
    response = rollout.messages[len(rollout.prompt.messages) :]
    shown = [{"role": message.role, "text": written(message)} for message in response]
    return {"messages": shown, "error": rollout.error}
