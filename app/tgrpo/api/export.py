"""Writing a folder that holds an agent and works without its run."""

import shlex
import shutil
import tarfile
import zipfile
from pathlib import Path

import orjson

from tgrpo.agents.tasks.base import native_renderer_for, tokenizer_for
from tgrpo.core import registry
from tgrpo.core.errors import InputError, ServiceError, Stopped
from tgrpo.core.files import json_document
from tgrpo.core.settings.config import Config
from tgrpo.core.settings.requirements import capabilities_of, lacks
from tgrpo.core.settings.secrets import shareable_settings
from tgrpo.core.threads import in_thread
from tgrpo.models.model_thread import on_model_thread
from tgrpo.models.portable import TEXT_ONLY_FOLDER, Layout, copy_adapter, highest_rank, layout_of
from tgrpo.models.saves import ADAPTER_FILE, base_and_adapter, base_named_by, damage_in
from tgrpo.models.tokenizer import Tokenizer
from tgrpo.runtime.closing import closing_clients
from tgrpo.runtime.journal import JOURNAL
from tgrpo.runtime.spec import RunSpec
from tgrpo.session.checkpoints import read_checkpoint
from tgrpo.session.configuring import Invocation, inherited
from tgrpo.session.exports import (
    AGENT_FILE,
    GENERATION_FILE,
    INDEX_FOLDER,
    PROMPT_FILE,
    TOKENIZER_FILES,
    TOOLS_FILE,
    Exported,
    export_folder,
)
from tgrpo.session.folders import reading_journal
from tgrpo.session.policy import EvaluatedPolicy, policy_to_evaluate
from tgrpo.tools.retrieval.index_folder import copy_index
from tgrpo.tools.toolbox import function_tools
from tgrpo.training.checkpoints import Checkpoint, is_local
from tgrpo.training.commits import commits_in
from tgrpo.training.run import read_validations
from tgrpo.web.report.card import TWO_ADAPTERS, card, vllm_command

_NOT_EXPORTED = ("prices.", "swanlab.", "wandb.")  # the owner's contracts and accounts


async def export_agent(
    invocation: Invocation, run: Path, output: Path, *, merge: bool, with_index: bool = False
) -> list[str]:
    """Exports a run's latest checkpoint, or a checkpoint file. Returns what the user should know about the folder."""
    target = export_folder(output)
    target.check()
    if merge:
        registry.require_extra("local", "--merge")
    checkpoint, policy = read_checkpoint(run), policy_to_evaluate(invocation, run)
    if policy.weights.sampler_path and Path(_base_model(policy.config)) == output.resolve():  # noqa: ASYNC240
        raise InputError(f"{output} is the base model of this run, which it needs as it is. Choose another --output.")
    index = policy.config.tools.index
    if with_index and not index:
        raise InputError("--with-index: this agent searches no index. Leave the flag out.")
    if index and not with_index and Path(index).resolve() == (output / INDEX_FOLDER).resolve():  # noqa: ASYNC240
        raise InputError(f"This would delete {index}, the agent's index. Add --with-index, or choose another --output.")
    with target.replaced() as fresh:
        kind, notes = await _write_weights(policy, fresh, fresh.parent, merge=merge)
        if kind == "hosted" and any(file.suffix == ".safetensors" for file in target.own_files()):
            raise Stopped(f"{notes[0]} {output} holds weights, so it is left as it is.")
        _write_agent(policy, checkpoint, kind, fresh, with_index=with_index)
    what = {"adapter": "the adapter", "merged": "the merged model"}.get(kind, "the agent's settings")
    if with_index:
        notes.append("It holds the whole text of the indexed documents.")
    elif index:
        notes.append(f"It names the index {index}, and holds none of its documents. --with-index copies them.")
    serve = ["tgrpo", "serve", *["--model-only"] * (policy.config.task.kind == "agent"), "--checkpoint", str(output)]
    return [
        f"Wrote {what} of step {policy.weights.step} to {output}.",
        *notes,
        f"To serve it, run: {shlex.join(serve)}",
    ]


def _base_model(config: Config) -> str:
    return RunSpec(config=config).with_absolute_paths().config.policy.base_model


def _how_to_download(policy: EvaluatedPolicy) -> str:
    if not (path := policy.weights.sampler_path) or is_local(path):
        return ""
    return str(registry.load("policies", policy.config.policy.backend).how_to_download).format(path=path)


async def _write_weights(policy: EvaluatedPolicy, folder: Path, scratch: Path, *, merge: bool) -> tuple[str, list[str]]:
    """Returns what kind of weights the folder now has, and why, if it has none."""
    config, saved = policy.config, policy.weights.sampler_path
    if saved is None:
        if merge:
            raise InputError("--merge: this checkpoint has no adapter to merge.")
        return "base", ["No step changed its weights, so it has no adapter."]
    try:
        source = Path(saved) if is_local(saved) else await _downloaded(policy, scratch / "download")
    except (ServiceError, InputError) as error:
        why = f"The weights could not be downloaded. {error} To fetch them by hand, {_how_to_download(policy)}."
        if merge:
            raise Stopped(why) from None
        return "hosted", [why, "Until then, the folder uses them where they are hosted."]
    adapter = scratch / "adapter" if merge else folder
    base_model = await in_thread(lambda: base_and_adapter(_base_model(config))[0])
    wrapped = await in_thread(lambda: layout_of(base_model).layers_at)
    copy_adapter(source, adapter, base_model, wrapped)
    if wrapped:
        copy_adapter(source, adapter / TEXT_ONLY_FOLDER, base_model, "model.layers.")
    own_save = source if is_local(saved) else adapter  # a host's names for layers are not transformers'
    proof = await on_model_thread(lambda: _finish_weights(base_model, adapter, own_save, folder))
    await in_thread(
        lambda: _write_tokenizer(tokenizer_for(config, policy.invocation.environment.tgrpo_model_hub), folder)
    )
    return ("merged", [proof]) if merge else ("adapter", [proof, *[TWO_ADAPTERS] * bool(wrapped)])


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
    _write_template(tokenizer.template.with_its_options(), folder)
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


def _write_agent(policy: EvaluatedPolicy, checkpoint: Checkpoint, kind: str, folder: Path, *, with_index: bool) -> None:
    """Writes all but the weights: the prompt, the tools, the index, the settings and the card."""
    config, weights = policy.config, policy.weights
    renderer = native_renderer_for(config, policy.invocation.environment.tgrpo_model_hub) if config.is_native else None
    if renderer:
        _write_template(renderer.tokenizer.template.with_its_options(renderer.added_template), folder)
    (folder / TOOLS_FILE).write_bytes(json_document(function_tools(config)))
    (folder / PROMPT_FILE).write_bytes(f"{policy.system_prompt}\n".encode())
    if with_index:
        copy_index(Path(config.tools.index), folder / INDEX_FOLDER)
    stays = RunSpec(config=config).with_absolute_paths().config
    shared = inherited(shareable_settings(config))
    loaded_as: dict[str, object] = {}
    if kind == "adapter":  # it holds any adapter that the run began from, and has that one's rank
        loaded_as = {"base_model": base_named_by(folder), "lora_rank": highest_rank(folder)}
    settings = {key: value for key, value in shared.items() if not key.startswith(_NOT_EXPORTED)} | {
        "policy.base_model": loaded_as.get("base_model", stays.policy.base_model),
        "policy.tokenizer": stays.policy.tokenizer,
        "tools.index": INDEX_FOLDER if with_index else stays.tools.index,
        "pipeline.patience_seconds": checkpoint.settings.get("pipeline.patience_seconds", 300),
    }
    paths = {name: getattr(weights, name) if kind == "hosted" else None for name in ("state_path", "sampler_path")}
    content = (
        checkpoint.start.model_dump(include={"cursor"})
        | paths
        | {"step": weights.step, "order": checkpoint.order, "trained_on": checkpoint.trained_on(), "settings": settings}
    )
    exported = Exported.model_validate(
        {"weights": kind, "name": f"{policy.weights_name}-{kind}", "checkpoint": content}
    )
    (folder / AGENT_FILE).write_bytes(json_document(exported.model_dump()))
    history = _history(checkpoint.path.parent, weights.step)
    config = config.model_copy(update={"policy": config.policy.model_copy(update=loaded_as)})
    vllm = vllm_command(
        config, kind, renderer.parser.format if renderer else None, reasons=bool(renderer and renderer.reasons)
    )
    layout = (
        layout_of(str(folder) if kind == "merged" else config.policy.base_model)
        if kind in ("adapter", "merged")
        else Layout(False)
    )
    text = card(config, weights.step, kind, history, _how_to_download(policy), vllm, layout, with_index=with_index)
    (folder / "README.md").write_bytes(text.encode())


def _write_template(source: str, folder: Path) -> None:
    """Writes the chat template that the model was trained with, so that no other one in the folder is read instead."""
    (folder / "chat_template.jinja").write_bytes(source.encode())
    (folder / "chat_template.json").unlink(missing_ok=True)
    if (file := folder / "tokenizer_config.json").is_file():
        file.write_bytes(json_document(orjson.loads(file.read_bytes()) | {"chat_template": source}))


def _history(run: Path, step: int) -> list[dict[str, float]]:
    if not (run / JOURNAL).is_file():
        return []
    with reading_journal(run) as journal:
        steps = [commit.metrics for commit in commits_in(journal) if commit.step <= step]
        return [*steps, read_validations(journal).steps.get(step, {})]
