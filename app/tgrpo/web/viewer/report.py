"""The offline report: the viewer's page, with the reader's answers packed into it."""

import base64
import gzip
import time
from collections.abc import Sequence
from itertools import groupby, permutations
from operator import attrgetter
from pathlib import Path
from typing import Any

import orjson

from tgrpo.core.errors import InputError
from tgrpo.core.ownership import check_replaceable, write_output
from tgrpo.core.text import digest
from tgrpo.evaluation.results import folder_name
from tgrpo.web.viewer import answers
from tgrpo.web.viewer.folders import RunFolders
from tgrpo.web.viewer.groups import ShownGroup
from tgrpo.web.viewer.page import TITLE, page
from tgrpo.web.viewer.reader import Page, Reader

MAX_BYTES = 12 * 2**20  # of groups, in all
_MOST_GROUPS, _MOST_SETS, _POOLED_CHARS = 200, 8, 120


class _Packer:
    """Each block holds the answers to some addresses, and is unpacked only when one of them is asked for."""

    def __init__(self) -> None:
        self.blocks: dict[str, str] = {}
        self.index: dict[str, str] = {}  # the block of each address

    def add(self, answers: dict[str, Page]) -> int:
        """Returns the block's size. A long text stands once in it, however many matches it was shown in."""
        pool: dict[str, int] = {}

        def pooled(value: Any) -> Any:
            if isinstance(value, dict):
                return {name: pooled(inner) for name, inner in value.items()}
            if isinstance(value, list):
                return list(map(pooled, value))
            is_long = isinstance(value, str) and len(value) > _POOLED_CHARS
            return {"\0": pool.setdefault(value, len(pool))} if is_long else value

        name, content = f"block-{len(self.blocks)}", pooled(orjson.loads(orjson.dumps(answers)))
        self.blocks[name] = _packed({"answers": content, "pool": list(pool)})
        self.index |= dict.fromkeys(answers, name)
        return len(self.blocks[name])


def _packed(content: object) -> str:
    return base64.b64encode(gzip.compress(orjson.dumps(content), 6, mtime=0)).decode()


def _address(*parts: object) -> str:
    """The page makes the same of a request: its name, and its arguments in order."""
    return orjson.dumps(list(map(str, parts))).decode()


def spread_out(steps: Sequence[int]) -> list[int]:
    """Orders steps as the last, the first, then each time the one that is farthest from those taken."""
    gaps, order = dict.fromkeys(reversed(steps), float("inf")), []
    while gaps:
        order.append(chosen := max(gaps, key=gaps.__getitem__))
        gaps = {step: min(gap, abs(step - chosen)) for step, gap in gaps.items() if step != chosen}
    return order


def reader_of(folders: Sequence[Path]) -> Reader:
    """Returns a reader of just these runs, wherever they are."""
    folders = [folder.resolve() if folder.name in ("", "..") else folder for folder in folders]
    if len({folder.resolve() for folder in folders}) < len(folders):
        raise InputError("To compare runs, name different ones.")
    names = [folder.name for folder in folders]
    runs = {str(folder) if names.count(folder.name) > 1 else folder.name: folder for folder in folders}
    return Reader(RunFolders(folders[0].parent, only=runs))


def _file_for(folders: Sequence[Path]) -> Path:
    names = [folder.name for folder in folders]
    joined = "-vs-".join(names) if len(names) <= 8 else f"{names[0]}-and-{len(names) - 1}-more-{digest(names)[:6]}"
    return folders[0].parent / f"{folder_name(joined)}.html" if folders[1:] else folders[0] / "report.html"


def write_report(reader: Reader, wanted: Sequence[int] = ()) -> Path:
    """Writes one run's report.html, or one page for several beside the first. `wanted` steps are included whole."""
    runs, packer = reader.folders.runs(), _Packer()
    file = _file_for(list(runs.values()))
    check_replaceable(file, lambda earlier: f"{TITLE}</title>".encode() in earlier.read_bytes())
    for run in runs:
        pages = {name: getattr(reader, name)(run) for name in ("live", "history", "accounts", "audit", "rejudged")}
        pages["groups"] = _pack_groups(reader, packer, run, wanted, share=1 / len(runs))
        packer.add({_address(name, run): content for name, content in pages.items()})
    listed = orjson.dumps(list(runs)).decode()
    packer.add({_address("runs"): reader.runs(), _address("study", listed): reader.study(listed)})
    _pack_answers(reader, packer)
    contents = _packed({"index": packer.index, "runs": list(runs), "written": time.time()})
    write_output(file, page(packer.blocks | {"contents": contents}))
    return file


def _pack_groups(reader: Reader, packer: _Packer, run: str, wanted: Sequence[int], share: float) -> Page:
    """Packs the wanted steps, with their tokens, and as many others as fit. Returns the list of their groups."""
    rows = reader.groups(run)["rows"]
    steps, packed, size = sorted({step for _, step, _, _ in rows}), list[Any](), 0
    if unknown := sorted(set(wanted) - set(steps)):
        raise InputError(f"--step {unknown[0]}: {run} has no such step.")
    with reader.opened(run) as (_, journal, history):
        for step in dict.fromkeys([*wanted, *spread_out(steps)]):
            for row in (row for row in rows if row[1] == step):
                if step not in wanted and (size > share * MAX_BYTES or len(packed) >= share * _MOST_GROUPS):
                    break
                shown, place = ShownGroup(journal, history, step, row[2]), (run, step, row[2])
                slots, matches = range(len(shown.group.rollouts)), range(len(shown.matches))
                size += packer.add(
                    {_address("group", *place): shown.page()}
                    | {_address("match", *place, number): shown.match(number) for number in matches}
                    | {_address("trajectory", *place, slot): shown.trajectory(slot) for slot in slots}
                    | {_address("tokens", *place, slot): shown.tokens(slot) for slot in slots if step in wanted}
                )
                packed.append(row)
    return {"rows": sorted(packed, key=lambda row: row[0]), "of": len(rows)}


def _pack_answers(reader: Reader, packer: _Packer) -> None:
    """Packs each run's evaluations, and its first and last validation."""
    own = [each for each in reader.answer_sets().values() if each.run]
    validated = [list(steps) for _, steps in groupby((each for each in own if not each.folder), attrgetter("run"))]
    sets = [
        *(each for steps in validated for each in [*steps[:1], *steps[1:][-1:]]),
        *(each for each in own if each.folder),
    ]
    outcomes, by_question = {each.id: reader.outcomes(each) for each in sets[-_MOST_SETS:]}, dict[str, list[Page]]()
    for name, rows in outcomes.items():
        for key, outcome in {answers.key_of(outcome): outcome for outcome in reversed(rows)}.items():
            by_question.setdefault(key, []).append(answers.shown(outcome) | {"set": name})
    packer.add(
        {_address("sets"): {"sets": [each.listed() | {"is_left_out": each.id not in outcomes} for each in sets]}}
    )
    packer.add({_address("question", key): {"answers": found} for key, found in by_question.items()})
    pairs = permutations(sets[-_MOST_SETS:], 2)
    packer.add(
        {
            _address("comparison", a.id, b.id): answers.comparison_of((a, b), outcomes[a.id], outcomes[b.id])
            for a, b in pairs
        }
    )
