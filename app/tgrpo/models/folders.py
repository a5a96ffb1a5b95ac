"""Telling one local model from another by its files, whatever their folders are called."""

from contextlib import suppress
from pathlib import Path

from tgrpo.core.files import sha256_of, write_atomically
from tgrpo.core.private_folders import cache_folder
from tgrpo.core.text import digest

_MODEL_FILES = (".safetensors", ".bin", ".json", ".jinja", ".model", ".txt")


def content_of_model(folder: Path) -> str:
    """Returns a digest of a model's weights, config and tokenizer. Files that have not changed are not read again."""
    files = sorted(file for file in folder.resolve().iterdir() if file.suffix in _MODEL_FILES and file.is_file())
    stamps = [(str(file), (stat := file.stat()).st_size, stat.st_mtime_ns, stat.st_ctime_ns) for file in files]
    with suppress(OSError):
        return (cache_folder() / "models" / digest(stamps)).read_text()
    content = digest([(file.name, sha256_of(file)) for file in files])
    with suppress(OSError):
        (cache_folder() / "models").mkdir(exist_ok=True)
        write_atomically(cache_folder() / "models" / digest(stamps), content.encode())
    return content
