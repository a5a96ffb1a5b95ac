"""What an exported folder holds."""

from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from tgrpo.core.output_folders import OutputFolder
from tgrpo.core.schema import Record
from tgrpo.models.portable import TEXT_ONLY_FOLDER
from tgrpo.models.saves import ADAPTER_CONFIG, ADAPTER_FILE
from tgrpo.tools.retrieval.index_folder import index_folder

# In an exported folder:
AGENT_FILE, PROMPT_FILE, TOOLS_FILE, INDEX_FOLDER = "agent.json", "system_prompt.txt", "tools.json", "index"
GENERATION_FILE = "generation_config.json"
TOKENIZER_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "tokenizer.model", "special_tokens_map.json", "added_tokens.json"),
    *("chat_template.jinja", "chat_template.json", "vocab.json", "vocab.txt", "merges.txt", "spiece.model"),
    *("tiktoken.model", "processor_config.json", "preprocessor_config.json", "video_preprocessor_config.json"),
)
_MERGED_FILES = (
    *("config.json", GENERATION_FILE),
    *("model.safetensors", "model-?????-of-?????.safetensors", "model.safetensors.index.json"),
)


class Exported(Record):
    """An exported folder's agent.json. What the folder holds is found beside it, wherever the folder is moved."""

    format_version: int = 1
    weights: Literal["adapter", "merged", "hosted", "base"]
    name: str  # of the save that it came from
    checkpoint: dict[str, Any]


def export_folder(folder: Path) -> OutputFolder:
    return OutputFolder(
        folder, "an export", _earlier_export, editable=("README.md", AGENT_FILE, PROMPT_FILE, TOOLS_FILE)
    )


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
