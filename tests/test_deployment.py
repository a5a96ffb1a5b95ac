"""docker-compose.yml and `make train`. No Docker engine is used: each service's command runs as a process."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading

import pytest
import redis
import yaml

from tests.harness import ROOT, TGRPO, RedisServer, train, write_jsonl
from tests.standin.server import KEY_MARK
from tgrpo.api.stack import DEFAULT_PASSWORD, train_arguments
from tgrpo.settings.environment import Environment, load_environment

COMPOSE = ROOT / "docker-compose.yml"
STACK = [sys.executable, "-m", "tgrpo.cli.stack"]
ROLES = ("rollout", "judge", "score", "trainer")


def services(variables):
    """The compose file's services, with variables filled in as compose fills them."""
    text = re.sub(r"\$\{(\w+):-([^}]*)}", lambda found: variables.get(found[1]) or found[2], COMPOSE.read_text())
    found = yaml.safe_load(text)["services"]
    for service in found.values():
        given = {name: value or variables.get(name) for name, value in service["environment"].items()}
        service["environment"] = {name: value for name, value in given.items() if value}
    return found


@pytest.fixture
def stack_redis():
    server, declared = RedisServer(DEFAULT_PASSWORD), services({})["redis"]
    server.command = [server.command[0], *declared["command"][1:], "--port", str(server.port), "--bind", "127.0.0.1"]
    with server:
        yield server


@pytest.fixture
def docker(keyless):
    """A `docker` that lists two judges among the running services, and notes how `up` was called."""
    program = keyless.folder / "bin/docker"
    program.parent.mkdir()
    program.write_text(
        '#!/bin/sh\ncase "$*" in\n*" ps "*) echo redis rollout judge judge score trainer;;\n'
        '*) echo "$* key:${PYTRIO_API_KEY##*-} ${JINA_API_KEY##*-}" > up.txt;;\nesac\n'
    )
    program.chmod(0o755)
    keyless.environment["PATH"] = f"{program.parent}:{os.environ['PATH']}"


def start_service(workspace, server, role, variables):
    service = services(variables)[role]
    service["environment"]["TGRPO_REDIS_URL"] = service["environment"]["TGRPO_REDIS_URL"].replace(
        "redis:6379", f"127.0.0.1:{server.port}"
    )
    assert service["command"][0] == "tgrpo"
    return workspace.start(*service["command"][1:], program=TGRPO, **service["environment"])


@pytest.mark.slow
def test_make_train_trains_on_the_stacks_services(keyless, standin, stack_redis, docker):
    commands = []
    watcher = redis.Redis.from_url(stack_redis.url).monitor()

    def watch():
        with watcher, pytest.raises(redis.ConnectionError):
            commands.extend(entry["command"] for entry in watcher.listen())

    threading.Thread(target=watch, daemon=True).start()
    workers = [start_service(keyless, stack_redis, role, standin.environment()) for role in (*ROLES, "judge")]
    stack_redis.wait_for_workers(5)
    keyless.write_questions()
    (keyless.folder / "home/.pytrio").mkdir(parents=True)
    (keyless.folder / "home/.pytrio/config.toml").write_text('api_key = "from-login"')
    (keyless.folder / ".env").write_text(
        f"JINA_API_KEY=just-changed\nTGRPO_REDIS_PORT={stack_redis.port}", encoding="utf-16"
    )

    keyless.start("run", "", *train(steps=3, group=8)[3:], program=STACK).ends_with(0)
    called = (keyless.folder / "up.txt").read_text()
    assert "--scale judge=2" in called
    assert called.endswith("key:login changed\n")
    assert [step["judge/comparisons"] for step in keyless.metrics()] == [56] * 3
    trained = standin.trio.audit(keyless.checkpoint(3)["state_path"])
    assert [trained[name] for name in ("updates", "trained_twice", "spans_never_sampled", "max_lag")] == [3, 0, 0, 0]

    for worker in workers:
        worker.send_signal(signal.SIGTERM)
    assert not any(KEY_MARK in worker.ends_with(0).err for worker in workers)
    assert len(commands) > 1000
    assert not any(KEY_MARK in command or standin.url in command for command in commands)


def test_a_worker_with_another_judge_is_passed_over(keyless, standin, stack_redis):
    other = start_service(
        keyless, stack_redis, "judge", standin.environment() | {"TOURNAMENT_JUDGE_MODEL_NAME": "jev-9"}
    )
    keyless.start("worker", "score", TGRPO_REDIS_URL=stack_redis.url)
    stack_redis.wait_for_workers(2)
    write_jsonl("groups.jsonl", [{"query": "q", "answers": [str(n) for n in range(12)]}])
    arguments = [
        "rank",
        "groups.jsonl",
        "--set",
        "pipeline.retry_wait_seconds=0.01",
        "--set",
        "pipeline.lease_seconds=2",
    ]
    assert (
        "Its judge is jev jev-9, but the run's is"
        in keyless.run(*arguments, status=2, TGRPO_REDIS_URL=stack_redis.url).err
    )

    standin.world.latency["judge"] = 0.05
    start_service(keyless, stack_redis, "judge", standin.environment())
    stack_redis.wait_for_workers(3)
    assert json.loads(keyless.run(*arguments, TGRPO_REDIS_URL=stack_redis.url).out)["requests"] == 66
    assert {request.json["model"] for request in standin.world.requests["judge"]} == {"jev-1.14.0"}
    assert "failed" not in other.err


def test_the_services_start_without_keys_and_redis_wants_its_password(keyless, stack_redis):
    workers = [start_service(keyless, stack_redis, role, {}) for role in ROLES]
    stack_redis.wait_for_workers(4)
    assert [worker.poll() for worker in workers] == [None] * 4
    with pytest.raises(redis.AuthenticationError):
        redis.Redis(port=stack_redis.port).ping()
    assert services({})["redis"]["ports"] == ["127.0.0.1:6380:6379"]


def test_every_worker_variable_reaches_some_container():
    known = {name.upper() for name in Environment.model_fields}
    passed = {name for service in services(dict.fromkeys(known, "x")).values() for name in service["environment"]}
    assert known - passed == {
        "SWANLAB_API_KEY",
        *(f"TGRPO_{n}" for n in ("DATA_URL", "REDIS_PASSWORD", "REDIS_PORT", "SERVE_API_KEY", "TEST_DATA")),
    }


def test_compose_accepts_the_file():
    program = [shutil.which("docker-compose")] if shutil.which("docker-compose") else ["docker", "compose"]
    if not shutil.which(program[0]) or subprocess.run([*program, "version"], capture_output=True).returncode:
        pytest.skip("docker compose is not installed")
    command = [*program, "--env-file", ROOT / ".env.example", "--file", COMPOSE, "config", "--format", "json"]
    resolved = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["services"]
    assert set(resolved) == {"redis", *ROLES}
    assert resolved["judge"]["environment"]["TOURNAMENT_JUDGE_BACKEND"] == "jev"


def test_the_example_dotenv_loads():
    assert load_environment(ROOT / ".env.example").tournament_judge_backend == "jev"


def test_a_run_takes_the_config_of_its_name():
    assert train_arguments("smoke", "", ["--seed", "1"]) == [
        "train",
        "--run-name",
        "smoke",
        "--config",
        "smoke",
        "--seed",
        "1",
    ]
    assert train_arguments("runs/a", "", []) == ["train", "--run-name", "a", "--output-dir", "runs"]
