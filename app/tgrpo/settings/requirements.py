"""Whether a process has the keys and packages that a run needs of it."""

import os
import tomllib
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from pydantic import SecretStr

from tgrpo.records import Record
from tgrpo.scrubbing import guard_secrets
from tgrpo.settings.config import Config
from tgrpo.settings.environment import Environment
from tgrpo.version import __version__

Part = Literal["policy", "tools", "judge", "evaluator", "server", "rubrics"]
_SEARCH_VARIABLES = {"deepseek": "DEEPSEEK_API_KEY", "serper": "SERPER_API_KEY", "searxng": "TGRPO_SEARXNG_URL"}


class Equipment(Record):
    """What a process can do. It names the variables that are set, and never holds a key or an address."""

    version: str
    variables: frozenset[str]
    packages: frozenset[str]
    judge_backend: str
    judge_model: str


def saved_trio_login() -> dict[str, str]:
    """What `trio login` saved, as the variables that would say the same."""
    root = Path.home() / ".pytrio"

    def read(path: Path) -> dict[str, str]:
        try:
            return {key: str(value) for key, value in tomllib.loads(path.read_text(encoding="utf-8")).items()}
        except (OSError, ValueError):
            return {}

    profile = os.environ.get("PYTRIO_ENV") or read(root / "env.toml").get("active_env", "")
    saved = read((root if profile in ("", "default", "(default)") else root / "envs" / profile) / "config.toml")
    guard_secrets("api_key", saved.get("api_key", ""))
    return {f"PYTRIO_{key.upper()}": saved[key] for key in ("api_key", "base_url") if saved.get(key)}


def equipment_of(environment: Environment) -> Equipment:
    values = {name: value.get_secret_value() if isinstance(value, SecretStr) else value for name, value in environment}
    values["tournament_judge_api_key"] = environment.judge_access("chat")[1].get_secret_value()
    return Equipment(
        version=__version__,
        variables={name.upper() for name, value in values.items() if value} | set(saved_trio_login()),
        packages={name for name in ("torch", "peft", "tinker") if find_spec(name)},
        judge_backend=environment.tournament_judge_backend or "jev",
        judge_model=environment.tournament_judge_model_name,
    )


def lacks(equipment: Equipment, config: Config, parts: Iterable[Part]) -> list[str]:
    """One sentence for each thing missing."""
    checks = {
        "policy": _policy_lacks,
        "tools": _tools_lack,
        "judge": _judge_lacks,
        "evaluator": _evaluator_lacks,
        "server": _server_lacks,
        "rubrics": _rubrics_lack,
    }
    problems = [problem for part in parts for problem in checks[part](equipment, config)]
    if equipment.version != __version__:
        problems.append(f"It runs tgrpo {equipment.version}, not {__version__}. Restart it on the same version.")
    return list(dict.fromkeys(problems))


def _unset(equipment: Equipment, variable: str, purpose: str) -> list[str]:
    return [] if variable in equipment.variables else [f"{variable} is not set ({purpose})."]


def _uninstalled(equipment: Equipment, packages: set[str], extra: str) -> list[str]:
    advice = f"run `make setup`, or install tournament-grpo with its {extra} extra"
    return [f"{name} is not installed: {advice}." for name in sorted(packages - equipment.packages)]


def _policy_lacks(equipment: Equipment, config: Config) -> list[str]:
    if config.policy.backend == "local":
        return _uninstalled(equipment, {"torch", "peft"}, "local")
    if config.policy.backend == "tinker":
        return _uninstalled(equipment, {"tinker"}, "tinker") + _unset(equipment, "TINKER_API_KEY", "for Tinker")
    return _unset(equipment, "PYTRIO_API_KEY", "for Trio; `trio login` does as well")


def _tools_lack(equipment: Equipment, config: Config) -> list[str]:
    variable = _SEARCH_VARIABLES.get(config.tools.search) if config.task.kind in ("research", "citing") else None
    return _unset(equipment, variable, f"for tools.search = {config.tools.search}") if variable else []


def _judge_lacks(equipment: Equipment, config: Config) -> list[str]:
    judge = config.judge
    if judge.backend == "local":
        return _uninstalled(equipment, {"torch", "peft"}, "local")
    if judge.backend in ("openai", "openrouter"):  # the run names the model, and one key serves any
        return _unset(equipment, f"{judge.backend.upper()}_API_KEY", "for the judge")
    if judge.backend not in ("jev", "chat"):  # a plugin looks after its own keys
        return []
    if equipment.judge_backend != judge.backend or equipment.judge_model not in ("", judge.model):
        theirs = f"{equipment.judge_backend} {equipment.judge_model}".strip()
        return [
            f"Its judge is {theirs}, but the run's is {judge.backend} {judge.model}. "
            "Set TOURNAMENT_JUDGE_BACKEND and TOURNAMENT_JUDGE_MODEL_NAME to match."
        ]
    address = _unset(equipment, "TOURNAMENT_JUDGE_API_URL", "for the chat judge") if judge.backend == "chat" else []
    return address + _unset(equipment, "TOURNAMENT_JUDGE_API_KEY", "for the judge; write EMPTY if it needs none")


def _evaluator_lacks(equipment: Equipment, config: Config) -> list[str]:
    return _unset(equipment, "RACE_JUDGE_API_KEY", "for the evaluation's judge; write EMPTY if it needs none")


def _server_lacks(equipment: Equipment, config: Config) -> list[str]:
    return _unset(equipment, "TGRPO_SERVER_URL", "for the served model; --server does as well")


def _rubrics_lack(equipment: Equipment, config: Config) -> list[str]:
    backend = config.rubrics.backend
    if backend == "chat" and equipment.judge_backend != "chat":
        return ["rubrics.backend = chat uses the chat judge's address, but TOURNAMENT_JUDGE_BACKEND is not chat."]
    variable = "TOURNAMENT_JUDGE_API_URL" if backend == "chat" else f"{backend.upper()}_API_KEY"
    return _unset(equipment, variable, "for the model that writes rubrics")
