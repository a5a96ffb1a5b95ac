"""docker-compose.yml and `make train`. No Docker engine is used: each service's command runs as a process."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import redis
import yaml

from tests.harness import ROOT, TGRPO, RedisServer, train, write_jsonl
from tests.standin.server import KEY_MARK
from tgrpo.core import registry
from tgrpo.core.errors import InputError
from tgrpo.core.settings.environment import Environment, load_environment
from tgrpo.session.container import Additions, is_loopback
from tgrpo.session.stack import prepare_make_train, train_arguments

COMPOSE = ROOT / "docker-compose.yml"
STACK = [sys.executable, "-m", "tgrpo.cli.stack"]
ROLES = ("rollout", "judge", "score", "trainer")


def services(variables):
    """The compose file's services, with variables filled in as compose fills them."""
    shielded = COMPOSE.read_text().replace("$$", "<dollar>")
    text = re.sub(r"\$\{(\w+):-([^}]*)}", lambda found: variables.get(found[1]) or found[2], shielded)
    found = yaml.safe_load(text.replace("<dollar>", "$"))["services"]
    for service in found.values():
        given = {name: value or variables.get(name) for name, value in service["environment"].items()}
        service["environment"] = {name: value for name, value in given.items() if value}
    return found


class StackRedis(RedisServer):
    """The redis service's own command, with a file in place of its volume."""

    def __init__(self, file="password", **variables):
        super().__init__()
        declared, self.file = services(variables)["redis"], Path(file).absolute()
        given = declared["environment"] | {"PASSWORD_FILE": self.file}
        self.command = ["env", *(f"{name}={value}" for name, value in given.items()), *declared["command"]]
        self.command += ["--port", str(self.port), "--bind", "127.0.0.1"]

    def answers(self):
        if self.file.exists():
            self.url = f"redis://:{self.file.read_text()}@127.0.0.1:{self.port}"
            self.client = redis.Redis.from_url(self.url)
        return self.file.exists() and super().answers()


@pytest.fixture
def stack_redis():
    with StackRedis() as server:
        yield server


def test_the_password_is_made_at_the_first_start_and_kept_unless_one_is_given():
    passwords = []
    for file, variables in [("a", {}), ("a", {}), ("b", {}), ("a", {"TGRPO_REDIS_PASSWORD": "mine123"})]:
        with StackRedis(file, **variables) as server:
            passwords.append(server.file.read_text())
            check = services({})["redis"]["healthcheck"]["test"][1].replace("ping", f"-p {server.port} ping")
            subprocess.run(["sh", "-c", check], env=os.environ | {"PASSWORD_FILE": file}, check=True)
            assert server.client.config_get("save") == {"save": ""}
    assert passwords[0] == passwords[1] != passwords[2]
    assert (len(passwords[0]), passwords[3]) == (48, "mine123")


@pytest.fixture
def docker(keyless):
    """A `docker` that lists two judges among the running services, and notes how `up` was called.

    Its `exec` runs Python in the folder `container`, with few variables and only that folder's programs.
    """
    (keyless.folder / "container").mkdir()
    inside = f'PATH="$PWD" PYTHONPATH="{keyless.environment["PYTHONPATH"]}" TGRPO_MCP_CONFIG="$TGRPO_MCP_CONFIG"'
    program = keyless.folder / "bin/docker"
    program.parent.mkdir()
    program.write_text(
        '#!/bin/sh\ncase "$*" in\n*" ps "*) echo redis rollout judge judge score trainer;;\n'
        f'*" exec -T rollout python "*) shift 7; cd container; env -i {inside} "{sys.executable}" "$@";;\n'
        '*" exec -T redis cat /data/password") touch password; cat password;;\n'
        '*) cp "$WORKER_VARIABLES_FILE" variables.txt\n'
        'echo "$* key:${PYTRIO_API_KEY##*-} ${JINA_API_KEY##*-}" > up.txt;;\nesac\n'
    )
    program.chmod(0o755)
    keyless.environment["PATH"] = f"{program.parent}:{os.environ['PATH']}"


def start_service(workspace, server, role, variables):
    service = services(variables)[role]
    service["environment"]["PASSWORD_FILE"] = str(server.file)
    service["environment"] |= {
        "TGRPO_METRICS_PORT": "0",
        "TGRPO_METRICS_HOST": "127.0.0.1",
    }  # they share a network here
    entrypoint = [part.replace("redis:6379", f"127.0.0.1:{server.port}") for part in service["entrypoint"]]
    assert service["command"][0] == "tgrpo"
    return workspace.start(*service["command"][1:], program=[*entrypoint, *TGRPO], **service["environment"])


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


@pytest.fixture
def joins_the_stack(keyless, docker, monkeypatch):
    """Does what `make train` does before the run, with the stack up, and returns whether the run will use it."""
    monkeypatch.setenv("PATH", keyless.environment["PATH"])
    monkeypatch.setenv("HOME", keyless.environment["HOME"])
    for name in ("HF_ENDPOINT", "PYTRIO_BASE_URL", "TINKER_BASE_URL"):
        monkeypatch.delenv(name, raising=False)

    def prepare(dotenv, *settings):
        Path(".env").write_text(dotenv)
        prepare_make_train(load_environment(), "run", "", [f"--set={setting}" for setting in settings])
        return "TGRPO_REDIS_URL" in os.environ

    return prepare


def test_the_containers_get_the_variables_that_the_settings_name(joins_the_stack):
    setting = "judge.extra_body.token=${GATEWAY_TOKEN}"
    with pytest.raises(InputError, match="GATEWAY_TOKEN is not set"):
        joins_the_stack("TGRPO_SETTING_VARIABLES=GATEWAY_TOKEN", setting)
    assert joins_the_stack("TGRPO_SETTING_VARIABLES=GATEWAY_TOKEN\nGATEWAY_TOKEN=abc\nOTHER_TOKEN=def", setting)
    assert Path("variables.txt").read_text() == "GATEWAY_TOKEN\n"


def write_servers(file, **servers):
    Path(file).write_text(json.dumps({"mcpServers": servers}))


@pytest.mark.parametrize(
    ("variable", "address", "settings"),
    [
        ("TINKER_BASE_URL", "http://127.0.0.1:8000", ["policy.backend=tinker"]),
        ("PYTRIO_BASE_URL", "http://[::1]:8000", []),
        ("HF_ENDPOINT", "http://LOCALHOST:8090", []),
        ("OPENAI_BASE_URL", "http://0.0.0.0:8000/v1", ["rubrics.evolve=true"]),
        ("JINA_READER_PROXY", "localhost:7890", []),
        ("TGRPO_SEARXNG_URL", "http://127.0.1.1:8888", ["tools.search=searxng"]),
    ],
)
def test_a_run_that_uses_a_loopback_address_stays_on_this_machine(joins_the_stack, caplog, variable, address, settings):
    assert not joins_the_stack(f"{variable}={address}", *settings)
    assert f"{variable} is a loopback address" in caplog.text
    assert not Path("up.txt").exists()


def test_a_saved_login_on_loopback_counts_too(joins_the_stack, caplog):
    Path("home/.pytrio").mkdir(parents=True)
    Path("home/.pytrio/config.toml").write_text('base_url = "http://localhost:9"')
    assert not joins_the_stack("")
    assert "PYTRIO_BASE_URL" in caplog.text


def test_a_loopback_address_that_the_run_does_not_use_is_no_obstacle(joins_the_stack):
    assert joins_the_stack("TINKER_BASE_URL=http://127.0.0.1:8000\nRACE_JUDGE_API_URL=http://localhost:1/v1")


@pytest.mark.parametrize("address", ["", "http://localhost.example.com", "http://localhost:pw@proxy:1", "10.0.0.1:80"])
def test_other_addresses_are_not_loopback(address):
    assert not is_loopback(address)


def test_every_address_that_a_container_gets_is_checked():
    declared = {
        name for service in yaml.safe_load(COMPOSE.read_text())["services"].values() for name in service["environment"]
    }
    addresses = {name for name in declared if name.endswith(("_URL", "_PROXY", "_ENDPOINT"))}
    not_for_training = {"TGRPO_SERVER_URL", "RACE_JUDGE_API_URL"}
    assert addresses - not_for_training == {
        name for table in registry.TABLES.values() for part in table.values() for name in part.addresses
    }


@pytest.mark.parametrize("command", ["npx", "uvx"])
def test_a_run_with_this_machines_mcp_file_stays_on_this_machine(joins_the_stack, caplog, command):
    write_servers("mcp.json", stock={"command": command, "env": {"DATABASE": "${DATABASE}"}})
    with pytest.raises(InputError, match="DATABASE is not set"):
        joins_the_stack("", "tools.extra=stock")
    assert not joins_the_stack("DATABASE=stock.db", "tools.extra=stock")
    assert "not the docker compose stack" in caplog.text
    assert command in caplog.text


def test_a_mounted_mcp_file_is_checked_inside_the_container(joins_the_stack):
    write_servers(
        "container/mounted.json",
        files={"command": "npx"},
        time={"command": "uvx"},
        wiki={"url": "https://wiki.example.com/mcp", "headers": {"Authorization": "${WIKI_TOKEN}"}},
        near={"url": "http://localhost:9/mcp"},
    )
    Path("container/uvx").touch(0o755)
    dotenv = "TGRPO_MCP_CONFIG=mounted.json\nWIKI_TOKEN=only-on-the-host"
    with pytest.raises(InputError) as error:
        joins_the_stack(dotenv, "tools.extra=files,time,wiki,near")
    for problem in ("files needs npx", "WIKI_TOKEN is not set", "near has a loopback address"):
        assert problem in str(error.value)
    assert "uvx" not in str(error.value)
    assert joins_the_stack(dotenv, "tools.extra=time")


def test_a_plugin_that_the_image_lacks_is_named():
    (problem,) = Additions(plugins=[("rewards", "brevity")], servers=[]).missing_here(Environment())
    assert "plugin brevity is not installed" in problem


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
        "TGRPO_TRUST_REMOTE_CODE",  # no container runs a local model
        *(f"TGRPO_{n}" for n in ("DATA_URL", "REDIS_URL", "REDIS_PORT", "SERVE_API_KEY", "VIEW_KEY", "TEST_DATA")),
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
