"""The processes of another trainer, when it runs under torch.distributed."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tgrpo.core.errors import TgrpoError

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


class TrainerProcesses:
    """This process among the trainer's. Without torch.distributed, it is the only one."""

    def __init__(self) -> None:
        module: Any = sys.modules.get("torch.distributed")  # never imported here: a trainer that uses it already has
        self._distributed = module if module and module.is_available() and module.is_initialized() else None
        self.index: int = module.get_rank() if self._distributed else 0
        self.count: int = module.get_world_size() if self._distributed else 1
        self.has_unreachable_peers = not self._distributed and os.environ.get("WORLD_SIZE", "1") != "1"

    def gather(self, value: Item) -> list[Item]:
        """Returns every process's value, in the order of the processes."""
        values = [value] * self.count
        if self._distributed:
            self._distributed.all_gather_object(values, value)
        return values

    def share_out(self, items: Sequence[Item], work: Callable[[Sequence[Item]], list[Outcome]]) -> list[Outcome]:
        """Has each process do a part of the items, and returns all outcomes. One's error is raised in them all."""
        own: list[Outcome] | TgrpoError
        try:
            own = work(part) if (part := items[self.index :: self.count]) else []
        except TgrpoError as error:  # raising now would leave the others waiting
            own = error
        parts = []
        for outcomes in self.gather(own):
            if isinstance(outcomes, TgrpoError):
                raise outcomes
            parts.append(outcomes)
        return [parts[number % self.count][number // self.count] for number in range(len(items))]
