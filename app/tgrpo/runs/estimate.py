"""A rough forecast of a run, from the sizes and latencies of the recipe's published one."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from tgrpo.rewards.base import method_named
from tgrpo.rewards.schedules import most_matches
from tgrpo.schema import Usage
from tgrpo.settings.config import Config
from tgrpo.tasks.base import task_for

# For one rollout. The published run made 3,218 searches and read 722 pages in 1,280 rollouts.
_SEARCHES, _PAGES, _TURNS = 2.5, 0.56, 4.1
_PROMPT_TOKENS, _RESPONSE_TOKENS, _SAMPLED_TOKENS = 800, 3000, 1000
_MATCH_TOKENS, _MATCH_SECONDS = 1700, 1.9
_SLOWEST_ROLLOUT_SECONDS, _TRAINED_TOKENS_A_SECOND = 70, 3000  # assumed


@dataclass(frozen=True)
class Estimate:
    """The work, spend and time that some steps are expected to take."""

    rollouts: int
    matches: int
    spend: dict[str, Usage]
    seconds: float | None  # None for the local policy, whose speed depends on the machine
    warnings: list[str]


def estimate(config: Config, steps: int, limits: Mapping[str, float]) -> Estimate:
    size, questions = config.rollout.group_size, config.data.questions_per_batch
    method, tools = method_named(config.reward.method), task_for(config).tools != ()
    rollouts, matches = questions * size, questions * most_matches(config.reward, size) * method.plays_matches
    judge_calls = matches + rollouts * method.grades_answers
    turns, sampled = _TURNS if tools else 1, min(_SAMPLED_TOKENS, config.rollout.max_response_tokens)
    response = min(_RESPONSE_TOKENS, config.rollout.max_response_tokens) if tools else sampled
    trained, prefilled = rollouts * (_PROMPT_TOKENS + response), turns * (_PROMPT_TOKENS + tools * response / 2)
    a_step = {
        "sampler": (rollouts * turns, rollouts * prefilled, rollouts * sampled),
        "search": (rollouts * _SEARCHES * tools, 0, 0),
        "reader": (rollouts * _PAGES * tools, 0, 0),
        "judge": (judge_calls, judge_calls * _MATCH_TOKENS, 0),
        "trainer": (1, trained, 0),
    }
    waves = math.ceil(rollouts / config.concurrency.rollout)
    collecting = max(waves * _SLOWEST_ROLLOUT_SECONDS, judge_calls * _MATCH_SECONDS / config.concurrency.judge)
    warnings = []
    unlimited = collecting
    for service, rate in limits.items():
        local = service in ("search", "reader") and config.tools.search == "corpus"
        if rate and service in a_step and not local and (seconds := 60 * a_step[service][0] / rate) > unlimited:
            collecting = max(collecting, seconds)
            advice = " A JINA_API_KEY raises it to 500." if service == "reader" and rate == 20 else ""
            warnings.append(
                f"The {service}'s limit of {rate:g} requests a minute will set the pace: a step's "
                f"{a_step[service][0]:.0f} requests take {seconds:.0f} s, however many workers there are.{advice}"
            )
    updating = trained / _TRAINED_TOKENS_A_SECOND
    step_seconds = max(collecting, updating) if config.pipeline.max_staleness else collecting + updating
    spend = {
        service: Usage(
            calls=round(calls * steps), input_tokens=round(read * steps), output_tokens=round(written * steps)
        )
        for service, (calls, read, written) in a_step.items()
    }
    hosted = config.policy.backend != "local"
    return Estimate(rollouts * steps, matches * steps, spend, step_seconds * steps if hosted else None, warnings)
