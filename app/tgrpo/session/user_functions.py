"""From the functions that a config names to what workers are told of them."""

from collections.abc import Iterable

from tgrpo.core.errors import InputError
from tgrpo.core.settings.config import Config
from tgrpo.core.user_code import OBJECT, Code, allow, allow_object, identify, name_in
from tgrpo.session.configuring import Invocation


def reward_code(invocation: Invocation, config: Config) -> dict[str, tuple[Code, ...]]:
    """Returns a spec's `code`. The functions are imported only if this process is to run the workers itself."""
    return {"functions": _code(invocation, "reward.functions", config.reward.functions)}


def _code(invocation: Invocation, setting: str, references: Iterable[str]) -> tuple[Code, ...]:
    has_own_workers = not invocation.environment.tgrpo_redis_url

    def code_of(reference: str) -> Code:
        if not reference.startswith(f"{OBJECT}:"):
            return allow(reference) if has_own_workers else identify(reference)
        name = name_in(reference)
        if reference not in invocation.objects:
            raise InputError(f"this run was given {name} as a Python object. Pass it again, from Python.")
        if not has_own_workers:
            raise InputError(
                f"{name} is an object, which shared workers cannot run. Name it as file.py:{name}, and start them "
                f"with --allow file.py:{name}. Or unset TGRPO_REDIS_URL."
            )
        return allow_object(invocation.objects[reference])

    try:
        return tuple(map(code_of, references))
    except InputError as error:
        raise InputError(f"{setting}: {error}") from None
