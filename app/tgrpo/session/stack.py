"""What `make train` adds to `tgrpo train`: choosing the config, and joining the docker compose stack if it is up."""

import os
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from urllib.parse import quote

from tgrpo.core.errors import InputError
from tgrpo.core.log import log
from tgrpo.core.settings.config import Config, flatten
from tgrpo.core.settings.environment import Environment
from tgrpo.core.settings.loading import find_config
from tgrpo.core.settings.requirements import saved_trio_login
from tgrpo.core.settings.secrets import ALLOWED, readable_variables, references, unreadable
from tgrpo.session import container
from tgrpo.session.checkpoints import read_checkpoint
from tgrpo.session.configuring import Invocation
from tgrpo.session.container import Additions, reasons_to_stay_on_the_host
from tgrpo.session.training_plan import training_layers

_DECIDING_FLAGS = ("--config", "--resume", "--base-model", "--run-name", "--output-dir", "--agent", "--agent-command")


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


def _config_of(arguments: Sequence[str]) -> Config:
    name, resume, *values = (next(reversed(_values_of(flag, arguments)), None) for flag in _DECIDING_FLAGS)
    flags = dict(zip(("base_model", "run_name", "output_dir", "agent", "agent_command"), values, strict=True))
    invocation = Invocation.from_command(name, _values_of("--set", arguments), flags)
    return invocation.config_from(training_layers(invocation, read_checkpoint(Path(resume)) if resume else None))


def _compose(*arguments: str) -> list[str]:
    program = ["docker", "compose"] if shutil.which("docker") else ["docker-compose"]
    return [*program, "--env-file", os.devnull, *arguments]  # .env is already loaded, in whatever encoding it has


def _running_services() -> Counter[str]:
    """Returns how many containers each service has. Without Docker there are none."""
    asking = _compose("ps", "--status", "running", "--format", "{{.Service}}")
    try:
        return Counter(subprocess.run(asking, capture_output=True, text=True, timeout=20, check=True).stdout.split())
    except (OSError, subprocess.SubprocessError):
        return Counter()


def _lists_code() -> bool:
    """Returns whether the user has given any of the stack's workers something that it may run."""
    return "--allow" in subprocess.run(_compose("config"), capture_output=True, text=True, check=False).stdout


def _require_in_the_containers(additions: Additions) -> None:
    """Asks a container itself, since the user may have changed the image or mounted files in it."""
    if not (additions.plugins or additions.servers):
        return
    asking = _compose("exec", "-T", "rollout", "python", "-m", container.__name__, additions.model_dump_json())
    done = subprocess.run(asking, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, check=False)
    problems = "It could not be checked, as shown above." if done.returncode else done.stdout.strip()
    if problems:
        raise InputError(
            f"The docker compose stack cannot serve this run.\n{problems}\n"
            "Then run `docker compose up --detach --build`. Or run `docker compose down`, to train on this machine."
        )


def _setting_variables(config: Config) -> list[str]:
    """Returns the variables that the run's settings name, and those that the user lists for any run."""
    settings, readable = flatten(config.model_dump(exclude={"evaluator", "teacher"})), readable_variables()
    if problems := unreadable(settings, readable):
        raise InputError("\n".join(problems))
    return sorted({name for _, name in references(settings)} | {entry for entry in readable if " " not in entry})


def _redis_password() -> str:
    asking = _compose("exec", "-T", "redis", "cat", "/data/password")
    done = subprocess.run(asking, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        raise InputError("The stack's Redis password could not be read, as shown above. Run `docker compose down`.")
    return done.stdout.strip()


def _join_stack(config: Config, environment: Environment) -> None:
    """If the stack is up and can serve the run, hands it today's keys and points this process at its Redis."""
    running = _running_services()
    if not running.pop("redis", 0):
        return
    variables = saved_trio_login() | {name: value for name, value in os.environ.items() if value}
    reasons = reasons_to_stay_on_the_host(config, environment, variables)
    if (config.agent.is_set or config.reward.functions) and not _lists_code():
        reasons.append("Its workers may run none of your code: docs/operations.md says how to allow it.")
    if reasons:
        log.warning(" ".join(["This run uses workers on this machine, and not the docker compose stack.", *reasons]))
        return
    scales = [part for service, count in running.items() for part in ("--scale", f"{service}={count}")]
    names = _setting_variables(config)
    with tempfile.NamedTemporaryFile("w", prefix="tgrpo-variables-") as listed:
        print(*names, sep="\n", file=listed, flush=True)  # compose takes their values from its own environment
        variables |= {"WORKER_VARIABLES_FILE": listed.name, ALLOWED: ",".join(names)}
        # Compose replaces only the containers whose variables have changed.
        if subprocess.run(_compose("up", "--detach", "--wait", *scales), env=variables, check=False).returncode:
            raise InputError("`docker compose up` failed, as shown above. Mend it, or run `docker compose down`.")
    _require_in_the_containers(Additions.of(config))
    log.info("training on the docker compose stack", **running)
    os.environ["TGRPO_REDIS_URL"] = _redis_url(environment)


def _redis_url(environment: Environment) -> str:
    password = quote(environment.tgrpo_redis_password.get_secret_value() or _redis_password(), safe="")
    return f"redis://:{password}@127.0.0.1:{environment.tgrpo_redis_port}"


def pool_address(environment: Environment) -> str:
    """Returns the Redis of the shared workers: the one that is named, or else the stack's if it is up."""
    return environment.tgrpo_redis_url or (_redis_url(environment) if _running_services()["redis"] else "")


def prepare_make_train(environment: Environment, run: str, config: str, flags: Sequence[str]) -> list[str]:
    """Returns the arguments for `tgrpo`, having joined the stack if it is up and can serve the run."""
    arguments = train_arguments(run, config, flags)
    if not ("--dry-run" in arguments or environment.tgrpo_redis_url):
        _join_stack(_config_of(arguments), environment)
    return arguments
