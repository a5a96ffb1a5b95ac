"""Whether `budget.max_cost` can hold: each paid service that a command calls needs a price."""

from collections.abc import Sequence

from tgrpo.core import registry
from tgrpo.core.settings.config import Config
from tgrpo.core.settings.environment import Environment, bearer
from tgrpo.core.settings.secrets import CHAT_SECTIONS
from tgrpo.runtime.kinds import AnyKind
from tgrpo.runtime.spend import is_unpriced
from tgrpo.tools.jobs import LOOK_UP, READ_PAGE

_BY_THE_CALL = ("search", "reader", "tools")


def _services_of(kind: AnyKind, config: Config) -> set[str]:
    if kind in (LOOK_UP, READ_PAGE):
        return {"search" if kind is LOOK_UP else "reader"}
    services: set[str] = {part for part in kind.needs if part in CHAT_SECTIONS}
    if "policy" in kind.needs:
        services.add("trainer" if kind.role == "trainer" else "sampler")
    if "tools" in kind.needs and config.offers_tools:
        are_own = any(name not in registry.TABLES["tools"] for name in config.tools.extra)
        services |= {*["search", "reader"] * config.searches, *["tools"] * are_own}
    return services


def missing_prices(environment: Environment, config: Config, kinds: Sequence[AnyKind]) -> list[str]:
    """Returns a sentence if these kinds of job would call a paid service that `budget.max_cost` could not count."""
    if not config.budget.max_cost:
        return []
    unpriced = {service for kind in kinds for service in _services_of(kind, config) if is_unpriced(service, config)}
    if any("server" in kind.needs for kind in kinds) and not config.prices.sampler.is_set:
        unpriced.add("sampler")  # a served model counts as the sampler, whatever the policy's backend is
    if not (environment.tgrpo_redis_url or bearer(environment.jina_api_key)):
        unpriced.discard("reader")  # Jina is free without a key
    if not unpriced:
        return []
    flags = (
        f"--set prices.{name}.{unit}=PRICE"
        for name in sorted(unpriced)
        for unit in (["call"] if name in _BY_THE_CALL else ["input"] if name == "trainer" else ["input", "output"])
    )
    return [
        f"budget.max_cost cannot hold without a price for: {', '.join(sorted(unpriced))}. Add {' '.join(flags)}. "
        "A price is for one call or a million tokens, and 0 says that the service is free."
    ]
