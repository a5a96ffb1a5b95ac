"""Secrets in `plugins.*` and `extra_body`: settings hold `${NAME}`, and each process reads its own variable.

A checkpoint, an export or a job may come from a stranger, so a variable is read only if this process's owner allowed
it: by writing it in that setting themselves, or by listing it in TGRPO_SETTING_VARIABLES.
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from tgrpo.core.errors import InputError
from tgrpo.core.private_folders import cache_folder
from tgrpo.core.scrubbing import guard_secrets, is_secret, secrets_in_addresses
from tgrpo.core.settings.config import Config, flatten

ALLOWED = "TGRPO_SETTING_VARIABLES"
CHAT_SECTIONS = ("judge", "evaluator", "rubrics", "teacher")
_SETTINGS = ("plugins", *(f"{section}.extra_body" for section in CHAT_SECTIONS))
_REFERENCE = re.compile(r"\$(\$?)\{([A-Za-z_][A-Za-z0-9_]*)\}")  # $${NAME} is the text ${NAME}
_RECORD = "allowed-variables"
_written_here: set[str] = set()


def _mapped(key: str, value: Any, change: Callable[[str, Any], Any]) -> Any:
    """Returns a value with `change` applied to each of its leaves, which it gets with their dotted keys."""
    if isinstance(value, Mapping):
        return {name: _mapped(f"{key}.{name}", inner, change) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_mapped(key, inner, change) for inner in value]
    return change(key, value)


def _may_hold_secrets(key: str) -> bool:
    return any(f"{key}.".startswith(f"{setting}.") for setting in _SETTINGS)


def _leaves(values: Mapping[str, Any]) -> list[tuple[str, Any]]:
    leaves: list[tuple[str, Any]] = []
    for key in filter(_may_hold_secrets, values):
        try:
            _mapped(key, values[key], lambda *leaf: leaves.append(leaf))
        except RecursionError:
            raise InputError(f"{key} is nested too deeply. Write plain settings.") from None
    return leaves


def _is_literal_secret(key: str, value: Any) -> bool:
    if isinstance(value, bool) or not isinstance(value, str | int):
        return False
    if any(not _REFERENCE.fullmatch(secret) for secret in secrets_in_addresses(str(value))):
        return True
    return not _names_in(value) and is_secret(key, str(value))


def _names_in(value: Any) -> list[str]:
    return [name for escape, name in _REFERENCE.findall(value) if not escape] if isinstance(value, str) else []


def _variable_for(key: str) -> str:
    return re.sub(r"[^A-Z0-9]+", "_", key.replace(".extra_body", "").upper())


def refuse_literal_secrets(source: str, values: Mapping[str, Any]) -> None:
    """Checks settings that the user wrote, and allows the variables that they name. Never give it a checkpoint's."""
    for key, value in _leaves(values):
        if _is_literal_secret(key, value):
            name = _variable_for(key)
            raise InputError(
                f"{source}: {key} looks like a secret, and settings are saved with the run. Put the value in .env as "
                f"{name}, and write '${{{name}}}' here, with the single quotes."
            )
    written = {f"{key} {name}" for key, name in references(values)}
    if new := written and written - _remembered():
        with suppress(OSError), (cache_folder() / _RECORD).open("a", encoding="utf-8") as record:
            record.writelines(f"{line}\n" for line in sorted(new) if line.isprintable())
    _written_here.update(written)


def _remembered() -> set[str]:
    """Returns each setting and variable that this user has written together, so that their own runs can continue."""
    try:
        return set((cache_folder() / _RECORD).read_text(encoding="utf-8").splitlines())
    except (OSError, ValueError):
        return set()


def references(values: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Returns each variable that the settings name, after the key that names it."""
    return [(key, name) for key, value in _leaves(values) for name in _names_in(value)]


def readable_variables() -> frozenset[str]:
    """Returns the variables that are set and allowed: "NAME" for any setting, or "key NAME" for one."""
    allowed = {*re.findall(r"\w+", os.environ.get(ALLOWED, "")), *_written_here, *_remembered()}
    return frozenset(entry for entry in allowed if os.environ.get(entry.rpartition(" ")[2]))


def unreadable(values: Mapping[str, Any], readable: frozenset[str]) -> list[str]:
    """Returns a sentence for each variable that the settings name and that is not among `readable`."""
    return [
        f"{name} is not set, or not allowed (for {key}). Set it. If these settings were written elsewhere and you "
        f"trust them with it, also list it in {ALLOWED}."
        for key, name in references(values)
        if not {name, f"{key} {name}"} & readable
    ]


def filled(setting: str, value: Any) -> Any:
    """Returns a setting's value with its variables read. What is secret in it is scrubbed from then on."""
    if references({setting: value}) and (problems := unreadable({setting: value}, readable_variables())):
        raise InputError(problems[0])

    def fill(key: str, leaf: Any) -> Any:
        if not isinstance(leaf, str):
            return leaf
        for name in _names_in(leaf):
            text = os.environ[name]
            guard_secrets("API_KEY", text, is_ours=is_secret(key, text) or is_secret(name, text))
        whole = _REFERENCE.sub(lambda found: found[0][1:] if found[1] else os.environ[found[2]], leaf)
        for secret in [*secrets_in_addresses(whole), *[whole.rpartition(" ")[2]] * is_secret(key, whole)]:
            guard_secrets("API_KEY", secret)
        return whole

    return _mapped(setting, value, fill)


def with_variables(config: Config, parts: Iterable[str]) -> Config:
    """Returns the config for calling the chat models among `parts`. It must not be saved or sent."""
    for name in set(parts).intersection(CHAT_SECTIONS):
        if (section := getattr(config, name)).extra_body:
            body = filled(f"{name}.extra_body", section.extra_body)
            config = config.model_copy(update={name: section.model_copy(update={"extra_body": body})})
    return config


class PluginTables:
    """A config's `plugins`. A table's variables are read when a plugin asks for it, so no other worker needs them."""

    def __init__(self, config: Config) -> None:
        self._tables = config.plugins

    def read(self, name: str) -> dict[str, Any]:
        """Returns a copy of one table, which is empty if the config has none of that name."""
        return dict(filled(f"plugins.{name}", self._tables.get(name)) or {})


def shareable_settings(config: Config) -> dict[str, Any]:
    """Returns the settings by dotted key. A variable stands in for each secret that an older run holds."""

    def hide(key: str, value: Any) -> Any:
        return f"${{{_variable_for(key)}}}" if _is_literal_secret(key, value) else value

    settings = flatten(config.model_dump())
    return {key: _mapped(key, value, hide) if _may_hold_secrets(key) else value for key, value in settings.items()}
