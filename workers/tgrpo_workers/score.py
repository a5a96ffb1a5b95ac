"""Score jobs: a user's reward function on one rollout, and from one group's verdicts to its advantages."""

import math
from functools import partial
from typing import SupportsFloat

from tgrpo.core.errors import Fault, ServiceError
from tgrpo.core.records import Evidence, Score
from tgrpo.core.text import excerpt
from tgrpo.core.threads import in_thread
from tgrpo.core.user_calls import call_function
from tgrpo.core.user_code import function_for, users_traceback
from tgrpo.rewards.jobs import FunctionRequest, FunctionValue
from tgrpo.rewards.scoring import score_group
from tgrpo_workers.resources import Resources, RunJob


async def score(resources: Resources, evidence: Evidence, job: RunJob) -> Score:
    return await in_thread(lambda: score_group(job.spec.config.reward, evidence))


async def function(resources: Resources, request: FunctionRequest, job: RunJob) -> FunctionValue:
    return await value_of(request, job.spec.config.reward.timeout_seconds)


async def value_of(request: FunctionRequest, seconds: float) -> FunctionValue:
    """Calls a reward function. NaN counts as None."""
    outcome = await call_function(partial(function_for(request.code), request.question, request.trajectory), seconds)
    if outcome.timed_out:
        problem = f"It took over {seconds:g} s. If it needs longer, raise reward.timeout_seconds."
    elif outcome.error:
        problem = f"It raised:\n{users_traceback(outcome.error)}"
    elif outcome.value is None or _is_a_number(outcome.value):
        return FunctionValue(value=None if outcome.value is None or math.isnan(outcome.value) else float(outcome.value))
    else:
        problem = f"It returned {excerpt(repr(outcome.value), 80)}, and must return a finite number or None."
    raise ServiceError(Fault.MISCONFIGURED, problem)


def _is_a_number(value: object) -> bool:
    try:
        return isinstance(value, SupportsFloat) and not abs(float(value)) > 1e100
    except (OverflowError, TypeError, ValueError):  # an array of several numbers
        return False
