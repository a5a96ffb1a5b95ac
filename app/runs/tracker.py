"""SwanLab, fed by the coordinator through a child process.

`swanlab.init` takes over signals and standard streams, and its uploads can stall. In a child, none of that can
reach training, and the child ends when its pipe closes, however the coordinator ends.
"""

import queue
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import structlog

from app.files import json_line
from app.settings.config import Config, flatten

log = structlog.get_logger()
_CLOSING_SECONDS = {"success": 30, "crashed": 5, "aborted": 1.5}


class Tracker:
    def __init__(self) -> None:
        self.lines: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        self.lines.put(json_line({"step": step, "metrics": metrics}))


@contextmanager
def tracking(config: Config, folder: Path, run_id: str, facts: Mapping[str, object]) -> Iterator[Tracker]:
    """`run_id` makes a continued run continue the same SwanLab run."""
    tracker = Tracker()
    if config.swanlab.mode == "disabled":
        yield tracker
        return
    start = {
        "project": config.swanlab.project,
        "name": config.run.name,
        "mode": config.swanlab.mode,
        "id": f"tgrpo{run_id}",
        "log_dir": str(folder.resolve() / "swanlog"),
        "config": flatten(config.model_dump()) | dict(facts),
    }
    tracker.lines.put(json_line(start))
    command = [sys.executable, "-P", str(Path(__file__).with_name("tracker_process.py"))]
    pipe = subprocess.PIPE
    child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, start_new_session=True)
    threads = [threading.Thread(target=work, args=(child, tracker), daemon=True) for work in (_feed, _listen)]
    for thread in threads:
        thread.start()
    state = "success"
    try:
        yield tracker
    except BaseException as error:
        state = "crashed" if isinstance(error, Exception) else "aborted"
        raise
    finally:
        tracker.lines.put(json_line({"finish": state}))
        tracker.lines.put(None)
        try:
            child.wait(_CLOSING_SECONDS[state])
        except subprocess.TimeoutExpired:
            log.warning("SwanLab did not finish in time; every metric is in train.jsonl")
        finally:
            child.kill()
            threads[1].join(1)


def _feed(child: "subprocess.Popen[bytes]", tracker: Tracker) -> None:
    assert child.stdin
    with suppress(OSError), child.stdin:
        for line in iter(tracker.lines.get, None):
            child.stdin.write(line)
            child.stdin.flush()


def _listen(child: "subprocess.Popen[bytes]", tracker: Tracker) -> None:
    assert child.stdout
    with child.stdout:
        for line in child.stdout:
            log.warning(line.decode(errors="replace").strip())
