"""A run keeps its questions and transcripts in its journal, so that a later release's reader cannot change them."""

from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from tgrpo.core.files import sha256_of
from tgrpo.core.records import Question
from tgrpo.core.settings.config import Config, flatten
from tgrpo.core.text import digest
from tgrpo.runtime.journal import Journal
from tgrpo.session.migrations.questions import as_an_earlier_release_read
from tgrpo.training.demonstrations import Demonstration
from tgrpo.training.inputs import Inputs
from tgrpo.training.run import read_experiment

_ROWS: dict[str, TypeAdapter[Any]] = {
    "data.path": TypeAdapter(list[Question]),
    "warm_start.path": TypeAdapter(list[Demonstration]),
}


def _source_of(config: Config, setting: str) -> str:
    """Returns a digest of an input's bytes, and of the settings that say how to read it."""
    file, how = Path(flatten(config.model_dump())[setting]), config.data.model_dump(include={"columns", "sheet"})
    return digest(file.is_file() and sha256_of(file), how)


def keep_inputs(inputs: Inputs, journal: Journal) -> None:
    for setting, rows in zip(_ROWS, (inputs.questions, inputs.demonstrations), strict=True):
        if rows and journal.input(setting, source := _source_of(inputs.config, setting)) is None:
            journal.keep_input(setting, source, _ROWS[setting].dump_json(rows, exclude_defaults=True))


def kept_inputs(journal: Journal, config: Config) -> dict[str, list[Any]]:
    """Returns the rows that a run began with, for each setting whose file is unchanged."""
    if not journal.has_inputs():
        contents = read_experiment(journal).contents
        return {name: as_an_earlier_release_read(name, config, contents[name]) for name in _ROWS if name in contents}
    bodies = {setting: journal.input(setting, _source_of(config, setting)) for setting in _ROWS}
    return {setting: _ROWS[setting].validate_json(body) for setting, body in bodies.items() if body}
