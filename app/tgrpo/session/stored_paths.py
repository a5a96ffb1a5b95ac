"""Finding the files that a run's stored settings name, from another working directory or after the run has moved."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tgrpo.core.settings.config import effect_of

_MODELS = ("policy.base_model", "policy.tokenizer", "judge.model", "support.model")
_OWN_COPY = re.compile(r"/(weights/start-\w+(?:/.*)?)$")


def with_paths_from_here(settings: Mapping[str, Any], run_folder: Path, started_in: str = "") -> dict[str, Any]:
    """Returns the settings with each path leading to the run's own file, and never to another project's of that name.

    Relative paths start where the run's `run.output_dir` does, or else from `started_in`.
    """
    outputs, folder = Path(settings.get("run.output_dir", "outputs")), run_folder.resolve()
    is_in_place = not outputs.is_absolute() and folder.parent.parts[-len(outputs.parts) :] == outputs.parts
    project = folder.parents[len(outputs.parts)] if is_in_place else Path(started_in).resolve()

    def found(name: str) -> str:
        own = _OWN_COPY.search(name)
        path = folder / own[1] if own else project / name
        return str(path) if (own or project != Path.cwd()) and path.exists() else name

    paths = (key for key in settings if effect_of(key).names_a_file or key in (*_MODELS, "validation.path"))
    return dict(settings) | {key: found(settings[key]) for key in paths if settings[key]}
