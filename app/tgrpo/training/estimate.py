"""A rough forecast of a run, from the sizes and latencies of the recipe's published one."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from tgrpo.core import registry
from tgrpo.core.schema import Usage
from tgrpo.core.settings.config import Config
from tgrpo.rewards.base import method_named
from tgrpo.rewards.briefing import sees_evidence
from tgrpo.rewards.jobs import GRADE, support_kinds
from tgrpo.rewards.judging.rehearsal import VERDICT_TOKENS
from tgrpo.rewards.schedules import most_calls
from tgrpo.runtime.spend import is_free

# For one rollout. The published run made 3,218 searches and read 722 pages in 1,280 rollouts.
_SEARCHES, _PAGES, _TURNS = 2.5, 0.56, 4.1
_PROMPT_TOKENS, _RESPONSE_TOKENS, _SAMPLED_TOKENS = 800, 3000, 1000
_MATCH_TOKENS, _MATCH_SECONDS = 1700, 1.9
_SLOWEST_ROLLOUT_SECONDS, _TRAINED_TOKENS_A_SECOND, _EXPLANATION_TOKENS = 70, 3000, 200  # assumed


@dataclass(frozen=True)
class Estimate:
    """The work, spend and time that some steps are expected to take."""

    rollouts: int
    matches: int
    lists: int
    spend: dict[str, Usage]  # of the services that may cost money
    seconds: float | None  # None for the local policy, whose speed depends on the machine
    warnings: list[str]


def _usage(calls: float, read: float = 0, written: float = 0) -> Usage:
    return Usage(calls=round(calls), input_tokens=round(read), output_tokens=round(written))


def _response_tokens(config: Config) -> int:
    return min(_RESPONSE_TOKENS if config.uses_tools else _SAMPLED_TOKENS, config.rollout.max_response_tokens)


def rollout_spend(config: Config, rollouts: int) -> dict[str, Usage]:
    """Where papers can be searched too, half of the searches are assumed to be for them."""
    tools = config.uses_tools
    turns, sampled = _TURNS if tools else 1, min(_SAMPLED_TOKENS, config.rollout.max_response_tokens)
    prefilled = turns * (_PROMPT_TOKENS + (_response_tokens(config) / 2 if tools else 0))
    searched = ["search", "scholar"] if config.tools.searches_papers else ["search"]
    return {
        "sampler": _usage(rollouts * turns, rollouts * prefilled, rollouts * sampled),
        **dict.fromkeys(searched, _usage(rollouts * _SEARCHES * config.searches / len(searched))),
        "reader": _usage(rollouts * _PAGES * config.searches),
    }


def judgement_spend(calls: float) -> Usage:
    """Returns a guess for an evaluation's judge, which reads about as much as in a match and explains itself."""
    return _usage(calls, calls * _MATCH_TOKENS, calls * _EXPLANATION_TOKENS)


def estimate(config: Config, steps: int, limits: Mapping[str, float]) -> Estimate:
    size, questions = config.rollout.group_size, config.data.questions_per_batch
    method = method_named(config.reward.method)
    rollouts, matches = questions * size, questions * most_calls(config.reward, size) * method.plays_matches
    lists, matches = (matches, 0) if config.reward.schedule == "listwise" else (0, matches)
    judge_calls = matches + lists + rollouts * method.grades_answers
    judge_tokens = _MATCH_TOKENS * (judge_calls - lists + lists * size / 2)  # a match holds two answers
    results = max(_response_tokens(config) - _SAMPLED_TOKENS, 0)  # the tokens of one rollout's tool results
    if sees_evidence(config.judge):
        judge_tokens += results * (2 * matches + lists * size + rollouts * method.grades_answers)
    if results and GRADE in support_kinds(config):
        judge_calls, judge_tokens = judge_calls + rollouts, judge_tokens + rollouts * (results + _MATCH_TOKENS)
    trained = rollouts * (_PROMPT_TOKENS + _response_tokens(config))

    def spend_in(count: int) -> dict[str, Usage]:
        judging = _usage(count * judge_calls, count * judge_tokens, count * judge_calls * VERDICT_TOKENS)
        return rollout_spend(config, count * rollouts) | {"judge": judging, "trainer": _usage(count, count * trained)}

    a_step = spend_in(1)
    waves = math.ceil(rollouts / config.concurrency.rollout)
    collecting = max(waves * _SLOWEST_ROLLOUT_SECONDS, judge_calls * _MATCH_SECONDS / config.concurrency.judge)
    warnings = []
    unlimited = collecting
    for service, rate in limits.items():
        local = service in ("search", "reader") and registry.spec("search", config.tools.search).needs_index
        if rate and service in a_step and not local and (seconds := 60 * a_step[service].calls / rate) > unlimited:
            collecting = max(collecting, seconds)
            advice = " A JINA_API_KEY raises it to 500." if service == "reader" and rate == 20 else ""
            warnings.append(
                f"The {service}'s limit of {rate:g} requests a minute will set the pace: a step's "
                f"{a_step[service].calls} requests take {seconds:.0f} s, however many workers there are.{advice}"
            )
    updating = trained / _TRAINED_TOKENS_A_SECOND
    step_seconds = max(collecting, updating) if config.pipeline.max_staleness else collecting + updating
    in_all = None if registry.spec("policies", config.policy.backend).is_local else step_seconds * steps
    paid = {
        service: usage for service, usage in spend_in(steps).items() if usage.calls and not is_free(service, config)
    }
    return Estimate(rollouts * steps, matches * steps, lists * steps, paid, in_all, warnings)
