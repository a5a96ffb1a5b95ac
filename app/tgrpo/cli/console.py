"""Standard error: logs, and the console that the progress display shares with them."""

import logging
import sys
from typing import Any

import orjson
import structlog
from rich.console import Console
from rich.text import Text

from tgrpo.scrubbing import scrub
from tgrpo.text import printable

errors = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
output = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 160)
_STYLES = {"warning": "yellow", "error": "red"}


def plain(text: str, style: str = "") -> Text:
    """Text from anywhere, safe to show: no keys, no control codes, no markup."""
    return Text(printable(scrub(text)), style=style)


def set_up_logging(log_format: str) -> None:
    def show(_: object, level: str, event: Any) -> str:
        if log_format == "json":
            errors.print(plain(orjson.dumps(event | {"level": level}, default=str).decode()))
        else:
            head = f"{event.pop('timestamp')} {event.pop('event')}"
            fields = "".join(f"  {name}={value}" for name, value in event.items())
            errors.print(plain(head + fields, _STYLES.get(level, "")))
        raise structlog.DropEvent

    stamp = structlog.processors.TimeStamper("iso" if log_format == "json" else "%H:%M:%S", utc=log_format == "json")
    structlog.configure(processors=[stamp, show], wrapper_class=structlog.make_filtering_bound_logger(logging.INFO))
