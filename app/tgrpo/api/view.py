"""Serving the live viewer."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from tgrpo.agents.endpoint.connections import serve_until
from tgrpo.core.errors import InputError
from tgrpo.core.listening import address_of, is_loopback_host, listen
from tgrpo.core.scrubbing import guard_secrets
from tgrpo.web.viewer.folders import RunFolders
from tgrpo.web.viewer.reader import Reader
from tgrpo.web.viewer.server import viewer_app

_USUAL_FOLDER = Path("outputs")


async def view(
    folder: Path | None, host: str, port: int, key: str, drain: asyncio.Event, tell: Callable[[str], None]
) -> None:
    """Serves until `drain` is set. The usual folder need not exist yet, since a run may be about to make it."""
    if not (key or is_loopback_host(host)):
        raise InputError(
            f"--host {host} would let anyone who reaches the port read your runs. Set TGRPO_VIEW_KEY, or leave --host "
            f"out and forward the port: ssh -L {port}:localhost:{port} HOST"
        )
    guard_secrets("API_KEY", key)
    with listen(host, port) as listener:
        root = _folder_from(folder)
        tell(f"The runs in {root} are at {address_of(listener)}/ . Ctrl-C ends the viewer, and no run.")
        await serve_until(drain, viewer_app(Reader(RunFolders(root)), key), listener)


def _folder_from(given: Path | None) -> Path:
    if given is None:
        return _USUAL_FOLDER
    for folder in (given.expanduser(), _USUAL_FOLDER / given):
        if folder.is_dir():
            return folder
    raise InputError(f"{given} is not a folder. Give the folder that holds your runs, or one run's name or folder.")
