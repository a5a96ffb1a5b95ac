"""A config's budget in the queue's terms, and what to say when it has run out."""

import math
from collections.abc import Mapping

from tgrpo.errors import Halted
from tgrpo.queue.budgets import Budget
from tgrpo.schema import Usage
from tgrpo.settings.config import Config, Price

_SETTINGS = ("max_calls", "max_tokens", "max_cost")  # in the order of a budget's limits


def budget_of(config: Config) -> Budget:
    prices = {service: price.rates for service, price in config.prices if isinstance(price, Price)}
    return Budget(limits=[getattr(config.budget, name) or 0 for name in _SETTINGS], prices=prices)


def is_used_up(budget: Budget, spend: Mapping[str, Usage]) -> bool:
    return any(0 < limit <= used for limit, used in zip(budget.limits, budget.amounts(spend), strict=True))


def halt_for(budget: Budget, spend: Mapping[str, Usage], needed: Mapping[str, Usage]) -> Halted:
    """Returns the stop for the limit that the next call would pass furthest, with a value that lets it through."""
    measures = zip(_SETTINGS, budget.limits, budget.amounts(spend), budget.amounts(needed), strict=True)
    name, limit, used, need = max((each for each in measures if each[1]), key=lambda each: sum(each[2:]) / each[1])
    message = f"The budget is used up: {used:,.10g} of budget.{name} = {limit:,.10g}"
    short = f", and the next call needs about {need:,.10g}" if used < limit < used + need else ""
    raised = used + max(used, limit, 2 * need)
    assignment = f"budget.{name}={round(raised, 9) if name == 'max_cost' else math.ceil(raised)}"
    effect = "with as much again" if 2 * need <= max(used, limit) else "with room for it"
    return Halted(f"{message}{short}. Raise it to go on.", assignment, effect)
