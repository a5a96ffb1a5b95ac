"""From the agent and the functions that a config names to what workers are told of them."""

from collections.abc import Iterable, Sequence

from tgrpo.agents.jobs import ROLLOUT, TEACH
from tgrpo.core.errors import InputError
from tgrpo.core.settings.config import Config
from tgrpo.core.user_code import OBJECT, Code, allow, allow_command, allow_object, identify, identify_command, name_in
from tgrpo.rewards.jobs import FUNCTION
from tgrpo.runtime.kinds import AnyKind
from tgrpo.runtime.spec import RunSpec
from tgrpo.session.configuring import Invocation


def code_for(invocation: Invocation, config: Config, kinds: Sequence[AnyKind]) -> dict[str, tuple[Code, ...]]:
    """Returns the user's code that these kinds of job run, by part. It is imported only for workers in this process."""
    code = {"functions": _code(invocation, "reward.functions", config.reward.functions)} if FUNCTION in kinds else {}
    if config.task.kind != "agent" or not {ROLLOUT, TEACH} & set(kinds):
        return code
    if not config.agent.is_set:
        raise InputError(
            "This model was trained through your own agent, which runs only where you name it. "
            "Add --agent FILE.py:NAME, or --agent-command COMMAND."
        )
    if config.agent.function:
        return code | {"tools": _code(invocation, "agent.function", [config.agent.function])}
    try:
        return code | {
            "tools": (
                (identify_command if invocation.environment.tgrpo_redis_url else allow_command)(config.agent.command),
            )
        }
    except InputError as error:
        raise InputError(f"agent.command: {error}") from None


def with_code(invocation: Invocation, spec: RunSpec, kinds: Sequence[AnyKind]) -> RunSpec:
    """Returns a spec that names its code. An edited agent gives other answers, so its digest keys them."""
    code = code_for(invocation, spec.config, kinds)
    digests = [each.sha256 for each in code.get("tools", ()) if each.source != OBJECT]
    agent = {"agent.code": digests[0]} if digests else {}
    return spec.model_copy(update={"code": code, "fingerprints": spec.fingerprints | agent})


def _code(invocation: Invocation, setting: str, references: Iterable[str]) -> tuple[Code, ...]:
    has_own_workers = not invocation.environment.tgrpo_redis_url

    def code_of(reference: str) -> Code:
        if not reference.startswith(f"{OBJECT}:"):
            return allow(reference) if has_own_workers else identify(reference)
        name = name_in(reference)
        if not (function := invocation.objects.get("agent " * setting.startswith("agent") + reference)):
            raise InputError(f"this run was given {name} as a Python object. Pass it again, from Python.")
        if not has_own_workers:
            raise InputError(
                f"{name} is an object, which shared workers cannot run. Name it as file.py:{name}, and start them "
                f"with --allow file.py:{name}. Or unset TGRPO_REDIS_URL."
            )
        return allow_object(function)

    try:
        return tuple(map(code_of, references))
    except InputError as error:
        raise InputError(f"{setting}: {error}") from None
