"""`make train`: `tgrpo train` on the docker compose stack if it is up, and on a private Redis if not.

Arguments: the run's name or folder, a config or nothing, then any flags of `tgrpo train`.
"""

import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from urllib.parse import quote

import structlog

from tgrpo.api.configuring import configure
from tgrpo.cli.lifecycle import explain, leave, start
from tgrpo.errors import InputError, TgrpoError
from tgrpo.runs.checkpoints import read_checkpoint
from tgrpo.settings.environment import Environment
from tgrpo.settings.loading import find_config
from tgrpo.settings.requirements import saved_trio_login

log = structlog.get_logger()
DEFAULT_PASSWORD = "tgrpo-local-only"  # as in docker-compose.yml
_DECIDING_FLAGS = ("--config", "--resume", "--base-model")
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


def _needs_this_machine(environment: Environment, arguments: Sequence[str]) -> bool:
    """The image has no torch, and cannot see this machine's files."""
    name, resume, model = (next(reversed(_values_of(flag, arguments)), None) for flag in _DECIDING_FLAGS)
    checkpoint = read_checkpoint(Path(resume)) if resume else None
    config = configure(environment, name, _values_of("--set", arguments), {"base_model": model}, checkpoint)
    local = "local" in (config.policy.backend, config.judge.backend)
    return local or config.tools.search == "corpus" or Path(config.tokenizer).is_dir()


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


def main() -> None:
    try:
        environment = start()
        arguments = train_arguments(sys.argv[1], sys.argv[2], sys.argv[3:])
        dry = "--dry-run" in arguments
        if not (dry or environment.tgrpo_redis_url or _needs_this_machine(environment, arguments)):
            _join_stack(environment)
    except TgrpoError as error:
        leave(explain(error))
    os.execv(sys.executable, [sys.executable, "-m", "tgrpo", *arguments])


if __name__ == "__main__":
    main()
