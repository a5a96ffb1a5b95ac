"""A run's own copy of the local weights that it starts from, so that changing the original cannot change the run."""

import shutil
from pathlib import Path

from tgrpo.core.errors import InputError
from tgrpo.core.output_folders import OutputFolder, files_under
from tgrpo.core.ownership import MANIFEST
from tgrpo.core.text import digest
from tgrpo.models.saves import SAVE_FILES, damage_in, damage_to_tensors
from tgrpo.session.exports import AGENT_FILE, export_folder
from tgrpo.session.folders import command_to_continue
from tgrpo.training.checkpoints import Checkpoint, is_local
from tgrpo.training.run import Experiment

_COPY = "a copy of starting weights"


def check_weights(checkpoint: Checkpoint, *, to_train: bool = False) -> None:
    """Raises if a checkpoint's local weights are damaged, and says how to get them back."""
    weights, folder = checkpoint.start.weights, checkpoint.path.parent
    if is_local(weights.state_path):
        damage = damage_in(Path(str(weights.state_path)), with_optimizer=to_train and weights.has_optimizer)
    else:
        is_merged = checkpoint.settings.get("policy.base_model") == str(folder.resolve())
        damage = damage_to_tensors(folder, [file.name for file in folder.glob("model*.safetensors") if is_merged])
    if damage:
        is_export = checkpoint.path.name == AGENT_FILE
        rebuild = f"To rebuild it from the run's journal, run `{command_to_continue(folder)}`."
        raise InputError(f"{damage} {'Export the run again, to a new --output.' if is_export else rebuild}")


def with_own_weights(experiment: Experiment, checkpoint: Checkpoint, run_folder: Path) -> Experiment:
    """Copies a checkpoint's local files into a new run's folder, and returns the experiment that uses the copies."""
    start, is_export = checkpoint.start, checkpoint.path.name == AGENT_FILE
    if is_export:
        source = checkpoint.path.parent
        files = export_folder(source).own_files() or set(files_under(source))
    elif is_local(start.weights.state_path):
        source = Path(str(start.weights.state_path))
        files = {source / name for name in SAVE_FILES if (source / name).exists()}
    else:
        return experiment
    own = f"weights/start-{digest(checkpoint.name or source.name)}"
    with OutputFolder(run_folder / own, _COPY).replaced() as copy:
        for file in files - {source / MANIFEST}:
            (target := copy / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)

    def moved(path: str) -> str:
        if path and Path(path).resolve().is_relative_to(source.resolve()):
            return str((run_folder / own).resolve() / Path(path).resolve().relative_to(source.resolve()))
        return path

    config = experiment.config
    sections = {
        "policy": config.policy.model_copy(update={"base_model": moved(config.policy.base_model)}),
        "tools": config.tools.model_copy(update={"index": moved(config.tools.index)}),
    }
    if is_local(start.weights.state_path):
        weights = start.weights.model_copy(update={"state_path": own, "sampler_path": own})
        start = start.model_copy(update={"weights": weights})
    return experiment.model_copy(update={"config": config.model_copy(update=sections), "resumed": start})
