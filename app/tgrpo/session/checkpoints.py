"""Opening a checkpoint: ours, the recipe's, or an export."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tgrpo.core.errors import InputError, TgrpoError
from tgrpo.core.files import MEGABYTE, read_text
from tgrpo.core.log import log
from tgrpo.core.records import Commit, Weights
from tgrpo.core.settings.config import FLAGS, flatten
from tgrpo.data.rows import read_rows
from tgrpo.runtime.journal import JOURNAL
from tgrpo.session.exports import AGENT_FILE, INDEX_FOLDER, PROMPT_FILE, Exported
from tgrpo.session.folders import reading_journal
from tgrpo.session.migrations.questions import trained_on_at_most
from tgrpo.session.migrations.settings import as_begun
from tgrpo.session.stored_paths import with_paths_from_here
from tgrpo.tools.retrieval.index_folder import index_folder
from tgrpo.training.checkpoints import FORMAT_VERSION, Checkpoint, CheckpointFile, is_local, trained_on_in
from tgrpo.training.commits import commits_in


def read_checkpoint(path: Path) -> Checkpoint:
    """Reads a checkpoint file of ours or of the recipe's. A run's folder stands for its latest one."""
    if not path.exists() and Path("outputs", path).is_dir():  # a run's name
        path = Path("outputs", path)
    if not path.exists():
        runs = sorted({file.parent.name for file in Path("outputs").glob("*/checkpoint-step-*.json")})
        raise InputError(f"{path} does not exist. Give a checkpoint file, or a run. Runs in outputs: {runs or 'none'}.")
    if (path / AGENT_FILE).is_file() or path.name == AGENT_FILE:
        return _read_export(path if path.is_dir() else path.parent)
    if path.is_dir():
        files = {int(f.stem[16:]): f for f in path.glob("checkpoint-step-*.json") if f.stem[16:].isdigit()}
        if not files:
            raise InputError(f"{path} holds no checkpoint-step-N.json yet.")
        if (commits := _commits_of(path)) and commits[-1].step < max(files):
            log.warning(
                f"Using the checkpoint of step {max(files)}, although the journal of {path} ends at step "
                f"{commits[-1].step}. It seems to have been copied without {JOURNAL}-wal."
            )
        path = files[max(files)]
    try:
        file = CheckpointFile.model_validate(read_rows(path)[0][1])
        flags = {
            FLAGS[flag]: value for flag, value in flatten(file.config).items() if flag in FLAGS and value is not None
        }
        cursor = file.step * int(flags.get("data.questions_per_batch", 8)) if file.cursor is None else file.cursor
    except (TypeError, ValueError) as error:
        field = error.errors()[0]["loc"][0] if isinstance(error, ValidationError) else "config"
        raise InputError(
            f'{path} is not a checkpoint: "{field}" is missing or wrong. Give a checkpoint-step-N.json.'
        ) from None
    if file.format_version > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer tgrpo. Upgrade to open it.")
    weights = Weights(
        step=file.step,
        state_path=_found(file.state_path, path),
        sampler_path=_found(file.sampler_path or file.state_path, path),
        has_optimizer=file.has_optimizer,
    )
    settings = with_paths_from_here(as_begun(file.settings), path.parent, file.started_in)
    flags |= {key: settings[key] for key in flags if key in settings}
    start = Commit(weights=weights, cursor=cursor, buffers=file.buffers)
    return Checkpoint(
        path,
        start,
        flags,
        settings,
        file.system_prompt,
        order=file.order,
        is_the_recipes=not file.settings,
        trained_on=partial(_trained_on, file, flags | settings, cursor, path.parent),
    )


def _commits_of(folder: Path) -> list[Commit]:
    with suppress(TgrpoError):  # a checkpoint outlives its journal
        if (folder / JOURNAL).is_file():
            with reading_journal(folder) as journal:
                return commits_in(journal)
    return []


def _read_export(folder: Path) -> Checkpoint:
    path, here = folder / AGENT_FILE, str(folder.resolve())
    try:
        exported = Exported.model_validate(read_rows(path)[0][1])
        file = CheckpointFile.model_validate(exported.checkpoint)
    except ValidationError:
        raise InputError(f"{path} is damaged, or a newer tgrpo wrote it. Upgrade, or export the run again.") from None
    paths = {"hosted": (file.state_path, file.sampler_path), "adapter": (here, here)}
    state_path, sampler_path = paths.get(exported.weights, (None, None))
    weights = Weights(step=file.step, state_path=state_path, sampler_path=sampler_path, has_optimizer=False)
    settings = as_begun(file.settings)
    if exported.weights in ("adapter", "merged"):
        settings |= {"policy.backend": "local"}
    if exported.weights == "merged":
        settings |= {"policy.base_model": here, "policy.tokenizer": ""}
    if settings.get("tools.index") and index_folder(folder / INDEX_FOLDER).own_files():
        settings |= {"tools.index": str(folder / INDEX_FOLDER)}
    start = Commit(weights=weights, cursor=file.cursor or 0, buffers=file.buffers)
    flags = {key: settings[key] for key in FLAGS.values() if key in settings}
    return Checkpoint(
        path,
        start,
        flags,
        settings,
        read_text(folder / PROMPT_FILE, MEGABYTE).strip(),
        exported.name,
        file.order,
        trained_on=partial(_trained_on, file, settings, start.cursor, folder),
    )


def _found(saved: str | None, checkpoint: Path) -> str | None:
    """Returns where a save is now.

    Local weights are looked for beside the checkpoint file first, since its folder may have moved.
    """
    if saved is None or not is_local(saved):
        return saved
    for folder in (checkpoint.parent / "weights" / Path(saved).name, Path(saved)):
        if folder.is_dir():
            return str(folder.resolve())
    raise InputError(f"{checkpoint}: its weights are not at {saved}. Keep the weights folder beside the file.")


def _trained_on(file: CheckpointFile, settings: Mapping[str, Any], cursor: int, folder: Path) -> tuple[str, ...] | None:
    """A file of an earlier release does not list its questions, so its run's journal is asked, or else its data."""
    if file.trained_on is not None:
        return file.trained_on
    history = [commit for commit in _commits_of(folder) if commit.step <= file.step]
    if history and history[-1].step == file.step:
        return trained_on_in(history)
    return trained_on_at_most(settings, cursor)
