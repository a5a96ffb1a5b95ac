"""Writing a folder that holds an agent and works without its run."""

import shlex
from pathlib import Path

from tgrpo.agents.tasks.base import native_renderer_for
from tgrpo.core import registry
from tgrpo.core.errors import InputError, Stopped
from tgrpo.core.files import json_document
from tgrpo.core.settings.secrets import shareable_settings
from tgrpo.models.portable import TEXT_ONLY_FOLDER, Layout, highest_rank, layout_of
from tgrpo.models.saves import base_named_by
from tgrpo.runtime.journal import JOURNAL
from tgrpo.runtime.spec import RunSpec
from tgrpo.session.checkpoints import read_checkpoint
from tgrpo.session.configuring import Invocation, inherited
from tgrpo.session.export_weights import base_model_of, how_to_download, write_template, write_weights
from tgrpo.session.exports import (
    AGENT_FILE,
    INDEX_FOLDER,
    PROMPT_FILE,
    TOOLS_FILE,
    Exported,
    export_folder,
)
from tgrpo.session.folders import reading_journal
from tgrpo.session.policy import EvaluatedPolicy, policy_to_evaluate
from tgrpo.tools.retrieval.index_folder import copy_index
from tgrpo.tools.toolbox import function_tools
from tgrpo.training.checkpoints import Checkpoint
from tgrpo.training.commits import commits_in
from tgrpo.training.run import read_validations
from tgrpo.web.card import TWO_ADAPTERS, card, vllm_command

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
    if policy.weights.sampler_path and Path(base_model_of(policy.config)) == output.resolve():  # noqa: ASYNC240
        raise InputError(f"{output} is the base model of this run, which it needs as it is. Choose another --output.")
    index = policy.config.tools.index
    if with_index and not index:
        raise InputError("--with-index: this agent searches no index. Leave the flag out.")
    if index and not with_index and Path(index).resolve() == (output / INDEX_FOLDER).resolve():  # noqa: ASYNC240
        raise InputError(f"This would delete {index}, the agent's index. Add --with-index, or choose another --output.")
    with target.replaced() as fresh:
        kind, notes = await write_weights(policy, fresh, fresh.parent, merge=merge)
        if kind == "hosted" and any(file.suffix == ".safetensors" for file in target.own_files()):
            raise Stopped(f"{notes[0]} {output} holds weights, so it is left as it is.")
        notes += [TWO_ADAPTERS] * (fresh / TEXT_ONLY_FOLDER).exists()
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


def _write_agent(policy: EvaluatedPolicy, checkpoint: Checkpoint, kind: str, folder: Path, *, with_index: bool) -> None:
    """Writes all but the weights: the prompt, the tools, the index, the settings and the card."""
    config, weights = policy.config, policy.weights
    renderer = native_renderer_for(config, policy.invocation.environment.tgrpo_model_hub) if config.is_native else None
    if renderer:
        write_template(renderer.tokenizer.template.with_its_options(renderer.added_template), folder)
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
    text = card(config, weights.step, kind, history, how_to_download(policy), vllm, layout, with_index=with_index)
    (folder / "README.md").write_bytes(text.encode())


def _history(run: Path, step: int) -> list[dict[str, float]]:
    if not (run / JOURNAL).is_file():
        return []
    with reading_journal(run) as journal:
        steps = [commit.metrics for commit in commits_in(journal) if commit.step <= step]
        return [*steps, read_validations(journal).steps.get(step, {})]
