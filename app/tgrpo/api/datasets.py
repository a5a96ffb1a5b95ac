"""Exporting a run's judged rollouts as a dataset."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from tgrpo.core.errors import InputError
from tgrpo.core.ownership import check_replaceable, write_lines
from tgrpo.core.settings.config import Config, flatten
from tgrpo.data.held_out import fingerprint, fingerprints
from tgrpo.data.questions import read_questions
from tgrpo.session.folders import reading_journal
from tgrpo.session.stored_paths import with_paths_from_here
from tgrpo.training.datasets import Dataset, Row, Shape
from tgrpo.training.provenance import CONFIG
from tgrpo.training.run import read_experiment
from tgrpo.training.stored_groups import chosen_steps, stored_groups


def export_dataset(
    run: Path, shape: Shape, output: Path, steps: str, min_margin: float, held_out: Sequence[Path]
) -> list[str]:
    """Writes the rows a step at a time, and returns lines to report."""
    if output.suffix.lower() not in (".jsonl", ".json", ".ndjson"):
        raise InputError(f"--output {output}: the rows are JSON lines. Name a file that ends in .jsonl.")
    check_replaceable(output)
    written = groups = 0
    with reading_journal(run) as journal:
        config, chosen = read_experiment(journal).config, chosen_steps(journal, steps)
        dataset, excluded = Dataset(run.resolve().name, config, min_margin), _held_out(config, run, held_out)

        def rows() -> Iterator[Row]:
            nonlocal written, groups
            for stored in stored_groups(journal, chosen):
                groups += 1
                if fingerprint(stored.group.question) in excluded:
                    dataset.left_out["whose question is held out"] += 1
                    continue
                written += len(made := dataset.rows(shape, stored, stored.rollouts(journal)))
                yield from made

        if first := next(upcoming := rows(), None):
            write_lines(output, chain([first], upcoming))
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in dataset.left_out.most_common())
    if not written:
        advice = " Try a lower --min-margin." * ("without a clear pair" in dataset.left_out)
        raise InputError(f"Nothing was written, since all {groups:,} groups are left out: {reasons}.{advice}")
    used = groups - dataset.left_out.total()
    return [
        f"{output}: {written:,} model-labelled rows, from {used:,} of {groups:,} groups.",
        *[f"Groups left out: {reasons}."] * bool(reasons),
        *[f"To read and rank them as the run did, give `tgrpo rank` --config {run / CONFIG}"] * (shape == "groups"),
    ]


def _held_out(config: Config, run: Path, files: Sequence[Path]) -> set[str]:
    """A run may have trained on some of its validation file. They stay out, so that the file stays fit for testing."""
    if name := with_paths_from_here(flatten(config.model_dump()), run)["validation.path"]:
        if Path(name).is_file():
            files = [Path(name), *files]
        elif not files:
            raise InputError(
                f"The run's validation file, {name}, is gone, so its questions cannot be kept out. "
                "Name it with --held-out."
            )
    return set(fingerprints(chain.from_iterable(read_questions(file, config.data, strict=False) for file in files)))
