"""How a command starts and ends: the environment, signals, errors and the exit status."""

import asyncio
import atexit
import os
import shlex
import signal
import sys
import threading
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from tgrpo.cli.console import remark, set_up_logging
from tgrpo.cli.display import ProgressDisplay
from tgrpo.core.errors import Halted, Stopped, TgrpoError, first_leaf

if TYPE_CHECKING:
    from tgrpo.session.configuring import Invocation

T = TypeVar("T")
INTERRUPTED = 130
DEADLINE_SECONDS = 8
_LIBRARY_DEFAULTS = {
    "TRANSFORMERS_VERBOSITY": "error",
    "HF_HUB_VERBOSITY": "error",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    # torch's idle threads spin for less long. That slows an idle machine a little, and speeds a busy one up a lot.
    "GOMP_SPINCOUNT": "1000",
}


_display = ProgressDisplay()


def start(config: str | None = None, assignments: Sequence[str] | None = None, **flags: Any) -> "Invocation":
    """Reads the environment and sets up the log. `flags` are the recipe's flags, by name."""
    from tgrpo.session.configuring import Invocation

    invocation = Invocation.from_command(config, assignments, flags)
    set_up_logging(invocation.environment.tgrpo_log_format)
    for name, value in _LIBRARY_DEFAULTS.items():
        os.environ.setdefault(name, value)
    return replace(invocation, show_status=lambda status: _display.show(status.progress, status.bottleneck))


def run_async(work: Coroutine[Any, Any, T], on_terminate: Callable[[], None] | None = None) -> T:
    """Returns the result of `work`.

    Ctrl-C cancels it, and so do SIGTERM and SIGHUP unless `on_terminate` is given. A later Ctrl-C exits at once.
    """
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)
    interrupted = False

    def interrupt() -> None:
        nonlocal interrupted
        if not interrupted:
            interrupted = True
            task.cancel()
            loop.call_later(DEADLINE_SECONDS, leave, INTERRUPTED)  # in case a library swallows the cancellation
            # `make` and `uv run` pass on a signal that the terminal has already sent to all.
            loop.call_later(0.5, loop.add_signal_handler, signal.SIGINT, leave, INTERRUPTED)

    loop.add_signal_handler(signal.SIGINT, interrupt)
    endings = [signal.SIGTERM, *([] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP])]  # nohup
    for ending in endings:
        loop.add_signal_handler(ending, on_terminate or interrupt)
    try:
        return loop.run_until_complete(task)
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
    except ExceptionGroup as group:
        raise first_leaf(group) from None
    finally:
        _display.close()
        for handled in (signal.SIGINT, *endings):
            loop.remove_signal_handler(handled)


def how_to_continue(stop: Stopped) -> str:
    arguments = _with_setting(sys.argv[1:], stop.assignment) if isinstance(stop, Halted) else sys.argv[1:]
    purpose = f"To continue, {stop.effect}," if isinstance(stop, Halted) else "To continue,"
    purpose += f" {stop.remedy} and" if stop.remedy else ""
    return f"All finished work is kept. {purpose} run: {shlex.join(['tgrpo', *arguments])}"


def _with_setting(arguments: Sequence[str], assignment: str) -> list[str]:
    """Returns a command's arguments with one --set for the assignment's key, in place of any that it had."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    key, kept = assignment.partition("=")[0], list[str]()
    for argument in arguments[:end]:
        if kept[-1:] == ["--set"] and argument.startswith(f"{key}="):
            kept.pop()
        elif not argument.startswith(f"--set={key}="):
            kept.append(argument)
    return [*kept, "--set", assignment, *arguments[end:]]


def explain(error: TgrpoError) -> int:
    remark(f"{'Stopped' if isinstance(error, Stopped) else 'Error'}: {error}", "red")
    if isinstance(error, Stopped):
        remark(how_to_continue(error))
    return error.exit_status


def leave(status: int) -> NoReturn:
    """Exits without waiting for threads, which may be deep in a forward pass or a download."""
    watchdog = threading.Timer(2, os._exit, [status])
    watchdog.daemon = True
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, TgrpoError):
            stream.flush()
    watchdog.start()
    atexit._run_exitfuncs()  # the Trio SDK closes its session here
    os._exit(status)
