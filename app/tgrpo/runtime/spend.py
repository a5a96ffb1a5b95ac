"""What usage costs."""

from collections.abc import Mapping

from tgrpo.core import registry
from tgrpo.core.schema import Usage
from tgrpo.core.settings.config import Config, Price, PriceSettings


def cost_of(service: str, usage: Usage, prices: PriceSettings) -> float | None:
    """Returns None for a service that is free or has no price, such as one that a plugin records under its own name."""
    price = dict(prices).get(service)
    if not isinstance(price, Price) or price.rates == Price().rates:
        return None
    return usage.cost(price.rates)


def is_free(service: str, config: Config) -> bool:
    policy_is_local = registry.spec("policies", config.policy.backend).is_local
    search = registry.spec("search", config.tools.search)
    free = {
        "sampler": policy_is_local,
        "trainer": policy_is_local,
        "judge": registry.spec("judges", config.judge.backend).is_local,
        "search": search.is_local or search.is_free,
        "reader": search.is_local,
        "scholar": True,
        "support": True,  # the local entailment model
    }
    return free.get(service, False)


def is_unpriced(service: str, config: Config) -> bool:
    """Returns whether a service may cost money, but has no price. An explicit 0 is a price."""
    price = dict(config.prices).get(service)
    return not (is_free(service, config) or (isinstance(price, Price) and price.is_set))


def left_out(spend: Mapping[str, Usage], config: Config) -> str:
    """Returns the words that follow a total cost, if it leaves out services that have no price."""
    names = [name for name, usage in sorted(spend.items()) if usage.calls and is_unpriced(name, config)]
    return f", without {', '.join(names)} (no price)" if names else ""


def total_cost(spend: Mapping[str, Usage], prices: PriceSettings) -> float | None:
    """Returns the cost of the services that have a price, or None if none has."""
    costs = [cost for service, usage in spend.items() if (cost := cost_of(service, usage, prices)) is not None]
    return sum(costs) if costs else None


def spend_metrics(spend: Mapping[str, Usage], prices: PriceSettings) -> dict[str, float]:
    metrics: dict[str, float] = {
        f"spend/{service}_{name}": value for service, usage in sorted(spend.items()) for name, value in usage if value
    }
    cost = total_cost(spend, prices)
    return metrics if cost is None else metrics | {"spend/cost": cost}
