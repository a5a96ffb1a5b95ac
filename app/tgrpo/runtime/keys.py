"""The key under which a job's result is remembered."""

from collections.abc import Mapping
from typing import Any

from tgrpo.core.settings.config import flatten
from tgrpo.core.text import digest
from tgrpo.runtime.kinds import JobKind, Request, Result
from tgrpo.runtime.spec import RunSpec

# A file counts by its content. A reply that a length limit cut off is never a result, so that limit changes none.
_WITHOUT_EFFECT = (
    *("tools.index", "rollout.system_prompt", "warm_start.path", "tools.cache_", "tools.timeout_"),
    *(f"{model}.max_output_tokens" for model in ("judge", "evaluator", "rubrics", "teacher")),
    "judge.warm_cache",
)


def deciding_settings(spec: RunSpec) -> dict[str, Any]:
    """Returns every setting that can change some job's result.

    Defaults are left out, so that a setting added in a later release changes no key.
    """
    changed = flatten(spec.config.model_dump(exclude_defaults=True))
    settings = {key: value for key, value in changed.items() if not key.startswith(_WITHOUT_EFFECT)}
    unlimited = {"judge.max_input_tokens": 30_000}  # as earlier releases wrote "no limit" into their keys
    return unlimited | settings | spec.fingerprints | {"rollout.system_prompt": digest(spec.system_prompt)}


def job_key(kind: JobKind[Request, Result], place: str, request: Request, settings: Mapping[str, Any]) -> str:
    """Returns a job's key: its place in the run, and a digest of its request and of the settings that it depends on."""
    relevant = {key: value for key, value in settings.items() if key.startswith(kind.depends_on)}
    return f"{place}/{kind.name}-{digest(kind.identity(request), relevant)}"
