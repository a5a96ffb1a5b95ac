"""The tracker's child process. JSON lines come in; warnings for the user go out."""

import json
import os
import queue
import sys
import threading
import time
from typing import Any, TextIO

_ORPHAN_SECONDS = 30


def _read(messages: queue.SimpleQueue[dict[str, Any]]) -> None:
    finished = False
    for line in sys.stdin.buffer:
        if line.endswith(b"\n"):
            messages.put(message := json.loads(line))
            finished = "finish" in message
    messages.put({"finish": "crashed"})
    time.sleep(_ORPHAN_SECONDS if finished else 2)
    os._exit(0)


def _begin(swanlab: Any, start: dict[str, Any], warnings: TextIO) -> None:
    mode, identity = start.pop("mode"), start.pop("id")
    # No probes: they would upload the machine's details, its command line and its terminal.
    off = ("hardware", "runtime", "requirements", "conda", "git", "monitor")
    settings = swanlab.Settings(interactive=False, probe=dict.fromkeys(off, False), terminal={"proxy_type": "none"})
    if mode == "online" and not settings.api_key:
        print("SwanLab has no login, so it logs offline. Run `swanlab login`, or set SWANLAB_API_KEY.", file=warnings)
        mode = "offline"
    try:
        resuming = {"id": identity, "resume": "allow"} if mode == "online" else {}
        run = swanlab.init(mode=mode, settings=settings, **start, **resuming)
    except Exception as error:
        print(f"SwanLab's {mode} mode failed, so it logs offline: {' '.join(str(error).split())[:200]}", file=warnings)
        swanlab.init(mode="offline", settings=settings, **start)
    else:
        if run.mode != mode:
            print("SwanLab cannot be reached, so it logs offline. Upload later with `swanlab sync`.", file=warnings)


def main() -> None:
    warnings = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # SwanLab's own chatter
    messages: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
    threading.Thread(target=_read, args=(messages,), daemon=True).start()
    try:
        import swanlab

        _begin(swanlab, messages.get(), warnings)
        while "finish" not in (message := messages.get()):
            swanlab.log(message["metrics"], step=message["step"])
        swanlab.finish(state=message["finish"])
    except Exception as error:
        print(f"SwanLab is off for this run: {' '.join(str(error).split())[:200]}", file=warnings)
    os._exit(0)


if __name__ == "__main__":
    main()
