"""What a run has committed so far: its curves, its gain, its findings and its settings."""

import statistics
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tgrpo.core.records import Commit
from tgrpo.core.settings.config import Config
from tgrpo.core.settings.secrets import shareable_settings
from tgrpo.core.text import digest
from tgrpo.runtime.journal import Journal
from tgrpo.training.commits import commits_in
from tgrpo.training.run import Experiment, read_experiment, read_validations
from tgrpo.training.studied import ABSOLUTE_REWARDS, code_of
from tgrpo.training.validations import WIN_RATE, Validations, describe
from tgrpo.web.viewer.charts import charts_for
from tgrpo.web.viewer.findings import MIN_STEPS, findings

_RECENT_STEPS = 10


def stamp_of(journal: Journal) -> str:
    """Returns a text that changes whenever the history does."""
    names = "'id', 'experiment', 'validation', 'provenance'"
    facts = journal.rows(f"SELECT CAST(value AS TEXT) FROM facts WHERE name IN ({names})")
    return digest(facts, journal.rows("SELECT CAST(record AS TEXT) FROM commits ORDER BY step DESC LIMIT 1"))


@dataclass(frozen=True)
class History:
    stamp: str
    experiment: Experiment
    commits: list[Commit]
    validations: Validations
    code: dict[str, str]

    @property
    def config(self) -> Config:
        return self.experiment.config

    @cached_property
    def steps(self) -> dict[int, dict[str, float]]:
        return {commit.step: commit.metrics for commit in self.commits[1:]}

    @property
    def done(self) -> int:
        return self.commits[-1].step if self.commits else 0

    def recent_growth(self, metric: str) -> float | None:
        """Returns how much a running total has lately grown in a step."""
        totals = [metrics.get(metric, 0) for metrics in self.steps.values()][-_RECENT_STEPS - 1 :]
        return (totals[-1] - totals[0]) / (len(totals) - 1) if totals[1:] else next(iter(totals), None)

    @cached_property
    def gain(self) -> dict[str, str]:
        """The answer to "is it learning?", from the best evidence that the run has. `tone` is good, bad or empty."""
        if self.validations.steps:
            step, best = max(self.validations.steps), self.validations.best
            rate = self.validations.steps[step]
            tone = "good" if rate[f"{WIN_RATE}_low"] > 0.5 else "bad" if rate[f"{WIN_RATE}_high"] < 0.5 else ""
            verdict = {"good": "Better than at the start", "bad": "Worse than at the start", "": "No gain is shown yet"}
            detail = f"{verdict[tone]}, on held-out questions at step {step}."
            if best is not None and best != step:
                detail += f" The best is step {best}, with {describe(self.validations.steps[best])}."
            return {"figure": f"wins {describe(rate)}", "detail": detail, "tone": tone}
        steps, is_validated = list(self.steps.values()), bool(self.config.validation.path)
        for name in (name for name in ABSOLUTE_REWARDS if len(steps) >= MIN_STEPS and name in steps[-1]):
            early, late = (statistics.fmean(m.get(name, 0) for m in part) for part in _quarters(steps))
            detail = "In the first and the last quarter of the steps, on their own training questions."
            return {"figure": f"{name.removeprefix('reward/')} {early:.2f} → {late:.2f}", "detail": detail, "tone": ""}
        due = min(self.config.run.max_steps, (self.done // (every := self.config.validation.every) + 1) * every)
        if is_validated:
            return {"figure": "not measured yet", "detail": f"Validation is due at step {due}.", "tone": ""}
        advice = "Rewards within a group cannot show it. Set validation.path, and continue the run."
        return {"figure": "not measured", "detail": advice, "tone": ""}

    @cached_property
    def page(self) -> dict[str, Any]:
        config, experiment = self.config, self.experiment
        validated = {self.commits[0].step: {WIN_RATE: 0.5}} | self.validations.steps if self.validations.steps else {}
        rows = {step: self.steps.get(step, {}) | validated.get(step, {}) for step in sorted({*self.steps, *validated})}
        names = {name for metrics in rows.values() for name in metrics}
        always = {"reward/mean", "format/ok", "reward/has_answer", "reward/degenerate_group_rate", WIN_RATE}
        charts = charts_for(names & always | {name for metrics in rows.values() for name in metrics if metrics[name]})
        drawn = {name for chart in charts for name in chart.series} | {f"{WIN_RATE}_low", f"{WIN_RATE}_high"}

        def column(name: str) -> list[float | None]:
            """A format rule that no rollout of a step broke is not among that step's metrics."""
            return [
                row.get(name, 0 if name[:7] == "format/" and step in self.steps else None) for step, row in rows.items()
            ]

        contents = {f"{key} (digest of its content)": mark for key, mark in experiment.contents.items()}
        contents |= {f"{name} (digest of its code)": mark[:16] for name, mark in self.code.items()}
        resumed = experiment.resumed and experiment.resumed.step
        return {
            "stamp": self.stamp,
            "steps": list(rows),
            "metrics": {name: column(name) for name in sorted(drawn & names)},
            "charts": [chart._asdict() for chart in charts],
            "findings": findings(self.steps, self.validations, config.data.questions_per_batch),
            "has_trends": len(self.steps) >= MIN_STEPS,
            "settings": shareable_settings(config)
            | contents
            | {"system prompt": experiment.system_prompt, "resumed at step": resumed},
        }


def _quarters(steps: list[dict[str, float]]) -> tuple[list[dict[str, float]], list[dict[str, float]]]:
    size = max(len(steps) // 4, 2)
    return steps[:size], steps[-size:]


def read_history(journal: Journal) -> History:
    stamp = stamp_of(journal)  # first, so that what changes meanwhile is read again
    commits = [commit.model_copy(update={"trained_on": (), "buffers": {}}) for commit in commits_in(journal)]
    experiment = read_experiment(journal)
    return History(stamp, experiment, commits, read_validations(journal), code_of(journal, experiment.config))
