"""What it takes to repeat a run: its settings as a config file, and what it was made with."""

import hashlib
import json
import platform
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import ConvertError

from tgrpo.core.errors import InputError
from tgrpo.core.files import json_document, sha256_of
from tgrpo.core.log import log
from tgrpo.core.ownership import check_replaceable, write_output
from tgrpo.core.settings.config import Config, nested
from tgrpo.core.settings.secrets import shareable_settings
from tgrpo.core.user_code import OBJECT, Code
from tgrpo.core.version import __version__
from tgrpo.evaluation.results import stored_object
from tgrpo.training.run import Experiment, Run

CONFIG, PROVENANCE = "config.toml", "provenance.json"
_PACKAGES = ("torch", "transformers", "tokenizers", "peft", "pytrio", "tinker", "numpy", "bm25s", "pystemmer", "openai")
_OF_THIS_RUN_ALONE = ("run.name", "run.output_dir", "tools.definitions")
Marks = dict[str, dict[str, str]]


def config_text(config: Config, resumed_at: int | None) -> str:
    """Names every setting, so that no later default changes a repeat."""
    resume = "" if resumed_at is None else f" --resume ITS_CHECKPOINT_OF_STEP_{resumed_at}"
    header = (
        "# Every setting of this run. To repeat it, from the folder where it was started:\n"
        f"#   tgrpo train --config THIS_FILE --run-name ANOTHER{resume}\n\n"
    )
    settings = {}
    for key, value in json.loads(json.dumps(shareable_settings(config))).items():
        try:
            settings[key] = tomlkit.item("none" if value is None else value).unwrap()
        except ConvertError:  # TOML has no null, which an open setting may hold
            settings[key] = json.dumps(value, ensure_ascii=False)
    kept = {key: value for key, value in settings.items() if key not in _OF_THIS_RUN_ALONE}
    return header + tomlkit.dumps(nested(kept))


def _versions() -> Iterator[tuple[str, str]]:
    yield from (("tgrpo", __version__), ("python", platform.python_version()))
    for name in _PACKAGES:
        with suppress(PackageNotFoundError):
            yield name, version(name)


def _files(config: Config) -> Iterator[tuple[str, str]]:
    named = {"data.path": config.data.path, "warm_start.path": config.warm_start.path}
    named |= {"validation.path": config.validation.path, "rollout.system_prompt": config.rollout.system_prompt}
    for key, name in named.items():
        path = Path(name).expanduser()
        if name and path.is_dir():
            inner = (file for file in sorted(path.rglob("*")) if file.is_file())
            yield from ((f"{key}/{file.relative_to(path)}", sha256_of(file)) for file in inner)
        elif path.is_file():
            yield key, sha256_of(path)


def marks_of(experiment: Experiment, code: Iterable[Code]) -> Marks:
    """An index and a local model have a digest of their content, which does not depend on how they are stored."""
    config = experiment.config
    texts = {"system prompt": experiment.system_prompt, "judge.instructions": config.judge.instructions}
    sums = dict(_files(config)) | {
        name: hashlib.sha256(text.encode()).hexdigest() for name, text in texts.items() if text
    }
    sums |= {str(each): each.sha256 for each in code if each.source != OBJECT}
    contents = {key: mark for key, mark in experiment.contents.items() if key not in sums}
    return {"versions": dict(_versions()), "sha256": sums, "digests": contents}


def keep_provenance(run: Run, marks: Marks) -> None:
    """The file has what the run began with, and under `later` what had changed each time that it was continued."""
    periods: list[dict[str, Any]] = run.journal.fact("provenance") or []
    if not periods or any(periods[-1][part] != marks[part] for part in marks):
        after = run.last.step if run.commits else 0
        periods = [*(periods if run.commits else []), {"after_step": after, **marks}]
        run.journal.set_facts(provenance=periods)
    resumed = run.experiment.resumed
    files = {
        CONFIG: config_text(run.config, resumed.step if resumed else None).encode(),
        PROVENANCE: json_document({"format_version": 1, **periods[0], "later": periods[1:]}),
    }
    for name, content in files.items():
        try:
            check_replaceable(run.folder.path / name)
            write_output(run.folder.path / name, content)
        except InputError:
            log.warning(f"{run.folder.path / name} is yours, or has your edits, so it is not brought up to date.")


def tell_of_differences(config_file: Path, marks: Mapping[str, Mapping[str, str]]) -> None:
    """If the config is another run's own, says what has changed since that run began."""
    before = stored_object(config_file.with_name(PROVENANCE)) if config_file.name == CONFIG else {}
    parts = ((own, before[part]) for part, own in marks.items() if isinstance(before.get(part), dict))
    if changed := [name for own, earlier in parts for name, mark in own.items() if earlier.get(name, mark) != mark]:
        log.warning(f"This may not repeat {config_file.parent}, which began with another {', '.join(changed)}.")
