"""Where commands keep what they have paid for. Only the owner can read these folders."""

import os
from contextlib import suppress
from pathlib import Path

PROJECT_FOLDER = Path(".tgrpo")


def _private(folder: Path) -> Path:
    with suppress(OSError):  # whoever writes there reports a folder that cannot be made
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)
    return folder


def cache_folder() -> Path:
    """Returns the folder that all of this user's projects share."""
    return _private(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tgrpo")


def project_folder() -> Path:
    """Returns the folder for what must stay within the project, which is the working directory. Git ignores it."""
    folder = _private(PROJECT_FOLDER)
    with suppress(OSError), (folder / ".gitignore").open("x") as ignored:
        ignored.write("*\n")
    return folder
