"""What `make train` adds to `tgrpo train`: choosing the config, and joining the docker compose stack if it is up."""

import os
import re
import shutil
import subprocess
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from urllib.parse import quote

from tgrpo import registry
from tgrpo.api.configuring import Invocation
from tgrpo.api.train import training_config
from tgrpo.errors import InputError
from tgrpo.log import log
from tgrpo.runs.checkpoints import read_checkpoint
from tgrpo.settings.environment import Environment
from tgrpo.settings.loading import find_config
from tgrpo.settings.mcp import mcp_file
from tgrpo.settings.requirements import saved_trio_login

DEFAULT_PASSWORD = "tgrpo-local-only"  # as in docker-compose.yml
_DECIDING_FLAGS = ("--config", "--resume", "--base-model", "--run-name", "--output-dir")
_LOOPBACK = re.compile(r"(^|//|@)(localhost|127\.0\.0\.1)\b")


def train_arguments(run: str, config: str, flags: Sequence[str]) -> list[str]:
    if not run:
        raise InputError("Name the run: make train RUN=name [CONFIG=...] [ARGS=...]")
    folder = Path(run)
    config = config or (folder.name if find_config(folder.name) and not Path(folder.name).is_file() else "")
    return [
        *("train", "--run-name", folder.name),
        *(("--output-dir", str(folder.parent)) if len(folder.parts) > 1 else ()),
        *(("--config", config) if config else ()),
        *flags,
    ]


def _values_of(flag: str, arguments: Sequence[str]) -> list[str]:
    joined = [argument.removeprefix(f"{flag}=") for argument in arguments if argument.startswith(f"{flag}=")]
    return [value for name, value in pairwise(arguments) if name == flag] + joined


def _needs_this_machine(arguments: Sequence[str]) -> bool:
    """Returns whether the run needs torch or this machine's files, neither of which the image has."""
    name, resume, *values = (next(reversed(_values_of(flag, arguments)), None) for flag in _DECIDING_FLAGS)
    flags = dict(zip(("base_model", "run_name", "output_dir"), values, strict=True))
    invocation = Invocation.from_command(name, _values_of("--set", arguments), flags)
    config = training_config(invocation, read_checkpoint(Path(resume)) if resume else None)
    parts: list[tuple[registry.Table, str | None]] = [
        ("policies", config.policy.backend),
        ("judges", config.judge.backend),
        ("search", config.tools.search),
    ]
    has_servers = bool(config.tools.served) and mcp_file(invocation.environment).is_file()
    return any(registry.line(*part).is_local for part in parts) or has_servers or Path(config.tokenizer).is_dir()


def _join_stack(environment: Environment) -> None:
    """If the stack is up, hands it today's keys and points this process at its Redis."""
    program = ["docker", "compose"] if shutil.which("docker") else ["docker-compose"]
    compose = [*program, "--env-file", os.devnull]  # .env is already loaded, in whatever encoding it has
    try:
        asking = [*compose, "ps", "--status", "running", "--format", "{{.Service}}"]
        running = Counter(subprocess.run(asking, capture_output=True, text=True, timeout=20, check=True).stdout.split())
    except (OSError, subprocess.SubprocessError):
        return
    if not running.pop("redis", 0):
        return
    log.info("training on the docker compose stack", **running)
    for name, value in environment:
        if isinstance(value, str) and _LOOPBACK.search(value):
            log.warning(f"Inside a container, {name.upper()} names the container itself. Try host.docker.internal.")
    scales = [part for service, count in running.items() for part in ("--scale", f"{service}={count}")]
    variables = saved_trio_login() | {name: value for name, value in os.environ.items() if value}
    # Compose replaces only the containers whose variables have changed.
    if subprocess.run([*compose, "up", "--detach", "--wait", *scales], env=variables, check=False).returncode:
        raise InputError("`docker compose up` failed, as shown above. Mend it, or run `docker compose down`.")
    password = quote(environment.tgrpo_redis_password.get_secret_value() or DEFAULT_PASSWORD, safe="")
    os.environ["TGRPO_REDIS_URL"] = f"redis://:{password}@127.0.0.1:{environment.tgrpo_redis_port}"


def prepare_make_train(environment: Environment, run: str, config: str, flags: Sequence[str]) -> list[str]:
    """Returns the arguments for `tgrpo`, having joined the stack if it is up and can serve the run."""
    arguments = train_arguments(run, config, flags)
    if not ("--dry-run" in arguments or environment.tgrpo_redis_url or _needs_this_machine(arguments)):
        _join_stack(environment)
    return arguments
