"""A Redis of the command's own: on a private socket, with nothing on disk, and gone when the command is."""

import asyncio
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from tgrpo.core.errors import InputError, Stopped
from tgrpo.core.files import writing_to

# The shell waits on a pipe from this process. The system closes the pipe however the process ends, SIGKILL included.
# If the server dies first, it is started again.
_GUARD = """
cd "$2" || exit
umask 077
exec 3<&0
( read -r _ <&3; rm -rf "$2"; kill -s KILL 0 ) &
while :; do "$1" --port 0 --unixsocket "$2/redis.sock" --save '' --appendonly no --logfile "$2/log"; sleep 1; done
"""


def _is_listening(path: Path) -> bool:
    """The socket's file appears a moment before the server takes connections, so only a connection tells."""
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0


@asynccontextmanager
async def private_redis() -> AsyncIterator[str]:
    server = shutil.which("redis-server") or shutil.which("valkey-server")
    if server is None:
        raise InputError("redis-server is not on PATH. Install Redis (`make setup` does), or set TGRPO_REDIS_URL.")
    # A socket's path is limited to about 100 bytes.
    with writing_to(Path("The temporary folder")):
        folder = Path(
            tempfile.mkdtemp(prefix="tgrpo-", dir=None if len(tempfile.gettempdir().encode()) < 70 else "/tmp")
        )
    guard = subprocess.Popen(  # noqa: ASYNC220 - asyncio's child watcher would add a thread for nothing
        ["sh", "-c", _GUARD, "tgrpo-redis", server, str(folder)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # Ctrl-C must not reach Redis before the last results are journalled
    )
    try:
        deadline = time.monotonic() + 15
        while not _is_listening(folder / "redis.sock"):
            if time.monotonic() > deadline:
                raise Stopped(f"{server} did not start. Run it yourself to see why, or set TGRPO_REDIS_URL.")
            await asyncio.sleep(0.02)
        yield f"unix://{folder}/redis.sock"
    finally:
        guard.communicate(b"\n")  # closing the pipe is not enough while a forked child holds it open
