"""A tracker's child process. JSON lines come in; warnings for the user go out."""

import json
import os
import queue
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

_ORPHAN_SECONDS = 30
Warn = Callable[[str], object]


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:200]


class SwanLab:
    """A SwanLab run that falls back to offline logging."""

    def __init__(self, start: dict[str, Any], warn: Warn) -> None:
        import swanlab

        mode, names = start["mode"], {key: start[key] for key in ("project", "name", "config")}
        # No probes: they would upload the machine's details, its command line and its terminal.
        off = dict.fromkeys(("hardware", "runtime", "requirements", "conda", "git", "monitor"), False)
        settings = swanlab.Settings(interactive=False, probe=off, terminal={"proxy_type": "none"})
        names |= {"settings": settings, "log_dir": f"{start['folder']}/swanlog"}
        if mode == "online" and not settings.api_key:
            warn("SwanLab has no login, so it logs offline. Run `swanlab login`, or set SWANLAB_API_KEY.")
            mode = "offline"
        try:
            resuming = {"id": start["id"], "resume": "allow"} if mode == "online" else {}
            self._run = swanlab.init(mode=mode, **names, **resuming)
        except Exception as error:
            warn(f"SwanLab's {mode} mode failed, so it logs offline: {_brief(error)}")
            self._run = swanlab.init(mode=(mode := "offline"), **names)
        if self._run.mode != mode:
            warn("SwanLab cannot be reached, so it logs offline. Upload later with `swanlab sync`.")

    def log(self, step: int, metrics: dict[str, float]) -> None:
        self._run.log(metrics, step=step)

    def finish(self, state: str) -> None:
        self._run.finish(state=state)


class WandB:
    """A Weights & Biases run that falls back to offline logging."""

    def __init__(self, start: dict[str, Any], warn: Warn) -> None:
        os.environ["WANDB_ERROR_REPORTING"] = "false"
        import wandb

        names = {key: start[key] for key in ("project", "name", "config", "id")} | {"dir": start["folder"]}
        quiet = {"console": "off", "disable_git": True, "x_disable_stats": True, "x_disable_meta": True}
        names["settings"] = wandb.Settings(**quiet, init_timeout=30)
        try:
            self._run = wandb.init(mode=start["mode"], resume="allow", **names)
        except Exception as error:
            warn(f"Weights & Biases' {start['mode']} mode failed, so it logs offline: {_brief(error)}")
            self._run = wandb.init(mode="offline", **names)
        # Its own step only moves forward, but a validation comes in after later steps.
        self._run.define_metric("*", step_metric="step")
        self._already = int(self._run.summary.get("committed_step", 0))

    def log(self, step: int, metrics: dict[str, float]) -> None:
        if "reward/mean" not in metrics:
            self._run.log(metrics | {"step": step})
        elif step > self._already:
            self._run.log(metrics | {"step": step, "committed_step": step})

    def finish(self, state: str) -> None:
        self._run.finish(exit_code=int(state != "success"))


def _read(messages: queue.SimpleQueue[dict[str, Any]]) -> None:
    finished = False
    for line in sys.stdin.buffer:
        if line.endswith(b"\n"):
            messages.put(message := json.loads(line))
            finished = "finish" in message
    messages.put({"finish": "crashed"})
    time.sleep(_ORPHAN_SECONDS if finished else 2)
    os._exit(0)


def main(name: str) -> None:
    warnings = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # the library's own chatter
    messages: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
    threading.Thread(target=_read, args=(messages,), daemon=True).start()
    try:
        tracker = (SwanLab if name == "swanlab" else WandB)(messages.get(), lambda text: print(text, file=warnings))
        while "finish" not in (message := messages.get()):
            tracker.log(message["step"], message["metrics"])
        tracker.finish(message["finish"])
    except Exception as error:
        print(f"The {name} tracker is off for this run: {_brief(error)}", file=warnings)
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1])
