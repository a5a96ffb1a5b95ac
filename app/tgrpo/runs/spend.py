"""What usage costs."""

from collections.abc import Mapping

from tgrpo.schema import Usage
from tgrpo.settings.config import Price, PriceSettings


def cost_of(service: str, usage: Usage, prices: PriceSettings) -> float | None:
    """Returns None for a service without a price, such as one that a plugin records under its own name."""
    price = dict(prices).get(service)
    if not isinstance(price, Price) or price == Price():
        return None
    return usage.cost(price.rates)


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
