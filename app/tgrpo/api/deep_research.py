"""What the Deep Research Bench commands share."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from tgrpo.api.policy import Subject, file_label, subject_of
from tgrpo.benchmarks.deep_research.files import read_articles, read_tasks
from tgrpo.benchmarks.deep_research.race import BenchTask
from tgrpo.cli.console import output, plain
from tgrpo.cli.display import table
from tgrpo.cli.lifecycle import start
from tgrpo.errors import InputError
from tgrpo.files import json_document, write_atomically
from tgrpo.runs.tracker import tracking
from tgrpo.settings.environment import Environment
from tgrpo.text import digest

BENCH, OUTPUT = Path("datasets/deep_research_bench"), Path("outputs/drb")
Limit = Annotated[int | None, typer.Option(min=1, help="Only the first N tasks.")]
BenchFolder = Annotated[Path, typer.Option(help="The benchmark's files.")]
OutputFolder = Annotated[Path, typer.Option(help="Results go in a folder for each model and weights under this.")]
Articles = Annotated[Path | None, typer.Option(help="Any system's reports, as JSONL of {id, article}.")]
AtOnce = Annotated[int, typer.Option(min=1, help="Tasks at a time.")]
Seed = Annotated[int | None, typer.Option(help="Passed to the sampler. Evaluation is greedy.")]
TrackerName = Annotated[str | None, typer.Option("--run-name", help="The SwanLab run's name.")]
TrackerMode = Annotated[str | None, typer.Option("--swanlab-mode", help="online, offline, local or disabled.")]


@dataclass(frozen=True)
class Evaluation:
    environment: Environment
    subject: Subject
    tasks: list[BenchTask]
    folder: Path
    articles_file: Path

    def reports(self) -> list[tuple[BenchTask, str]]:
        """Each task that has a report, with it."""
        if not self.articles_file.exists() and self.articles_file.parent == self.folder:
            raise InputError(
                f"{self.articles_file} does not exist. Run `tgrpo eval generate` with the same flags first."
            )
        articles = read_articles(self.articles_file)
        if not (found := [(task, articles[str(task.id)]) for task in self.tasks if str(task.id) in articles]):
            raise InputError(f"{self.articles_file} has none of the benchmark's ids, such as {self.tasks[0].id}.")
        return found

    def conclude(self, file: Path, summary: Mapping[str, Any]) -> None:
        write_atomically(file, json_document(summary))
        numbers = {key: value for key, value in summary.items() if "/" in key and value is not None}
        shown = {key: numbers.get(key, "-") for key in summary if "/" in key}
        rows = ((key, f"{value:.2f}" if isinstance(value, float) else value) for key, value in shown.items())
        output.print(table(("", ""), rows))
        output.print(plain(f"Saved in {file}"), soft_wrap=True)
        with tracking(self.subject.config, self.folder, digest(str(file), dict(summary))[:12], {}) as track:
            track(self.subject.weights.step, numbers)


def evaluation_of(given: Mapping[str, Any]) -> Evaluation:
    """From a command's own parameters."""
    environment, articles, output_dir = start(), given.get("articles"), Path(given["output_dir"])
    flags = {"base_model": given["base_model"], "seed": given["seed"], "swanlab_mode": given["swanlab_mode"]}
    flags["run_name"] = given["run_name"] or "evaluation"
    checkpoint = Path(given["checkpoint"]) if given["checkpoint"] else None
    subject = subject_of(environment, given["config"], given["assignments"], flags, checkpoint)
    folder = output_dir / (Path("articles", file_label(Path(articles))) if articles else subject.folder)
    tasks = read_tasks(Path(given["bench_dir"]), given["limit"])
    return Evaluation(environment, subject, tasks, folder, Path(articles or folder / "articles.jsonl"))
