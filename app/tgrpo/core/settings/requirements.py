"""Whether a process has the keys and packages that a run needs of it."""

import os
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import SecretStr

from tgrpo.core import registry
from tgrpo.core.errors import InputError
from tgrpo.core.schema import Record
from tgrpo.core.scrubbing import guard_secrets
from tgrpo.core.settings.config import Config
from tgrpo.core.settings.environment import Environment
from tgrpo.core.settings.mcp import mcp_server_names
from tgrpo.core.settings.secrets import CHAT_SECTIONS, readable_variables, unreadable
from tgrpo.core.text import suggestion
from tgrpo.core.user_code import Code, allowed_here, refusal
from tgrpo.core.version import __version__

Part = Literal[
    "policy", "tools", "judge", "evaluator", "server", "rubrics", "teacher", "servers", "reward", "functions", "support"
]
_FOR_THE_EVALUATOR = "for the evaluation's judge; write EMPTY if it needs none"
_FOR_THE_SERVER = "for the served model. Set it where the workers run; without TGRPO_REDIS_URL, --server will do"
_NOT_OPENAIS = (
    r"[^:]*/|(claude|gemini|gemma|deepseek|qwen|qwq|llama|meta-|mistral|mixtral|ministral|magistral|codestral|grok|glm"
    r"|kimi|moonshot|minimax|command|doubao|ernie|hunyuan|sonar|phi|nova|yi-|jev|gpt-oss)"
)


@dataclass(frozen=True)
class Vendor:
    """The service that an address variable stands for while it is unset."""

    name: str
    host: str
    other_models: str  # a pattern for the start of the names that it does not serve


DEFAULT_VENDORS = {
    "TOURNAMENT_JUDGE_API_URL": Vendor("TypeSafe", "api.typesafe.ai", "(?!jev)"),
    "RACE_JUDGE_API_URL": Vendor("DeepSeek", "api.deepseek.com", "(?!deepseek-[^/:]*$)"),
    "OPENAI_BASE_URL": Vendor("OpenAI", "api.openai.com", _NOT_OPENAIS),
}


class Capabilities(Record):
    """What a process can do. It names the variables that are set, and never holds a key or an address."""

    version: str
    variables: frozenset[str]
    packages: frozenset[str]
    judge_backend: str
    judge_model: str
    mcp_servers: tuple[str, ...] = ()
    mcp_problem: str = ""  # why its mcp.json cannot be read
    setting_variables: frozenset[str] = frozenset()  # those that ${NAME} may read here
    default_addresses: frozenset[str] = frozenset()  # the variables that lead to their default vendor
    functions: tuple[tuple[str, str], ...] = ()  # the users' functions that it may run, by name and digest


def saved_trio_login() -> dict[str, str]:
    """Returns what `trio login` saved, as the variables that would say the same."""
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


def capabilities_of(environment: Environment) -> Capabilities:
    values = {name: value.get_secret_value() if isinstance(value, SecretStr) else value for name, value in environment}
    values["tournament_judge_api_key"] = environment.judge_access("chat")[1].get_secret_value()
    required = (name for table in registry.TABLES.values() for spec in table.values() for name in spec.variables)
    values = {name.lower(): os.environ.get(name) for name in required} | values
    hosts = {name: urlsplit(getattr(environment, name.lower())).hostname for name in DEFAULT_VENDORS}
    try:
        servers, problem = mcp_server_names(environment), ""
    except InputError as error:  # only a run that needs a server minds
        servers, problem = [], str(error)
    return Capabilities(
        functions=allowed_here(),
        mcp_servers=servers,
        mcp_problem=problem,
        setting_variables=readable_variables(),
        default_addresses={name for name, host in hosts.items() if host in (None, DEFAULT_VENDORS[name].host)},
        version=__version__,
        variables={name.upper() for name, value in values.items() if value} | set(saved_trio_login()),
        packages={name for packages in registry.EXTRAS.values() for name in packages if find_spec(name)},
        judge_backend=environment.judge_backend,
        judge_model=environment.tournament_judge_model_name,
    )


def lacks(
    capabilities: Capabilities, config: Config, parts: Iterable[Part], code: Mapping[str, Sequence[Code]] = {}
) -> list[str]:
    """Returns one sentence for each thing missing. `code` has the users' functions that each part calls."""
    checks: dict[Part, Callable[[Capabilities, Config], list[str]]] = {
        "policy": lambda *_: backend_lacks(capabilities, "policies", config.policy.backend),
        "tools": _tools_lack,
        "judge": _judge_lacks,
        "evaluator": lambda *_: _unset(capabilities, "RACE_JUDGE_API_KEY", _FOR_THE_EVALUATOR),
        "server": lambda *_: _unset(capabilities, "TGRPO_SERVER_URL", _FOR_THE_SERVER),
        "rubrics": partial(_chat_model_lacks, "rubrics", "for the model that writes rubrics"),
        "teacher": partial(_chat_model_lacks, "teacher", "for the teacher; --teacher names another"),
        "servers": _servers_lack,
        "reward": lambda *_: [],
        "functions": lambda *_: [],
        "support": lambda *_: backend_lacks(capabilities, "judges", "local"),
    }
    problems = []
    for part in parts:
        problems += checks[part](capabilities, config) or _wrong_vendor(capabilities, config, part)
        problems += unreadable(_open_settings_of(part, config), capabilities.setting_variables)
        problems += filter(None, (refusal(each, capabilities.functions) for each in code.get(part, ())))
    return list(dict.fromkeys(problems))


def _open_settings_of(part: Part, config: Config) -> dict[str, Any]:
    """Returns the settings that a part may read variables for. A table that has no plugin's name may be any one's."""
    body = getattr(config, part).extra_body if part in CHAT_SECTIONS else {}
    settings: dict[str, Any] = {f"{part}.extra_body": body}
    in_use: dict[Part, set[str]] = {
        "tools": {*config.tools.extra, config.tools.search},
        "judge": {str(config.judge.backend)},
        "reward": {config.reward.method},
    }
    if config.plugins and part in in_use:
        others = {name for table in registry.TABLES for name in registry.plugins(table)} - in_use[part]
        settings["plugins"] = {name: table for name, table in config.plugins.items() if name.lower() not in others}
    return settings


def _wrong_vendor(capabilities: Capabilities, config: Config, part: Part) -> list[str]:
    """Tells that a model is not its default vendor's, so that a key meant for another vendor is not sent there."""
    if part not in CHAT_SECTIONS:
        return []
    settings = getattr(config, part)
    addresses = ["RACE_JUDGE_API_URL"] if part == "evaluator" else registry.spec("judges", settings.backend).addresses
    variable = next(iter(addresses), "")
    if variable not in capabilities.default_addresses or not settings.model:
        return []
    if not re.match((vendor := DEFAULT_VENDORS[variable]).other_models, settings.model, re.IGNORECASE):
        return []
    return [
        f"{part}.model is {settings.model}, which is no model of {vendor.name}, but its key would go to {vendor.host}. "
        f"Set {variable} to the address of the vendor that serves it."
    ]


def _unset(capabilities: Capabilities, variable: str, purpose: str) -> list[str]:
    return [] if variable in capabilities.variables else [f"{variable} is not set ({purpose})."]


def backend_lacks(capabilities: Capabilities, table: registry.Table, name: str | None) -> list[str]:
    spec = registry.spec(table, name)
    advice = registry.how_to_install(spec.extra)
    absent = (package for package in registry.EXTRAS.get(spec.extra, ()) if package not in capabilities.packages)
    unset = (problem for needed in spec.variables.items() for problem in _unset(capabilities, *needed))
    return [*(f"{package} is not installed: {advice}." for package in absent), *unset]


def _tools_lack(capabilities: Capabilities, config: Config) -> list[str]:
    if not config.offers_tools:
        return []
    problems = [problem for name in config.tool_names for problem in backend_lacks(capabilities, "tools", name)]
    problems += backend_lacks(capabilities, "search", config.tools.search) if config.searches else []
    return problems + _servers_lack(capabilities, config)


def _servers_lack(capabilities: Capabilities, config: Config) -> list[str]:
    if not (wanted := [name.partition("/")[0] for name in config.tools.served]):
        return []
    if capabilities.mcp_problem:
        return [capabilities.mcp_problem]
    known = [*registry.names("tools"), *capabilities.mcp_servers]
    if unknown := [name for name in wanted if name not in capabilities.mcp_servers]:
        return [
            f"tools.extra: {name} is neither a tool nor a server in mcp.json.{suggestion(name, known)} "
            f"Choose from {', '.join(known)}."
            for name in unknown
        ]
    return [] if "mcp" in capabilities.packages else [f"mcp is not installed: {registry.how_to_install('mcp')}."]


def _is_named_by_variables(backend: str | None) -> bool:
    """Returns whether a worker's own TOURNAMENT_JUDGE variables say which server this judge is."""
    return registry.JUDGE_URL in registry.spec("judges", backend).addresses


def _judge_lacks(capabilities: Capabilities, config: Config) -> list[str]:
    judge = config.judge
    if not _is_named_by_variables(judge.backend):
        return backend_lacks(capabilities, "judges", judge.backend)
    if capabilities.judge_backend != judge.backend:
        return [
            f"The run's judge is {judge.backend} {judge.model}, but the TOURNAMENT_JUDGE variables are for "
            f"{capabilities.judge_backend}. {_how_to_switch(str(judge.backend), judge.model, 'judge')}"
        ]
    if capabilities.judge_model not in ("", judge.model):
        return [
            f"Its judge is {judge.backend} {capabilities.judge_model}, but the run's is {judge.backend} {judge.model}. "
            f"Set TOURNAMENT_JUDGE_MODEL_NAME={judge.model}."
        ]
    at_hand = (name for name in ("openai", "openrouter") if not backend_lacks(capabilities, "judges", name))
    other = next(
        (f" Or use the key that you have, with judge.backend={name} and a judge.model." for name in at_hand), ""
    )
    return [problem + other for problem in backend_lacks(capabilities, "judges", judge.backend)]


def _how_to_switch(backend: str, model: str, section: str) -> str:
    """The address and the key change together, so that neither vendor gets the other's key."""
    example = "such as http://localhost:8000/v1" if backend == "chat" else "or empty for Jev's own"
    name = f"TOURNAMENT_JUDGE_MODEL_NAME={model}, " if section == "judge" else ""
    return (
        f"Set TOURNAMENT_JUDGE_BACKEND={backend}, {name}TOURNAMENT_JUDGE_API_URL to that server's address ({example}) "
        "and TOURNAMENT_JUDGE_API_KEY to that server's key (EMPTY if it needs none)."
    ) + (f" For OpenAI or OpenRouter, --set {section}.backend=openai or openrouter is enough." * (backend == "chat"))


def _chat_model_lacks(section: str, purpose: str, capabilities: Capabilities, config: Config) -> list[str]:
    backend = getattr(config, section).backend
    if _is_named_by_variables(backend) and capabilities.judge_backend != backend:
        problem = f"{section}.backend = chat uses the chat judge's address, but TOURNAMENT_JUDGE_BACKEND is not chat."
        return [f"{problem} {_how_to_switch(backend, '', section)}"]
    return _unset(capabilities, next(iter(registry.spec("judges", backend).variables)), purpose)
