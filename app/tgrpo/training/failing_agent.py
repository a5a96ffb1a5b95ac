"""Stopping a run whose agent fails on every question, or never calls the model."""

import uuid
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain

from tgrpo.core.errors import Stopped
from tgrpo.core.records import Finish, Rollout
from tgrpo.runtime.journal import Journal

_NEVER_CALLED = (
    "It returned without calling the model. Point its client at endpoint.base_url, with endpoint.api_key. "
    "A command gets them as OPENAI_BASE_URL and OPENAI_API_KEY."
)
_SHARED_CLIENT = (
    "rollouts returned without calling the model, while others of their questions called it. Rollouts share a process, "
    "so a global client or cache mixes them up. Make the client inside the function, or use --agent-command."
)


class AgentBroken(Stopped):
    """A whole step or evaluation is of no use, because of the user's agent."""

    remedy = "mend the agent"


def why_it_failed(rollout: Rollout) -> str:
    """Returns what to tell the user of a rollout that its agent did not finish, and nothing for any other."""
    if rollout.finish is Finish.NO_MODEL_CALL:
        return _NEVER_CALLED + f" It printed:\n{rollout.output[-500:]}" * bool(rollout.output)
    # An agent raises when it is refused at one of the run's limits, and that is the policy's doing.
    return rollout.traceback[-2000:] if rollout.finish in (Finish.AGENT_ERROR, Finish.TIMEOUT) else ""


def stop_if_the_agent_is_broken(journal: Journal, step: int, groups: Sequence[Mapping[str, Rollout]]) -> None:
    """Takes each group's rollouts by name. Before it raises, they are set aside, to be run again."""
    if problem := _problem(step, [list(group.values()) for group in groups]):
        for name in chain.from_iterable(groups):
            journal.rename(name, f"failed-{uuid.uuid4().hex[:6]}-{name}", "failed rollout")
        raise AgentBroken(problem)


def _problem(step: int, groups: Sequence[Sequence[Rollout]]) -> str:
    failures = list(map(why_it_failed, chain.from_iterable(groups)))
    if all(failures):
        last_line, count = Counter(failure.splitlines()[-1] for failure in failures).most_common(1)[0]
        example = next(failure for failure in failures if failure.endswith(last_line))
        return f"The agent failed in all {len(failures)} rollouts of step {step}, {count} times like this:\n{example}"
    called = [group for group in groups if any(rollout.calls for rollout in group)]
    silent = sum(rollout.finish is Finish.NO_MODEL_CALL for rollout in chain.from_iterable(called))
    return f"In step {step}, {silent} of {len(failures)} {_SHARED_CLIENT}" if 2 * silent >= len(failures) else ""
