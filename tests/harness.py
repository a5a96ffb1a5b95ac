"""Real processes for tests and benchmarks: `tgrpo` commands, workers and Redis, in a folder of their own."""

import base64
import gzip
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import redis
from huggingface_hub import constants

from tests.standin import MODEL

ROOT = Path(__file__).resolve().parent.parent
TGRPO = [sys.executable, "-m", "tgrpo"]
_PASSED_ON = ("PATH", "LANG", "LC_", "HF_", "SSL_", "REQUESTS_", "CURL_", "OPENBLAS_", "OMP_", "TMPDIR")


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


def read_jsonl(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def write_jsonl(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")
    return Path(path)


def looked_up(result, answer, query="ferry", **reply):
    """An answer after one search, as OpenAI's messages."""
    call = {"id": "c1", "type": "function", "function": {"name": "search", "arguments": json.dumps({"query": query})}}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call], **reply},
        {"role": "tool", "tool_call_id": "c1", "content": result},
        {"role": "assistant", "content": answer},
    ]


class RedisServer:
    def __init__(self, password=""):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"redis://{f':{password}@' if password else ''}127.0.0.1:{self.port}"
        program = shutil.which("redis-server") or shutil.which("valkey-server")
        self.command = [
            program,
            "--port",
            str(self.port),
            "--bind",
            "127.0.0.1",
            "--save",
            "",
            "--requirepass",
            password,
        ]
        self.client = redis.Redis.from_url(self.url)
        self.process = None

    def start(self):
        self.process = subprocess.Popen(self.command, stdout=subprocess.DEVNULL)
        wait_until(self.answers)
        return self

    def answers(self):
        with suppress(redis.ConnectionError):
            return self.client.ping()
        return False

    def wait_for_workers(self, count):
        wait_until(lambda: self.client.scard("tgrpo:workers") == count)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def restart_empty(self):
        self.stop()
        self.start()

    __enter__ = start

    def __exit__(self, *_):
        self.stop()


class Process(subprocess.Popen):
    def __init__(self, command, folder, environment, number):
        self._out, self._err = (folder / "logs" / f"{number}.{kind}" for kind in ("out", "err"))
        with self._out.open("w") as out, self._err.open("w") as err:
            super().__init__(command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=out, stderr=err)

    @property
    def out(self):
        return self._out.read_text()

    @property
    def err(self):
        return self._err.read_text()

    def ends_with(self, status, seconds=200):
        assert self.wait(seconds) == status, f"exit status {self.returncode}\n{self.err}\n{self.out}"
        return self


class Workspace:
    """A user's folder, with nothing from the developer's own home or keys. As in the image, torch is absent."""

    def __init__(self, folder, environment=(), *, torch=False):
        self.folder, self.processes = Path(folder), []
        (self.folder / "logs").mkdir(parents=True, exist_ok=True)
        self.environment = {name: value for name, value in os.environ.items() if name.startswith(_PASSED_ON)}
        self.environment |= {"HOME": str(self.folder / "home"), "HF_HOME": constants.HF_HOME}
        self.environment["PYTHONPATH"] = os.pathsep.join(str(ROOT / part) for part in ("", "app", "workers"))
        if not torch:
            self.environment["PYTHONPATH"] += os.pathsep + str(ROOT / "tests" / "without_torch")
        self.environment |= dict(environment)

    def start(self, *arguments, program=TGRPO, **variables):
        command = [*program, *map(str, arguments)]
        self.processes.append(Process(command, self.folder, self.environment | variables, len(self.processes)))
        return self.processes[-1]

    def run(self, *arguments, status=0, **variables):
        return self.start(*arguments, **variables).ends_with(status)

    def reported(self, name="run"):
        """All the data that is packed into a run's report, as JSON text."""
        page = (self.folder / self.run("report", name).out.strip()).read_text()
        blocks = re.findall(r'<script type="text/plain" id="[^"]*">([^<]*)', page)
        return "".join(gzip.decompress(base64.b64decode(block)).decode() for block in blocks)

    def write_questions(self, count=16):
        rows = [
            {"id": f"q{n}", "query": f"What is known about topic {n}?", "rubrics": ["Is correct."]}
            for n in range(count)
        ]
        return write_jsonl(self.folder / "datasets" / "train.jsonl", rows)

    def run_folder(self, name="run"):
        return self.folder / "outputs" / name

    def metrics(self, name="run"):
        path = self.run_folder(name) / "train.jsonl"
        return [line["metrics"] for line in read_jsonl(path)] if path.exists() else []

    def checkpoint(self, step, name="run"):
        return json.loads((self.run_folder(name) / f"checkpoint-step-{step}.json").read_text())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.wait()


def settings(**values):
    """`--set` arguments, with `__` for the dot."""
    return [part for key, value in values.items() for part in ("--set", f"{key.replace('__', '.')}={value}")]


def train(steps=2, questions=2, group=4, name="run", shuffle=False, **values):
    """The arguments of a small hosted run that is quick to notice faults. It takes its questions in file order."""
    quick = {
        "swanlab__mode": "disabled",
        **({} if shuffle else {"data__shuffle": False}),
        "pipeline__lease_seconds": 2,
        "pipeline__patience_seconds": 60,
        "pipeline__retry_wait_seconds": 0.02,
    }
    flags = ["--max-steps", steps, "--questions-per-batch", questions, "--group-size", group]
    return ["train", "--run-name", name, "--base-model", MODEL, *flags, *settings(**quick | values)]


def start_viewer(workspace, *more, **variables):
    """Returns the process of `tgrpo view`, and its address."""
    viewer = workspace.start("view", "--port", 0, *more, **variables)
    return viewer, wait_until(lambda: re.search(r"http://\S+", viewer.err))[0]
