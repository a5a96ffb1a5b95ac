"""A real SkyRL server on loopback, with its JAX backend on the CPU."""

import json
import os
import socket
import sqlite3
import subprocess
from contextlib import closing, suppress

import httpx
import psutil

from tests.harness import wait_until
from tests.standin import MODEL

BACKEND = {
    "max_lora_adapters": 8,
    "max_lora_rank": 16,
    "shard_attention_heads": False,
    "train_micro_batch_size": 2,
    "sample_max_num_sequences": 8,
}


class SkyRL:
    def __init__(self, environment, folder, model=MODEL):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.url, self.folder = f"http://127.0.0.1:{port}", folder
        self._variables = os.environ | {"PATH": f"{environment / 'bin'}{os.pathsep}{os.environ['PATH']}"}
        self._command = [
            *(
                "uv",
                "run",
                "--no-project",
                "--offline",
                "--python",
                environment / "bin/python",
                "-m",
                "skyrl.tinker.api",
            ),
            *("--host", "127.0.0.1", "--port", str(port), "--base-model", model, "--backend", "jax"),
            *("--checkpoints-base", folder / "saves", "--database-url", f"sqlite:///{folder / 'skyrl.db'}"),
            *("--backend-config", json.dumps(BACKEND)),
        ]

    def start(self):
        def answers():
            assert self._process.poll() is None, (self.folder / "skyrl.log").read_text()[-3000:]
            with suppress(httpx.TransportError):
                return httpx.get(f"{self.url}/api/v1/healthz", trust_env=False).is_success

        with (self.folder / "skyrl.log").open("a") as log:
            self._process = subprocess.Popen(
                self._command, cwd=self.folder, env=self._variables, stdout=log, stderr=log
            )
        wait_until(answers, 300)
        return self

    def stop(self):
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(self._process.pid).children(recursive=True):
                child.kill()
        self._process.kill()
        self._process.wait()

    def query(self, sql):
        with closing(sqlite3.connect(self.folder / "skyrl.db")) as database:
            return database.execute(sql).fetchall()

    __enter__ = start

    def __exit__(self, *_):
        self.stop()
