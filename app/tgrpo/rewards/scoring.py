"""From all that is known about a group to its rewards and advantages."""

from tgrpo.records import Evidence, Score
from tgrpo.rewards.advantages import advantages
from tgrpo.rewards.base import format_rewards, method_named
from tgrpo.rewards.ratings import count_wins, has_probabilities
from tgrpo.rewards.tournament import judged
from tgrpo.settings.config import RewardSettings


def score_group(settings: RewardSettings, evidence: Evidence) -> Score:
    terms, size = method_named(settings.method).terms(settings, evidence), len(evidence.entries)
    if "reward" not in terms or any(len(values) != size for values in terms.values()):
        raise ValueError(f'the reward {settings.method} must give "reward", and a value in each term for every answer')
    rewards = terms.pop("reward")
    if limit := settings.overlong_after:
        terms["overlong"] = [min(limit - entry.tokens, 0) / settings.overlong_scale for entry in evidence.entries]
        rewards = [reward + penalty for reward, penalty in zip(rewards, terms["overlong"], strict=True)]
    return Score(
        wins=count_wins(size, evidence.matches),
        tournament=terms.pop("tournament", [0.0] * size),
        format=format_rewards(evidence.entries),
        terms=terms,
        rewards=rewards,
        advantages=advantages(rewards, divide_by_std=settings.divide_by_std),
        hard_fallback=settings.verdicts == "soft" and not has_probabilities(judged(evidence.matches)),
    )
