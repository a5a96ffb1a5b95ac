"""Starting the Redis that a command keeps to itself."""

import os
import shlex
import socket
import sys

import pytest

from tgrpo.session.private_redis import private_redis

SLOW_TO_LISTEN = """
import socket, sys, time
server = socket.socket(socket.AF_UNIX)
server.bind(sys.argv[sys.argv.index("--unixsocket") + 1])
time.sleep(0.5)
server.listen()
time.sleep(60)
"""


@pytest.mark.anyio
async def test_the_address_is_given_only_once_the_server_listens(tmp_path, monkeypatch):
    server = tmp_path / "redis-server"
    server.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-c", SLOW_TO_LISTEN])} "$@"')
    server.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    async with private_redis() as url:
        with socket.socket(socket.AF_UNIX) as client:
            assert client.connect_ex(url.removeprefix("unix://")) == 0
