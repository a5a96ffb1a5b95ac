"""A training run as one seed of a variant: what makes it that variant, and what it measured of itself."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tgrpo.core.records import Commit
from tgrpo.core.schema import Usage
from tgrpo.core.settings.config import EXPERIMENT_KEYS, Config
from tgrpo.core.settings.secrets import shareable_settings
from tgrpo.core.text import digest
from tgrpo.evaluation.variants import Measure, StudiedRun
from tgrpo.rewards.base import method_named
from tgrpo.runtime.accounts import TRAINING, Account
from tgrpo.runtime.journal import Journal
from tgrpo.training.run import Experiment
from tgrpo.training.validations import WIN_RATE, Validations, read_answers

ABSOLUTE_REWARDS = ("reward/exact_match", "reward/f1", "reward/pointwise", "reward/rubric")
"""These say how good answers are, which a tournament's reward does not."""
_SHARES = (*ABSOLUTE_REWARDS, "support/supported_claims", "format/ok")
_OF_STEPS = ("reward/mean", *_SHARES, "rollout/answer_chars")
_ALSO_TELLING = ("run.max_steps", "agent.function", "agent.command")


def code_of(journal: Journal, config: Config) -> dict[str, str]:
    """Returns the SHA-256 of each of the user's functions, as the run began. An earlier release recorded none."""
    sums: dict[str, str] = next((period["sha256"] for period in journal.fact("provenance") or ()), {})
    others = {*shareable_settings(config), "system prompt"}
    return {name: mark for name, mark in sums.items() if name.partition("/")[0] not in others}


def as_studied(name: str, journal: Journal, experiment: Experiment, done: int) -> StudiedRun:
    """Returns a run without its measures. A file counts by its content, wherever it lies."""
    given, resumed = shareable_settings(experiment.config), experiment.resumed
    settings = {key: value for key, value in given.items() if key in EXPERIMENT_KEYS or key in _ALSO_TELLING}
    paths = {key: Path(given[key]).name for key in experiment.contents if given.get(key) and key not in settings}
    settings |= {key: f"#{mark[:6]}" for key, mark in experiment.contents.items() if key not in settings}
    settings |= {"system prompt": f"#{digest(experiment.system_prompt)[:6]}", "resumed at": resumed and resumed.step}
    code = list(code_of(journal, experiment.config).values())
    settings["code"] = f"#{digest(code)[:6]}" if code else None
    return StudiedRun(name, settings.pop("policy.seed"), settings, {}, done >= given["run.max_steps"], paths)


def _judged_by(config: Config) -> str:
    return digest((config.judge if method_named(config.reward.method).needs_judge else config.reward).model_dump())


def validation_measure(journal: Journal, config: Config, validations: Validations, first_step: int) -> Measure:
    """It is that of the last validated step. The best step was chosen on these questions, so it would flatter."""
    last = validations.steps[step := max(validations.steps)]
    scores = {row.query: row.share for row in read_answers(journal, step) if row.share is not None}
    curve = {first_step: 0.5} | {step: metrics[WIN_RATE] for step, metrics in validations.steps.items()}
    is_whole = len(scores) == last["validation/questions"]  # only so many answers are kept
    basis = digest(validations.questions, _judged_by(config))
    return Measure(scores if is_whole else {"": last[WIN_RATE]}, curve, {"": 0.5}, basis)


def cost_measures(accounts: Mapping[str, Account], currency: str) -> Iterator[tuple[str, Measure]]:
    """Calls and tokens are counted as without the cache, so that the order of the runs does not matter."""
    for purpose, account in accounts.items():
        whole = account.without_cache
        figures = {"cost_without_cache": account.cost_without_cache, "cost": account.cost}
        if purpose == TRAINING:
            total = sum(whole.values(), Usage())
            figures |= {"judge_calls": whole.get("judge", Usage()).calls, "cache_hits": account.cache_hits}
            figures |= {"tokens": total.input_tokens + total.output_tokens}
        for name, figure in figures.items():
            if figure is not None:
                unit = currency if name.startswith("cost") else ""
                yield f"cost/{purpose}_{name}", Measure({"": figure}, basis=unit, is_quality=False, unit=unit)


def step_measures(config: Config, commits: Sequence[Commit]) -> Iterator[tuple[str, Measure]]:
    """Each is its mean over the last quarter of the steps. Rewards are comparable only if they are of one kind."""
    judge = config.judge.model_dump()
    bases = {"reward/mean": [config.reward.model_dump(), judge], "reward/pointwise": judge, "reward/rubric": judge}
    bases["support/supported_claims"] = [config.support.model_dump(), judge]
    for name in _OF_STEPS:
        if curve := {commit.step: commit.metrics[name] for commit in commits if name in commit.metrics}:
            late = statistics.fmean(list(curve.values())[-max(len(curve) // 4, 1) :])
            basis = digest(bases.get(name))
            yield name, Measure({"": late}, curve, basis=basis, is_quality=False, is_a_share=name in _SHARES)
