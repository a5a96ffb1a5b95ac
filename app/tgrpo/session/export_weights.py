"""Writing an export's weights and tokenizer, from a local save or a hosted one."""

import shutil
import tarfile
import zipfile
from pathlib import Path

import orjson

from tgrpo.agents.tasks.base import tokenizer_for
from tgrpo.core import registry
from tgrpo.core.errors import InputError, ServiceError, Stopped
from tgrpo.core.files import json_document
from tgrpo.core.settings.config import Config
from tgrpo.core.settings.requirements import capabilities_of, lacks
from tgrpo.core.threads import in_thread
from tgrpo.models.model_thread import on_model_thread
from tgrpo.models.portable import TEXT_ONLY_FOLDER, copy_adapter, layout_of
from tgrpo.models.saves import ADAPTER_FILE, base_and_adapter, damage_in
from tgrpo.models.tokenizer import Tokenizer
from tgrpo.runtime.closing import closing_clients
from tgrpo.runtime.spec import RunSpec
from tgrpo.session.exports import (
    GENERATION_FILE,
    TOKENIZER_FILES,
)
from tgrpo.session.policy import EvaluatedPolicy
from tgrpo.training.checkpoints import is_local


def base_model_of(config: Config) -> str:
    return RunSpec(config=config).with_absolute_paths().config.policy.base_model


def how_to_download(policy: EvaluatedPolicy) -> str:
    if not (path := policy.weights.sampler_path) or is_local(path):
        return ""
    return str(registry.load("policies", policy.config.policy.backend).how_to_download).format(path=path)


async def write_weights(policy: EvaluatedPolicy, folder: Path, scratch: Path, *, merge: bool) -> tuple[str, list[str]]:
    """Returns what kind of weights the folder now has, and why, if it has none."""
    config, saved = policy.config, policy.weights.sampler_path
    if saved is None:
        if merge:
            raise InputError("--merge: this checkpoint has no adapter to merge.")
        return "base", ["No step changed its weights, so it has no adapter."]
    try:
        source = Path(saved) if is_local(saved) else await _downloaded(policy, scratch / "download")
    except (ServiceError, InputError) as error:
        why = f"The weights could not be downloaded. {error} To fetch them by hand, {how_to_download(policy)}."
        if merge:
            raise Stopped(why) from None
        return "hosted", [why, "Until then, the folder uses them where they are hosted."]
    adapter = scratch / "adapter" if merge else folder
    base_model = await in_thread(lambda: base_and_adapter(base_model_of(config))[0])
    wrapped = await in_thread(lambda: layout_of(base_model).layers_at)
    copy_adapter(source, adapter, base_model, wrapped)
    if wrapped:
        copy_adapter(source, adapter / TEXT_ONLY_FOLDER, base_model, "model.layers.")
    own_save = source if is_local(saved) else adapter  # a host's names for layers are not transformers'
    proof = await on_model_thread(lambda: _finish_weights(base_model, adapter, own_save, folder))
    await in_thread(
        lambda: _write_tokenizer(tokenizer_for(config, policy.invocation.environment.tgrpo_model_hub), folder)
    )
    return "merged" if merge else "adapter", [proof]


def _finish_weights(base_model: str, adapter: Path, own_save: Path, folder: Path) -> str:
    """Merges the adapter into `folder`, unless it is there. Returns a line on how the folder was tried."""
    try:
        from tgrpo.models.local.exporting import is_at_hand, prove, write_merged
    except ImportError:
        if adapter != folder:
            raise
        return "It was not tried, which needs the local extra."
    if adapter != folder:
        write_merged(base_model, adapter, folder)
    if not is_at_hand(base_model):
        return f"It was not tried, since the weights of {base_model} are not on this machine."
    return prove(base_model, own_save, folder)


def _write_tokenizer(tokenizer: Tokenizer, folder: Path) -> None:
    """Writes it so that plain transformers renders the trained prompt, and stops where training's samples did."""
    for name in TOKENIZER_FILES:
        for source in (tokenizer.model_folder, tokenizer.folder):
            if (source / name).is_file():
                shutil.copyfile(source / name, folder / name)
    write_template(tokenizer.template.with_its_options(), folder)
    files = (each / GENERATION_FILE for each in (folder, tokenizer.model_folder))
    settings: dict[str, object] = next((orjson.loads(file.read_bytes()) for file in files if file.is_file()), {})
    ends = sorted(tokenizer.end_tokens, key=lambda token: (token != tokenizer.end_token, token))
    (folder / GENERATION_FILE).write_bytes(
        json_document(settings | {"eos_token_id": ends, "_from_model_config": False})
    )


async def _downloaded(policy: EvaluatedPolicy, folder: Path) -> Path:
    """Fetches a hosted save, and returns the folder of its adapter."""
    config = policy.config
    if missing := lacks(capabilities_of(policy.invocation.environment), config, ["policy"]):
        raise InputError(" ".join(missing))
    folder.mkdir()  # noqa: ASYNC240
    async with closing_clients():
        await registry.load("policies", config.policy.backend).download(config, policy.weights, folder)
    return await in_thread(lambda: _unpacked(folder))


def _unpacked(folder: Path) -> Path:
    try:
        if zipfile.is_zipfile(archive := folder / "archive"):
            shutil.unpack_archive(archive, folder, "zip")
        elif archive.exists():
            shutil.unpack_archive(archive, folder, "tar", filter="data")
    except (shutil.ReadError, tarfile.TarError, zipfile.BadZipFile, EOFError):
        raise InputError("The service sent no archive that can be opened.") from None
    for file in folder.rglob(ADAPTER_FILE):
        if not damage_in(file.parent):
            return file.parent
    raise InputError("The service sent no whole peft adapter.")


def write_template(source: str, folder: Path) -> None:
    """Writes the chat template that the model was trained with, so that no other one in the folder is read instead."""
    (folder / "chat_template.jinja").write_bytes(source.encode())
    (folder / "chat_template.json").unlink(missing_ok=True)
    if (file := folder / "tokenizer_config.json").is_file():
        file.write_bytes(json_document(orjson.loads(file.read_bytes()) | {"chat_template": source}))
