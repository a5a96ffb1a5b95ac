"""A config's budget in the queue's terms, and what to say when it has run out."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from tgrpo.core.errors import Halted
from tgrpo.core.schema import Usage
from tgrpo.core.settings.config import Config, Price
from tgrpo.runtime.queue.budgets import Budget

_SETTINGS = ("max_calls", "max_tokens", "max_cost")  # in the order of a budget's limits


def budget_of(config: Config) -> Budget:
    prices = {service: price.rates for service, price in config.prices if isinstance(price, Price)}
    return Budget(limits=[getattr(config.budget, name) or 0 for name in _SETTINGS], prices=prices)


def is_used_up(budget: Budget, spend: Mapping[str, Usage]) -> bool:
    return any(0 < limit <= used for limit, used in zip(budget.limits, budget.amounts(spend), strict=True))


@dataclass(frozen=True)
class Shortfall:
    """The limit that the next call would pass furthest, and the amounts in its measure."""

    setting: str
    limit: float
    used: float
    need: float  # of the next call
    used_before: float  # when this coordinator started
    has_advanced: bool  # whether this coordinator has journalled any work

    def for_a_run(self) -> "BudgetUsedUp":
        """Returns the stop where earlier spend goes on counting, so that the limit must rise by what is to be spent."""
        if self.used == self.used_before or 2 * self.need > self.limit - self.used_before:
            more = max(self.limit if self.used == self.used_before else 0, 2 * self.need)
            return self._stop(self.used + more, f"with {self._amount(more)} more")
        more = self.limit - self.used_before
        return self._stop(self.used + more, f"with as much again ({self._amount(more)})")

    def for_a_command(self) -> "BudgetUsedUp":
        """Returns the stop where the budget starts afresh with each use of the command."""
        if self.need <= self.limit and (self.has_advanced or self.used_before):
            return self._stop(self.limit, f"with as much again ({self._amount(self.limit)})")
        more = 2 * max(self.need, self.limit)  # the same budget would be spent on the same unfinished work
        return self._stop(more, f"with a larger budget ({self._amount(more)})")

    def _rounded(self, amount: float) -> float:
        return round(amount, 9) if self.setting == "max_cost" else math.ceil(amount)

    def _amount(self, amount: float) -> str:
        return f"{self._rounded(amount):,.12g} {self.setting.removeprefix('max_')}".removesuffix(" cost")

    def _stop(self, limit: float, effect: str) -> "BudgetUsedUp":
        message = f"The budget is used up: {self.used:,.10g} of budget.{self.setting} = {self.limit:,.10g}"
        is_short = self.used < self.limit < self.used + self.need
        short = f", and the next call needs about {self.need:,.10g}" if is_short else ""
        stop = BudgetUsedUp(f"{message}{short}.", f"budget.{self.setting}={self._rounded(limit)}", effect)
        stop.shortfall = self
        return stop


class BudgetUsedUp(Halted):
    """The budget has no room for the next call."""

    shortfall: Shortfall


def shortfall_of(budget: Budget, *amounts: Mapping[str, Usage], has_advanced: bool) -> Shortfall:
    """`amounts` are what is spent, what the next call needs, and what was spent when this coordinator started."""
    measures = zip(_SETTINGS, budget.limits, *map(budget.amounts, amounts), strict=True)
    name, limit, used, need, before = max((m for m in measures if m[1]), key=lambda m: (m[2] + m[3]) / m[1])
    return Shortfall(name, limit, used, need, before, has_advanced)
