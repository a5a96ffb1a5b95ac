"""What usage costs, and whether a budget is used up."""

from collections.abc import Mapping

from app.records import Usage
from app.settings.config import Config, Price, PriceSettings


def cost_of(service: str, usage: Usage, prices: PriceSettings) -> float | None:
    price: Price = getattr(prices, service)
    if price == Price():
        return None
    return usage.calls * price.call + (usage.input_tokens * price.input + usage.output_tokens * price.output) / 1e6


def total_cost(spend: Mapping[str, Usage], prices: PriceSettings) -> float | None:
    """Of the services that have a price; None if none has."""
    costs = [cost for service, usage in spend.items() if (cost := cost_of(service, usage, prices)) is not None]
    return sum(costs) if costs else None


def exhausted_budget(spend: Mapping[str, Usage], config: Config) -> str | None:
    total = sum(spend.values(), Usage())
    used = {
        "max_cost": total_cost(spend, config.prices) or 0,
        "max_tokens": total.input_tokens + total.output_tokens,
        "max_calls": total.calls,
    }
    for name, limit in config.budget:
        if limit is not None and used[name] >= limit:
            return (
                f"The budget is used up: {used[name]:,.10g} of budget.{name} = {limit:,.10g}. "
                f"Raise it with --set budget.{name}=..."
            )
    return None


def spend_metrics(spend: Mapping[str, Usage], prices: PriceSettings) -> dict[str, float]:
    metrics: dict[str, float] = {
        f"spend/{service}_{name}": value for service, usage in sorted(spend.items()) for name, value in usage if value
    }
    cost = total_cost(spend, prices)
    return metrics if cost is None else metrics | {"spend/cost": cost}
