"""Converting files on all cores, each within limits on time and memory, so that a bad file costs only itself.

Workers are fresh interpreters: nothing is forked, and the caller's main module is not imported again. The caller's
thread measures their memory, because macOS enforces no limit on it.
"""

import os
import subprocess
import sys
import time
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import suppress
from multiprocessing.connection import Pipe, wait
from pathlib import Path

import psutil

from tgrpo.core.files import MEGABYTE
from tgrpo.data.conversion.converted import Unreadable
from tgrpo.data.conversion.formats import Outcome

SECONDS, SECONDS_PER_MEGABYTE = 30.0, 20.0
MEMORY, MEMORY_PER_BYTE = 512 * MEGABYTE, 100
MOST_SECONDS, MOST_MEMORY = 600.0, 4096 * MEGABYTE
_CHECK_SECONDS = 0.02


def convert_all(files: Sequence[Path]) -> Generator[tuple[Path, Outcome], None, None]:
    """Yields each file with its outcome, in the order in which they finish."""
    waiting, workers = deque(files), list[_Worker]()
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    try:
        while waiting or workers:
            while waiting and len(workers) < cores:
                workers.append(_Worker())
                workers[-1].begin(waiting.popleft())
            wait([worker.connection for worker in workers], _CHECK_SECONDS)
            for worker in list(workers):
                if (outcome := worker.outcome()) is None:
                    continue
                finished = worker.file
                if waiting and worker.is_reusable():
                    worker.begin(waiting.popleft())
                else:
                    worker.stop()
                    workers.remove(worker)
                yield finished, outcome
    finally:
        for worker in workers:
            worker.stop()


class _Worker:
    """A process, and the file that it is converting."""

    def __init__(self) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.worker", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path)))},
            )

    def begin(self, file: Path) -> None:
        size = 0
        with suppress(OSError):  # the worker will say why it cannot be read
            size = file.stat().st_size
        self.file, self._started = file, time.monotonic()
        self._seconds = min(SECONDS + SECONDS_PER_MEGABYTE * size / MEGABYTE, MOST_SECONDS)
        self._bytes = min(MEMORY + MEMORY_PER_BYTE * size, MOST_MEMORY)
        with suppress(OSError):  # it has died, which `outcome` finds
            self.connection.send((file, self._seconds))

    def outcome(self) -> Outcome | None:
        """Returns None while it is at work within its limits."""
        if self.connection.poll():
            try:
                outcome: Outcome = self.connection.recv()
            except (EOFError, OSError):
                return self._give_up("it crashed the program that converts it. Save it again")
            return outcome
        if self._memory() > self._bytes:
            return self._give_up(
                f"it needs over {self._bytes // MEGABYTE:,} MB of memory, which is its limit. Split it"
            )
        if time.monotonic() - self._started > self._seconds:
            return self._give_up(f"it takes over {self._seconds:.0f} s to convert, which is its limit. Split it")
        return None

    def is_reusable(self) -> bool:
        """Memory that a large file left in use must not count against the next one."""
        return self._process.poll() is None and self._memory() < MEMORY // 4

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self.connection.close()

    def _give_up(self, reason: str) -> Unreadable:
        self.stop()
        return Unreadable(reason)

    def _memory(self) -> int:
        with suppress(psutil.Error):
            return int(psutil.Process(self._process.pid).memory_info().rss)
        return 0
