"""The inputs of the demo's configs, as the ordinary files that they name."""

from collections.abc import Iterable
from pathlib import Path

from tgrpo.core.files import json_document, json_line, writing_to
from tgrpo.core.ownership import check_replaceable, write_output
from tgrpo.data.documents import read_documents
from tgrpo.training.demo.world import (
    NOT_FOUND,
    SYSTEM_PROMPT,
    Ask,
    World,
    balanced_rows,
    guessing_rows,
    logged_rows,
    make_world,
    warm_start_rows,
)

DEMO_CONFIGS = ("demo", "demo-two-facts", "demo-not-found", "demo-agent")
FOLDER = Path("datasets/demo")


def _write_file(name: str, content: bytes) -> bool:
    check_replaceable(FOLDER / name, lambda file: file.read_bytes() == content)
    return write_output(FOLDER / name, content)


def _write(name: str, rows: Iterable[object]) -> bool:
    return _write_file(name, b"".join(map(json_line, rows)))


def _held_out_row(ask: Ask) -> dict[str, object]:
    """One fact has one right answer, so `tgrpo eval run` can score it without the judge."""
    answer = ask.town.sentence(ask.topics[0]) if ask.town.has_page else NOT_FOUND
    return ask.question.model_dump(exclude_defaults=True) | ({} if ask.topics[1:] else {"answers": [answer]})


def _write_questions(prefix: str, world: World) -> None:
    _write(f"{prefix}train.jsonl", (ask.question.model_dump(exclude_defaults=True) for ask in world.train))
    _write(f"{prefix}held-out.jsonl", map(_held_out_row, world.held_out))


def _write_corpus(prefix: str, world: World) -> None:
    from tgrpo.tools.retrieval.building import build_index

    pages = (town.page.model_dump(exclude_defaults=True) for town in world.towns if town.has_page)
    if _write(f"{prefix}corpus.jsonl", pages) or not (FOLDER / f"{prefix}index").exists():
        build_index(read_documents(FOLDER / f"{prefix}corpus.jsonl")[0], FOLDER / f"{prefix}index")


def write_demo_files(config: str = "demo") -> None:
    with writing_to(FOLDER):
        _write_file("prompt.txt", SYSTEM_PROMPT.encode())
        if config == "demo-agent":
            _write_questions("agent/", world := world_of(config))
            _write("agent/logged.jsonl", logged_rows(world))
            _write_file(
                "agent/towns.json", json_document([{"title": t.name, "text": t.page.text} for t in world.towns])
            )
            _write_file("agent/agent.py", Path(__file__).with_name("agent.py").read_bytes())
            return None
        if config == "demo-not-found":
            _write_questions("not-found/", world := world_of(config))
            _write("not-found/warm-start.jsonl", guessing_rows(world))
            return _write_corpus("not-found/", world)
        for prefix, world in (("one-fact/", make_world(facts=1)), ("", make_world(facts=2))):
            _write_questions(prefix, world)
            _write(f"{prefix}warm-start.jsonl", warm_start_rows(world))
            _write(f"{prefix}correct-answers.jsonl", warm_start_rows(world, correct=True))
        _write("one-fact/warm-start-balanced.jsonl", balanced_rows(make_world(facts=1)))
        _write("warm-start-two-told.jsonl", warm_start_rows(world, (2,)))
        return _write_corpus("", world)


def world_of(config: str | None, facts: int = 1) -> World:
    return make_world(facts, has_gaps=config == "demo-not-found")
