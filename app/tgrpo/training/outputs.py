"""The recipe's output files. They are views of the journal, so whatever a crash does to them can be mended."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

from tgrpo.core.files import json_line, sha256_of, write_atomically
from tgrpo.core.log import log
from tgrpo.core.ownership import keep_a_copy
from tgrpo.core.records import Group, Rollout
from tgrpo.models.tags import transcript_of

TRAIN, JUDGE, VALIDATION, BEST = "train.jsonl", "judge.jsonl", "validation.jsonl", "best-checkpoint.json"
_STEP = re.compile(rb'"step":\s*(\d+)')
_METRICS_LINE = re.compile(rb'^\{"step":(\d+),"metrics":.*\}$', re.MULTILINE)
_OPENING = b'{"step":'
_RECIPE_FILES = (TRAIN, JUDGE, "checkpoint-step-*.json", "rollout-step-*.jsonl")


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
    line |= {
        "raw_scores": group.score.wins,
        "tournament_rewards": group.score.tournament,
        "format_rewards": group.score.format,
        "rewards": group.score.rewards,
        "advantages": group.score.advantages,
        "matches": matches,
        **{f"{name}_rewards": values for name, values in group.score.terms.items()},
    }
    if group.score.no_signal:
        line["no_signal"] = group.score.no_signal
    if group.rubrics:
        line["rubrics"] = group.rubrics.model_dump(exclude_defaults=True)
    if group.lists:
        line["lists"] = [{"candidates": each.slots} | each.verdict.model_dump() for each in group.lists]
    if group.support:
        line["unsupported_claims"] = [check.unsupported if check else () for check in group.support]
    if group.grades:
        line["grades"] = [grade and grade.scores for grade in group.grades]
    return json_line(line)


def rollout_lines(step: int, group: Group, rollouts: Sequence[Rollout]) -> Iterator[bytes]:
    for slot, rollout in enumerate(rollouts):
        yield json_line(
            {
                "step": step,
                "id": group.question.id,
                "slot": slot,
                "query": group.question.query,
                "transcript": transcript_of(rollout),
                "answer": rollout.entry.answer,
                "format": rollout.entry.format,
                "finish_reason": rollout.finish,
                "response_tokens": rollout.response_tokens,
                "weights_step": rollout.weights.step,
                "reward": group.score.rewards[slot] if group.score else None,
                "advantage": group.score.advantages[slot] if group.score else None,
            }
            | rollout.model_dump(include={"traceback", "output"})
        )


def append(path: Path, lines: Iterable[bytes]) -> None:
    with path.open("ab") as file:
        file.writelines(lines)


def trim(path: Path, start: int, expected: Mapping[int, int]) -> int:
    """Cuts a log after its last whole step, and returns that step.

    `expected` has the number of lines for each committed step after `start`. Lines up to `start` are those of
    the run that this one resumed. If more is cut than the unfinished end of a step, a copy is kept.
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
                if line.strip() and (line.endswith(b"\n") or not _OPENING.startswith(line[: len(_OPENING)])):
                    log.warning(f"{path} holds lines that the run does not, so it is kept as {keep_a_copy(path).name}")
                break
        file.truncate(end)
    return whole


def foreign_files(folder: Path) -> list[Path]:
    return sorted(file for pattern in _RECIPE_FILES for file in folder.glob(pattern))


def rewritten_files(folder: Path) -> list[Path]:
    """Returns the files that a run writes anew from its journal, where it does not add to them."""
    return [file for pattern in ("checkpoint-step-*.json", VALIDATION, BEST) for file in folder.glob(pattern)]


def snapshots_after(folder: Path, step: int) -> list[Path]:
    """Returns the checkpoint and rollout files of later steps."""
    numbered = ((file, file.stem.rpartition("-")[2]) for file in foreign_files(folder))
    return [file for file, number in numbered if number.isdigit() and int(number) > step]


def last_step_shown(folder: Path) -> int:
    """Returns the latest step that the folder's checkpoints and metrics tell of."""
    steps = [int(file.stem.rpartition("-")[2]) for file in snapshots_after(folder, 0)]
    with suppress(FileNotFoundError):
        steps += map(int, _METRICS_LINE.findall((folder / TRAIN).read_bytes()))
    return max(steps, default=0)


def set_aside(folder: Path, step: int, name: str) -> None:
    """Copies a run's files into the subfolder `name`, and then removes what they hold of the steps after `step`."""
    (aside := folder / name).mkdir(exist_ok=True)
    for file in foreign_files(folder):
        copy = aside / file.name
        if not copy.exists():
            write_atomically(copy, file.read_bytes())
        elif sha256_of(copy) != sha256_of(file):
            keep_a_copy(file, aside)
    for file in snapshots_after(folder, step):
        file.unlink()
    for file in (folder / TRAIN, folder / JUDGE):
        if file.exists():
            lines = file.read_bytes().splitlines(keepends=True)
            kept = takewhile(lambda line: (found := _STEP.search(line)) and int(found[1]) <= step, lines)
            write_atomically(file, b"".join(kept))
