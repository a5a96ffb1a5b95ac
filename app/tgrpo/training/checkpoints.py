"""`checkpoint-step-N.json`: the recipe's four fields, and ours beside them."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from tgrpo.core.errors import InputError, TgrpoError
from tgrpo.core.files import MEGABYTE, read_text
from tgrpo.core.log import log
from tgrpo.core.output_folders import OutputFolder
from tgrpo.core.records import Commit, Rubric, Weights
from tgrpo.core.schema import Record
from tgrpo.core.settings.config import FLAGS, Config, flatten
from tgrpo.core.text import digest
from tgrpo.data.rows import read_rows
from tgrpo.models.portable import TEXT_ONLY_FOLDER
from tgrpo.models.saves import ADAPTER_CONFIG, ADAPTER_FILE
from tgrpo.runtime.journal import Journal
from tgrpo.session.folders import JOURNAL
from tgrpo.session.migrations.questions import trained_on_at_most
from tgrpo.session.migrations.settings import as_begun
from tgrpo.tools.retrieval.index_folder import index_folder

FORMAT_VERSION = 2


# In an exported folder:
AGENT_FILE, PROMPT_FILE, TOOLS_FILE, INDEX_FOLDER = "agent.json", "system_prompt.txt", "tools.json", "index"
TOKENIZER_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "tokenizer.model", "special_tokens_map.json", "added_tokens.json"),
    *("chat_template.jinja", "chat_template.json", "vocab.json", "vocab.txt", "merges.txt", "spiece.model"),
    *("tiktoken.model", "processor_config.json", "preprocessor_config.json", "video_preprocessor_config.json"),
)
_MERGED_FILES = (
    *("config.json", "generation_config.json"),
    *("model.safetensors", "model-?????-of-?????.safetensors", "model.safetensors.index.json"),
)


class _File(Record):
    format_version: int = 0  # the recipe's files have none
    step: int
    state_path: str | None
    sampler_path: str | None = None
    config: dict[str, Any] = {}
    cursor: int | None = None
    has_optimizer: bool = True
    settings: dict[str, Any] = {}
    system_prompt: str = ""
    buffers: dict[str, tuple[Rubric, ...]] = {}
    order: str = ""  # a digest of what decides the order of its run's questions
    trained_on: tuple[str, ...] | None = None  # the fingerprint of each question


class Exported(Record):
    """An exported folder's agent.json. What the folder holds is found beside it, wherever the folder is moved."""

    format_version: int = 1
    weights: Literal["adapter", "merged", "hosted", "base"]
    name: str  # of the save that it came from
    checkpoint: dict[str, Any]


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint file that has been read."""

    path: Path
    start: Commit
    flags: dict[str, Any]  # by dotted key
    settings: dict[str, Any]  # by dotted key
    system_prompt: str
    name: str = ""  # of an export's weights, whose path says nothing of them
    order: str = ""
    is_the_recipes: bool = False
    lists_its_questions: bool = True

    def trained_on(self) -> tuple[str, ...]:
        """Returns the fingerprints of the questions that its weights were trained on.

        A file of an earlier release does not list them, so its run's journal is asked, or else its data files.
        """
        if self.lists_its_questions:
            return self.start.trained_on
        with suppress(TgrpoError):
            if (file := self.path.with_name(JOURNAL)).is_file():
                with closing(Journal(file, read_only=True)) as journal:
                    history = [commit for commit in journal.commits() if commit.step <= self.start.step]
                if history and history[-1].step == self.start.step:
                    return trained_on_in(history)
        return trained_on_at_most(self.flags | self.settings, self.start.cursor)


def is_local(path: str | None) -> bool:
    return path is not None and "://" not in path


def locate(weights: Weights, folder: Path) -> Weights:
    """Returns the weights with local paths made absolute. The journal keeps them relative to the run folder."""
    paths = {"state_path": weights.state_path, "sampler_path": weights.sampler_path}
    return weights.model_copy(update={key: str(folder.resolve() / str(p)) for key, p in paths.items() if is_local(p)})


def checkpoint_name(step: int) -> str:
    return f"checkpoint-step-{step}.json"


def buffers_after(commits: Iterable[Commit]) -> dict[str, tuple[Rubric, ...]]:
    return {question: buffer for commit in commits for question, buffer in commit.buffers.items()}


def trained_on_in(commits: Iterable[Commit]) -> tuple[str, ...]:
    return tuple(sorted({question for commit in commits for question in commit.trained_on}))


def order_of(config: Config, contents: Mapping[str, str]) -> str:
    return digest(contents["data.path"], config.policy.seed, config.data.max_prompt_tokens)


def checkpoint_content(
    history: Sequence[Commit], config: Config, system_prompt: str, folder: Path, order: str = ""
) -> dict[str, Any]:
    """Returns what the checkpoint file of the last commit in `history` holds."""
    commit = history[-1]
    settings, weights = flatten(config.model_dump()), locate(commit.weights, folder)
    return _File(
        format_version=FORMAT_VERSION,
        step=commit.step,
        state_path=weights.state_path,
        sampler_path=weights.sampler_path,
        config={flag: settings[key] for flag, key in FLAGS.items()},
        cursor=commit.cursor,
        has_optimizer=weights.has_optimizer,
        settings=settings,
        system_prompt=system_prompt,
        buffers=buffers_after(history),
        order=order,
        trained_on=trained_on_in(history),
    ).model_dump()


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
        path = files[max(files)]
        _warn_if_journal_ends_before(max(files), path.parent)
    try:
        file = _File.model_validate(read_rows(path)[0][1])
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
    settings = as_begun(file.settings)
    start = Commit(weights=weights, cursor=cursor, buffers=file.buffers, trained_on=file.trained_on or ())
    return Checkpoint(
        path,
        start,
        flags,
        settings,
        file.system_prompt,
        order=file.order,
        is_the_recipes=not file.settings,
        lists_its_questions=file.trained_on is not None,
    )


def _warn_if_journal_ends_before(step: int, folder: Path) -> None:
    with suppress(TgrpoError):  # a checkpoint outlives its journal
        if (folder / JOURNAL).is_file():
            with closing(Journal(folder / JOURNAL, read_only=True)) as journal:
                if (commits := journal.commits()) and commits[-1].step < step:
                    log.warning(
                        f"Using the checkpoint of step {step}, although the journal of {folder} ends at step "
                        f"{commits[-1].step}. It seems to have been copied without {JOURNAL}-wal."
                    )


def export_folder(folder: Path) -> OutputFolder:
    return OutputFolder(folder, "an export", _earlier_export, editable=("README.md", PROMPT_FILE, TOOLS_FILE))


def _earlier_export(folder: Path) -> list[Path]:
    """Returns the files of an export that has no manifest."""
    try:
        kind = Exported.model_validate_json((folder / AGENT_FILE).read_bytes()).weights
    except (OSError, ValidationError):
        return []
    adapter = [f"{inner}{name}" for inner in ("", f"{TEXT_ONLY_FOLDER}/") for name in (ADAPTER_FILE, ADAPTER_CONFIG)]
    weights = {"adapter": [*adapter, *TOKENIZER_FILES], "merged": [*_MERGED_FILES, *TOKENIZER_FILES]}.get(kind, [])
    names = (AGENT_FILE, PROMPT_FILE, TOOLS_FILE, "README.md", *weights)
    return [*(file for name in names for file in folder.glob(name)), *index_folder(folder / INDEX_FOLDER).own_files()]


def _read_export(folder: Path) -> Checkpoint:
    path, here = folder / AGENT_FILE, str(folder.resolve())
    try:
        exported = Exported.model_validate(read_rows(path)[0][1])
        file = _File.model_validate(exported.checkpoint)
    except ValidationError:
        raise InputError(f"{path} is damaged, or a newer tgrpo wrote it. Upgrade, or export the run again.") from None
    settings, weights = as_begun(file.settings), Weights(step=file.step, has_optimizer=False)
    paths = {"hosted": (file.state_path, file.sampler_path), "adapter": (here, here)}.get(
        exported.weights, (None, None)
    )
    if exported.weights in ("adapter", "merged"):
        settings |= {"policy.backend": "local"}
    if exported.weights == "merged":
        settings |= {"policy.base_model": here, "policy.tokenizer": ""}
    if settings.get("tools.index") and index_folder(folder / INDEX_FOLDER).own_files():
        settings |= {"tools.index": str(folder / INDEX_FOLDER)}
    start = Commit(
        weights=weights.model_copy(update=dict(zip(("state_path", "sampler_path"), paths, strict=True))),
        cursor=file.cursor or 0,
        buffers=file.buffers,
        trained_on=file.trained_on or (),
    )
    flags = {key: settings[key] for key in FLAGS.values() if key in settings}
    return Checkpoint(
        path,
        start,
        flags,
        settings,
        read_text(folder / PROMPT_FILE, MEGABYTE).strip(),
        exported.name,
        file.order,
        lists_its_questions=file.trained_on is not None,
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
