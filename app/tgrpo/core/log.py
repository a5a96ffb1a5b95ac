"""The package's log. Events go to the standard logger named "tgrpo", and nowhere if the program has no handler."""

import logging
from collections.abc import Mapping
from typing import Any, NoReturn

import structlog

from tgrpo.core.scrubbing import scrub
from tgrpo.core.text import printable

LOGGER = logging.getLogger("tgrpo")


def to_standard_logging(_: object, level: str, event: Mapping[str, Any]) -> NoReturn:
    """Passes a structlog event on, without keys. The record's `fields` holds its parts, for a JSON log."""
    if LOGGER.hasHandlers():  # without one, Python would print warnings unasked
        fields = {name: v if isinstance(v, int | float) else scrub(str(v)) for name, v in event.items()}
        text = "  ".join([str(fields["event"]), *(f"{name}={v}" for name, v in fields.items() if name != "event")])
        number = logging.getLevelNamesMapping().get(level.upper(), logging.ERROR)
        LOGGER.log(number, "%s", printable(text), extra={"fields": fields})
    raise structlog.DropEvent


log = structlog.wrap_logger(
    structlog.ReturnLogger(),
    processors=[structlog.contextvars.merge_contextvars, to_standard_logging],
    wrapper_class=structlog.make_filtering_bound_logger(logging.DEBUG),
)
