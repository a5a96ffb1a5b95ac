"""The demo's inputs, as the ordinary files that configs/demo.toml names."""

from collections.abc import Iterable
from pathlib import Path

from tgrpo.data.documents import read_documents
from tgrpo.demo.world import SYSTEM_PROMPT, make_world, warm_start_rows
from tgrpo.files import json_line, write_if_changed
from tgrpo.runs.folder import writing_to

DEMO_CONFIG = "demo"
FOLDER = Path("datasets/demo")


def write_demo_files() -> None:
    from tgrpo.tools.corpus import build_index

    def write(name: str, rows: Iterable[object]) -> bool:
        return write_if_changed(FOLDER / name, b"".join(map(json_line, rows)))

    world = make_world()
    with writing_to(FOLDER):
        write("train.jsonl", (ask.question.model_dump(exclude_defaults=True) for ask in world.train))
        write("held-out.jsonl", (ask.question.model_dump(exclude_defaults=True) for ask in world.held_out))
        write("warm-start.jsonl", warm_start_rows(world))
        write("correct-answers.jsonl", warm_start_rows(world, correct=True))
        write_if_changed(FOLDER / "prompt.txt", SYSTEM_PROMPT.encode())
        changed = write("corpus.jsonl", (town.page.model_dump(exclude_defaults=True) for town in world.towns))
        if changed or not (FOLDER / "index").exists():
            build_index(read_documents(FOLDER / "corpus.jsonl")[0], FOLDER / "index")
