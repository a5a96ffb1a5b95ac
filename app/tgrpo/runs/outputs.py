"""The recipe's output files. They are views of the journal, so whatever a crash does to them can be mended."""

import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tgrpo.files import json_line
from tgrpo.records import Group, Rollout

TRAIN, JUDGE, VALIDATION, BEST = "train.jsonl", "judge.jsonl", "validation.jsonl", "best-checkpoint.json"
_STEP = re.compile(rb'"step":\s*(\d+)')
_RECIPE_FILES = (TRAIN, JUDGE, "checkpoint-step-*.json", "rollout-step-*.jsonl")


def rollouts_name(step: int) -> str:
    return f"rollout-step-{step}.jsonl"


def metrics_line(step: int, metrics: Mapping[str, float]) -> bytes:
    return json_line({"step": step, "metrics": {key: int(x) if x == int(x) else x for key, x in metrics.items()}})


def judge_line(step: int, group: Group, rollouts: Sequence[Rollout]) -> bytes:
    line: dict[str, Any] = {"step": step, "id": group.question.id, "answers": [r.entry.answer for r in rollouts]}
    if group.score is None:
        return json_line(line | {"skipped": group.skipped})
    matches = [
        {"candidates": [match.first, match.second], "winner": match.winner, "decided_by": match.decided_by}
        | match.verdict.model_dump(exclude={"winner"})
        for match in group.matches
    ]
    return json_line(
        line
        | {
            "raw_scores": group.score.wins,
            "tournament_rewards": group.score.tournament,
            "format_rewards": group.score.format,
            "rewards": group.score.rewards,
            "advantages": group.score.advantages,
            "matches": matches,
        }
        | {f"{name}_rewards": values for name, values in group.score.terms.items()}
        | ({"no_signal": group.score.no_signal} if group.score.no_signal else {})
        | ({"rubrics": group.rubrics.model_dump(exclude_defaults=True)} if group.rubrics else {})
        | (
            {"lists": [{"candidates": each.slots} | each.verdict.model_dump() for each in group.lists]}
            if group.lists
            else {}
        )
        | ({"grades": [grade and grade.scores for grade in group.grades]} if group.grades else {})
    )


def rollout_lines(step: int, group: Group, rollouts: Sequence[Rollout]) -> Iterator[bytes]:
    for slot, rollout in enumerate(rollouts):
        yield json_line(
            {
                "step": step,
                "id": group.question.id,
                "slot": slot,
                "query": group.question.query,
                "transcript": rollout.transcript,
                "answer": rollout.entry.answer,
                "format": rollout.entry.format,
                "finish_reason": rollout.finish,
                "response_tokens": rollout.response_tokens,
                "weights_step": rollout.weights.step,
                "reward": group.score.rewards[slot] if group.score else None,
                "advantage": group.score.advantages[slot] if group.score else None,
            }
        )


def append(path: Path, lines: Iterable[bytes]) -> None:
    with path.open("ab") as file:
        file.writelines(lines)


def trim(path: Path, start: int, expected: Mapping[int, int]) -> int:
    """Cuts a log after its last whole step, and returns that step.

    `expected` has the number of lines for each committed step after `start`. Lines up to `start` are those of
    the run that this one resumed.
    """
    whole, end, position, lines = start, 0, 0, 0
    with path.open("a+b") as file:
        file.seek(0)
        for line in file:
            position += len(line)
            found = _STEP.search(line) if line.endswith(b"}\n") else None
            step = int(found[1]) if found else None
            if step is not None and step <= start == whole and not lines:
                end = position
            elif step == whole + 1 and step in expected:
                lines += 1
                if lines == expected[step]:
                    whole, end, lines = step, position, 0
            else:
                break
        file.truncate(end)
    return whole


def foreign_files(folder: Path) -> list[Path]:
    return sorted(file for pattern in _RECIPE_FILES for file in folder.glob(pattern))


def back_up(folder: Path, start: int) -> None:
    """Copies the recipe's own files aside before a run takes over their folder and redoes all after step `start`."""
    for file in foreign_files(folder):
        backup = folder / "before-resume" / file.name
        backup.parent.mkdir(exist_ok=True)
        if not backup.exists():
            shutil.copy2(file, backup)
        if (step := file.stem.rpartition("-")[2]).isdigit() and int(step) > start:
            file.unlink()
