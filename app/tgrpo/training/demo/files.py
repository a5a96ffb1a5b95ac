"""The inputs of the demo's configs, as the ordinary files that they name."""

from collections.abc import Iterable
from pathlib import Path

from tgrpo.core.files import json_line, writing_to
from tgrpo.core.ownership import check_replaceable, write_output
from tgrpo.data.documents import read_documents
from tgrpo.training.demo.world import SYSTEM_PROMPT, Ask, World, make_world, warm_start_rows

DEMO_CONFIGS = ("demo", "demo-two-facts")
FOLDER = Path("datasets/demo")


def _write_file(name: str, content: bytes) -> bool:
    check_replaceable(FOLDER / name, lambda file: file.read_bytes() == content)
    return write_output(FOLDER / name, content)


def _write(name: str, rows: Iterable[object]) -> bool:
    return _write_file(name, b"".join(map(json_line, rows)))


def _held_out_row(ask: Ask) -> dict[str, object]:
    """One fact has one right answer, so `tgrpo eval run` can score it without the judge."""
    references = {} if ask.topics[1:] else {"answers": [ask.town.sentence(ask.topics[0])]}
    return ask.question.model_dump(exclude_defaults=True) | references


def _write_task(prefix: str, world: World) -> None:
    _write(f"{prefix}train.jsonl", (ask.question.model_dump(exclude_defaults=True) for ask in world.train))
    _write(f"{prefix}held-out.jsonl", map(_held_out_row, world.held_out))
    _write(f"{prefix}warm-start.jsonl", warm_start_rows(world))
    _write(f"{prefix}correct-answers.jsonl", warm_start_rows(world, correct=True))


def write_demo_files() -> None:
    """Writes both tasks."""
    from tgrpo.tools.retrieval.corpus import build_index

    world = make_world(facts=2)
    with writing_to(FOLDER):
        _write_task("", world)
        _write_task("one-fact/", make_world(facts=1))
        _write("warm-start-two-told.jsonl", warm_start_rows(world, (2,)))
        _write_file("prompt.txt", SYSTEM_PROMPT.encode())
        changed = _write("corpus.jsonl", (town.page.model_dump(exclude_defaults=True) for town in world.towns))
        if changed or not (FOLDER / "index").exists():
            build_index(read_documents(FOLDER / "corpus.jsonl")[0], FOLDER / "index")
