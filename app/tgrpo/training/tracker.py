"""SwanLab and Weights & Biases, each fed by the coordinator through a child process.

Their `init` takes over signals and standard streams, and their uploads can stall. In a child, none of that can
reach training, and the child ends when its pipe closes, however the coordinator ends.
"""

import queue
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import IO

from tgrpo.core.files import json_line
from tgrpo.core.log import log
from tgrpo.core.settings.config import Config
from tgrpo.core.settings.secrets import shareable_settings
from tgrpo.core.threads import in_thread

Track = Callable[[int, Mapping[str, float]], None]
_NOT_TRACKED = ("plugins", "tools.definitions", "prices.")
_CLOSING_SECONDS = {"success": 30, "crashed": 5, "aborted": 1.5}


@asynccontextmanager
async def tracking(config: Config, folder: Path, run_id: str, facts: Mapping[str, object]) -> AsyncIterator[Track]:
    """Yields a function that sends a step's metrics to each tracker.

    `run_id` makes a continued run continue the same tracked run.
    """
    start = {"name": config.run.name, "id": f"tgrpo{run_id}", "folder": str(Path.cwd() / folder)}
    # A tracker is a third party, so it gets no settings that describe the user's own systems.
    shared = {key: value for key, value in shareable_settings(config).items() if not key.startswith(_NOT_TRACKED)}
    async with AsyncExitStack() as stack:
        trackers = {"swanlab": config.swanlab.model_dump(), "wandb": config.wandb.model_dump()}
        children = [
            await stack.enter_async_context(_child(name, start | {"config": shared | dict(facts)} | tracker))
            for name, tracker in trackers.items()
            if tracker["mode"] != "disabled"
        ]

        def track(step: int, metrics: Mapping[str, float]) -> None:
            for send in children:
                send(json_line({"step": step, "metrics": metrics}))

        yield track


@asynccontextmanager
async def _child(name: str, start: object) -> AsyncIterator[Callable[[bytes], None]]:
    command = [sys.executable, "-P", str(Path(__file__).with_name("tracker_process.py")), name]
    pipe = subprocess.PIPE
    child = subprocess.Popen(  # noqa: ASYNC220 - asyncio's child watcher would add a thread for nothing
        command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, start_new_session=True
    )
    lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    lines.put(json_line(start))
    threading.Thread(target=_feed, args=(child.stdin, lines), daemon=True).start()
    listening = threading.Thread(target=_listen, args=(child.stdout,), daemon=True)
    listening.start()
    state = "success"
    try:
        yield lines.put
    except BaseException as error:
        state = "crashed" if isinstance(error, Exception) else "aborted"
        raise
    finally:
        lines.put(json_line({"finish": state}))
        lines.put(b"")
        try:
            await in_thread(lambda: child.wait(_CLOSING_SECONDS[state]))
        except subprocess.TimeoutExpired:
            log.warning(f"the {name} tracker did not finish in time; every metric is in the output files")
        finally:
            child.kill()
            child.wait()
            listening.join(1)


def _feed(pipe: IO[bytes], lines: queue.SimpleQueue[bytes]) -> None:
    with suppress(OSError), pipe:
        for line in iter(lines.get, b""):
            pipe.write(line)
            pipe.flush()


def _listen(pipe: IO[bytes]) -> None:
    with pipe:
        for line in pipe:
            log.warning(line.decode(errors="replace").strip())
