"""Stopping a run whose agent fails on every question, or never calls the model."""

import uuid
from collections import Counter
from collections.abc import Mapping, Sequence

from tgrpo.core.errors import Stopped
from tgrpo.core.records import Finish, Rollout
from tgrpo.runtime.journal import Journal

_NEVER_CALLED = (
    "It returned without calling the model. Point its client at endpoint.base_url, with endpoint.api_key. "
    "A command gets them as OPENAI_BASE_URL and OPENAI_API_KEY."
)


class AgentBroken(Stopped):
    """No rollout of a whole step or evaluation got past the user's agent."""

    remedy = "mend the agent"


def why_it_failed(rollout: Rollout) -> str:
    """Returns what to tell the user of a rollout that its agent did not finish, and nothing for any other."""
    if rollout.finish is Finish.NO_MODEL_CALL:
        return _NEVER_CALLED + f" It printed:\n{rollout.output[-500:]}" * bool(rollout.output)
    return rollout.traceback[-2000:]


def stop_if_all_failed(journal: Journal, step: int, rollouts: Mapping[str, Rollout]) -> None:
    """Raises if the agent failed in each of a step's rollouts, by name. They are set aside, to be run again."""
    failures: Sequence[str] = list(map(why_it_failed, rollouts.values()))
    if not all(failures):
        return
    for name in rollouts:
        journal.rename(name, f"failed-{uuid.uuid4().hex[:6]}-{name}", "failed rollout")
    last_line, count = Counter(failure.splitlines()[-1] for failure in failures).most_common(1)[0]
    example = next(failure for failure in failures if failure.endswith(last_line))
    raise AgentBroken(
        f"The agent failed in all {len(failures)} rollouts of step {step}, {count} times like this:\n{example}"
    )
