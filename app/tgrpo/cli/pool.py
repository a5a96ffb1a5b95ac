"""`tgrpo status` without a run: the pool of shared workers."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from tgrpo.cli.console import output, plain, print_lines
from tgrpo.cli.display import queue_table, table
from tgrpo.cli.lifecycle import run_async, start

if TYPE_CHECKING:
    from tgrpo.runtime.pool import Pool

_PRINT_SECONDS = 5  # between snapshots, where the screen cannot be redrawn


def show_pool(*, watch: bool, as_json: bool) -> None:
    from tgrpo.api.pool import look_at_pool

    live, printed_at = Live(console=output, auto_refresh=False), -float("inf")

    def show(pool: "Pool") -> None:
        nonlocal printed_at
        if as_json:
            print_lines([pool.model_dump(mode="json")])
        elif watch and output.is_terminal:
            live.start()
            live.update(Group(*_parts_of(pool)), refresh=True)
        elif time.monotonic() - printed_at >= _PRINT_SECONDS:
            printed_at = time.monotonic()
            for part in (*_parts_of(pool), *[plain("")] * watch):
                output.print(part, soft_wrap=isinstance(part, Text))

    try:
        with suppress(KeyboardInterrupt):
            run_async(look_at_pool(start().environment, show, watch=watch))
    finally:
        live.stop()


def _parts_of(pool: "Pool") -> Iterator[RenderableType]:
    if pool.workers:
        rows = (
            (w.id, w.role, w.version, f"{w.busy}/{w.slots}", f"{w.rate:.3g}", w.done, w.errors) for w in pool.workers
        )
        yield table(("Worker", "Role", "Version", "Busy", "Jobs/s", "Done", "Errors"), rows)
    else:
        yield plain("The pool has no workers. Start one with `tgrpo worker ROLE`.")
    for worker in pool.workers:
        if worker.problem:
            yield plain(f"{worker.id}: {worker.problem}", "yellow")
        elif worker.last_error:
            yield plain(f"{worker.id} last failed with: {worker.last_error}", "dim")
    yield plain("" if pool.runs else "\nNo run is using the pool.")
    for run in pool.runs:
        yield plain(f"Run {run.name} ({run.process}){f': {run.progress}' * bool(run.progress)}")
    if pool.runs:
        yield queue_table(pool.queues)
        waiting = [f"{n:,} {kind}" for queue in pool.queues.values() for kind, n in queue.queued_by_kind.items() if n]
        yield plain(f"\nJobs waiting: {', '.join(waiting) or 'none'}.")
        yield plain(f"Limited by {str(pool.bottleneck) or 'nothing just now.'}")
