"""Where a run stands at this moment. It is asked for every few seconds, so it reads little."""

import shlex
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson

from tgrpo.core.scrubbing import scrub
from tgrpo.runtime.journal import JOURNAL, Journal
from tgrpo.runtime.spend import cost_of, left_out, total_cost
from tgrpo.runtime.status import STATUS_FILE, Status
from tgrpo.session.folders import command_to_continue, state_of
from tgrpo.web.viewer.folders import RunFolders
from tgrpo.web.viewer.history import History

_STALE_SECONDS = 10


def live_state(folders: RunFolders, folder: Path, journal: Journal, history: History) -> dict[str, Any]:
    config, status = history.config, None
    with suppress(ValueError):
        status = Status.model_validate_json(folders.read(folder / STATUS_FILE) or b"")
    state = state_of(folder, history.done, config.run.max_steps)
    written = max(file.stat().st_mtime for file in folder.glob(f"{JOURNAL}*") if "-shm" not in file.name)
    is_current = status is not None and status.time > written - (_STALE_SECONDS if state == "running" else 2)
    spend = status.spend if status and is_current else journal.spend()  # which adds up every call
    cost, left = total_cost(spend, config.prices), max(config.run.max_steps - history.done, 0)
    shown = {
        "state": state,
        "stamp": history.stamp,
        "done": history.done,
        "steps": max(config.run.max_steps, history.done),
        "about": f"{config.policy.base_model} on {config.policy.backend} · {config.data.questions_per_batch} questions "
        f"× {config.rollout.group_size} rollouts a step · {config.reward.method} reward",
        "gain": history.gain,
        "warnings": sum(finding.is_warning for finding in history.page["findings"]),
        "spend": {
            name: dict(usage) | {"cost": cost_of(name, usage, config.prices)} for name, usage in sorted(spend.items())
        },
        "cost": cost,
        "currency": config.prices.currency,
        "unpriced": left_out(spend, config),
        "to_come": _to_come(history, list(spend), left),
        "groups": journal.rows("SELECT COUNT(*), COALESCE(MAX(id), 0) FROM groups")[0],
        "updated": written,
    }
    if state == "running" and status and not status.stopped:
        is_stale = time.time() - status.time > _STALE_SECONDS
        holding = "the coordinator: it is starting, or frozen." if is_stale else status.bottleneck
        shown |= {"progress": status.progress.model_dump(), "bottleneck": holding, "set_aside": status.set_aside}
    elif state == "stopped":
        cause = status.stopped if status else ""
        more = ["--set", status.assignment] if status and status.assignment else []
        shown["stop"] = {
            "cause": scrub(cause) or "The coordinator ended without a word. It may have been killed.",
            "remedy": status.remedy if status else "",
            "command": f"{command_to_continue(_from_here(folder))} {shlex.join(more)}".strip(),
        }
    return shown


def _from_here(folder: Path) -> Path:
    return folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) and folder != Path.cwd() else folder


def _to_come(history: History, services: list[str], steps: int) -> dict[str, float] | None:
    """Returns what the remaining steps will take, if they are like the recent ones."""
    if not (steps and history.steps):
        return None
    tokens = (f"spend/{service}_{side}_tokens" for service in services for side in ("input", "output"))
    return {
        "cost": steps * (history.recent_growth("spend/cost") or 0),
        "tokens": steps * sum(history.recent_growth(name) or 0 for name in tokens),
    }


def warm_start_of(journal: Journal) -> dict[str, Any] | None:
    """Returns the warm start's loss at each batch so far, and how many batches it has."""
    among = "WHERE job GLOB 'step-0/warm_start-*' ORDER BY rowid DESC LIMIT 1"
    with journal.reading():
        for (body,) in journal.rows(f"SELECT body FROM results {among}"):
            losses = orjson.loads(zlib.decompress(body)).get("losses")
            return {"batches": len(losses), "losses": losses} if losses else None
        return next((orjson.loads(body) for (body,) in journal.rows(f"SELECT body FROM progress {among}")), None)
