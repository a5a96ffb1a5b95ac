"""A step's metrics, under the recipe's names."""

from collections import Counter
from collections.abc import Iterable, Sequence

from tgrpo.core.errors import TOO_LONG
from tgrpo.core.records import Finish, Group, Rollout
from tgrpo.core.schema import Usage
from tgrpo.models.tags import BROWSE, SEARCH
from tgrpo.rewards.support import support_metrics

_OF_AN_AGENT = (Finish.AGENT_ERROR, Finish.TIMEOUT, Finish.NO_MODEL_CALL)


def _mean(values: Iterable[float | None]) -> float:
    listed = [value for value in values if value is not None]
    return sum(listed) / len(listed) if listed else 0.0


def reward_metrics(groups: Sequence[Group], judged: Usage) -> dict[str, float]:
    """Returns a step's reward and judge metrics.

    `judged` is all that the judge billed for these groups, unusable replies included.
    """
    scores = [group.score for group in groups if group.score]
    matches = [match for group in groups for match in group.matches]
    changes = [group.rubrics for group in groups if group.rubrics]
    grades = [grade for group in groups for grade in group.grades if grade]
    terms = dict.fromkeys(name for score in scores for name, values in score.terms.items() if set(values) != {None})
    return {
        **support_metrics(check for group in groups for check in group.support),
        **{f"reward/{name}": _mean(v for score in scores for v in score.terms.get(name, ())) for name in terms},
        "reward/mean": _mean(value for score in scores for value in score.rewards),
        "reward/tournament": _mean(value for score in scores for value in score.tournament),
        "reward/format": _mean(value for score in scores for value in score.format),
        **{
            f"reward/{cause}_groups": sum(score.no_signal == cause for score in scores)
            for cause in ("blank", "identical", "ties", "one_position")
        },
        "reward/hard_fallback_groups": sum(score.hard_fallback for score in scores),
        "reward/degenerate_group_rate": _mean(not any(score.advantages) for score in scores),
        "reward/skipped_groups": len(groups) - len(scores),
        "reward/too_long_groups": sum(group.skipped.startswith(TOO_LONG) for group in groups),
        "reward/replaced_groups": sum(group.replaced for group in groups),
        **{
            f"rubrics/{name}": sum(len(getattr(c, name)) for c in changes)
            for name in ("added", "kept", "retired")
            if changes
        },
        "judge/comparisons": len(matches),
        "judge/lists": sum(len(group.lists) for group in groups),
        "judge/rematches": sum(group.rematch is not None for group in groups),
        "judge/requests": judged.calls,
        "judge/input_tokens": judged.input_tokens,
        "judge/cached_tokens": judged.cached_tokens,
        "judge/output_tokens": judged.output_tokens,
        "judge/errors": judged.errors,
        "judge/forfeits": sum(match.decided_by == "forfeit" for match in matches),
        "judge/gradings": len(grades),
    }


def rollout_metrics(
    rollouts: Sequence[Rollout], extra_tools: Sequence[str] = (), *, is_native: bool = False
) -> dict[str, float]:
    finishes = [finish for finish in Finish if is_native or finish not in _OF_AN_AGENT]
    results = [result for rollout in rollouts for result in rollout.results]
    logprobs = [call.logprobs for rollout in rollouts for call in rollout.calls]
    formats = Counter(rollout.entry.format for rollout in rollouts)
    return {
        "reward/has_answer": _mean(bool(rollout.entry.answer) for rollout in rollouts),
        "train/entropy": -sum(map(sum, logprobs)) / max(sum(map(len, logprobs)), 1),
        "rollout/assistant_turns": _mean(len(rollout.calls) for rollout in rollouts),
        "rollout/response_tokens": _mean(rollout.response_tokens for rollout in rollouts),
        "rollout/answer_chars": _mean(len(rollout.entry.answer) for rollout in rollouts if rollout.entry.answer),
        "rollout/search_calls": sum(result.tool == SEARCH for result in results) / len(rollouts),
        "rollout/browse_calls": sum(result.tool == BROWSE for result in results) / len(rollouts),
        **{f"rollout/finish_{finish}": _mean(rollout.finish == finish for rollout in rollouts) for finish in finishes},
        **(_native_metrics(rollouts) if is_native else {}),
        **{f"format/{reason}": formats[reason] / len(rollouts) for reason in sorted({"ok", *formats})},
        **{f"tools/{name}_calls": sum(r.tool == name for r in results) / len(rollouts) for name in extra_tools},
        "tools/error_rate": _mean(result.failed for result in results),
    }


def _native_metrics(rollouts: Sequence[Rollout]) -> dict[str, float]:
    """Returns counts for a rollout. More than one chain means that the agent rewrites its history."""
    return {
        "rollout/tool_calls": _mean(rollout.entry.calls for rollout in rollouts),
        "rollout/malformed_calls": _mean(sum(call.is_malformed for call in rollout.calls) for rollout in rollouts),
        "rollout/chains": _mean(sum(call.continues is None for call in rollout.calls) for rollout in rollouts),
    }
