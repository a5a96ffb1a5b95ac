"""The key under which a job's result is remembered. It follows content: all that can change the result, and no more."""

import dataclasses
from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module
from typing import Any

from tgrpo.core.schema import Record
from tgrpo.core.settings.config import effect_of, flatten
from tgrpo.core.text import digest
from tgrpo.runtime.kinds import AnyKind, JobKind, Request, Result
from tgrpo.runtime.spec import RunSpec

PROMPTS = "prompts"
_SHORTEST_PROMPT = 20  # characters


class KeyBasis(Record):
    """How one journal's keys differ from a new journal's, so that the results in it are still found."""

    prompts: tuple[str, ...] = ()  # revisions that they take for granted
    settings: dict[str, Any] = {}  # further settings that they name


def settings_for(kind: AnyKind, spec: RunSpec, basis: KeyBasis | None = None) -> dict[str, Any]:
    """Returns the settings that can change one kind of job's result, with digests in place of files and prompts.

    Defaults are left out, so that a setting added in a later release changes no key. So are the built-in prompts in a
    training run, which keeps what it has bought across an upgrade.
    """
    basis, changed = basis or KeyBasis(), flatten(spec.config.model_dump(exclude_defaults=True))
    named = {key: value for key, value in changed.items() if not effect_of(key).names_a_file}
    named |= spec.fingerprints | {"rollout.system_prompt": digest(spec.system_prompt)}
    settings = {key: value for key, value in named.items() if kind.work in effect_of(key).keys}
    settings |= {key: value for key, value in basis.settings.items() if key.partition(".")[0] in kind.needs}
    if kind.prompts and not spec.folder and (revision := revision_of(kind.prompts)) not in basis.prompts:
        settings[PROMPTS] = revision
    return settings


def job_key(kind: JobKind[Request, Result], place: str, request: Request, settings: Mapping[str, Any]) -> str:
    """Returns a job's key: its place in the run, and a digest of its request and of `settings_for` its kind."""
    return place if kind.is_named_by_place else f"{place}/{kind.name}-{digest(kind.identity(request), settings)}"


@cache
def revision_of(modules: tuple[str, ...]) -> str:
    """Returns a digest of the prompts that some modules hold as constants."""
    constants = (value for module in modules for name, value in vars(import_module(module)).items() if name.isupper())
    return digest(sorted({text for value in constants for text in _sentences_in(value)}))


def _sentences_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield from [value] if len(value) >= _SHORTEST_PROMPT and " " in value else []
    elif isinstance(value, Mapping | tuple | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _sentences_in(item)
    elif dataclasses.is_dataclass(value) and not isinstance(value, JobKind):
        yield from _sentences_in(vars(value))
