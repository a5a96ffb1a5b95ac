"""What some work cost, with and without the cache of tool results.

Only the cost without it can be compared between runs, since whoever runs second finds the cache filled.
"""

from collections.abc import Iterable, Mapping

from tgrpo.core.schema import SAVED, Record, Usage
from tgrpo.core.settings.config import PriceSettings
from tgrpo.runtime.journal import Journal
from tgrpo.runtime.spend import total_cost

TRAINING, VALIDATION = "training", "validation"


class Account(Record):
    """Costs are None if no service has a price."""

    billed: dict[str, Usage]
    saved: dict[str, Usage]  # what the cache's hits would have been billed
    cost: float | None
    cost_without_cache: float | None
    cache_hits: int

    @property
    def without_cache(self) -> dict[str, Usage]:
        return added([*self.billed.items(), *self.saved.items()])


def added(entries: Iterable[tuple[str, Usage]]) -> dict[str, Usage]:
    totals: dict[str, Usage] = {}
    for service, usage in entries:
        totals[service] = totals.get(service, Usage()) + usage
    return dict(sorted(totals.items()))


def account_of(spend: Mapping[str, Usage], prices: PriceSettings) -> Account:
    """`spend` is as the journal has it, with what was saved under names of its own."""
    billed = {name: usage for name, usage in spend.items() if not name.startswith(SAVED)}
    saved = {name.removeprefix(SAVED): usage for name, usage in spend.items() if name not in billed}
    whole = total_cost(added([*billed.items(), *saved.items()]), prices)
    return Account(
        billed=billed,
        saved=saved,
        cost=None if whole is None else total_cost(billed, prices) or 0,
        cost_without_cache=whole,
        cache_hits=sum(usage.calls for usage in saved.values()),
    )


def accounts_of_run(journal: Journal, prices: PriceSettings) -> dict[str, Account]:
    """Returns the account of training, and that of validation if there was any."""
    entries: dict[str, list[tuple[str, Usage]]] = {TRAINING: []}
    for scope, service, usage in journal.spend_by_scope():
        purpose = VALIDATION if "held-out-" in scope or scope.endswith("validation") else TRAINING
        entries.setdefault(purpose, []).append((service, usage))
    return {purpose: account_of(added(own), prices) for purpose, own in entries.items()}
