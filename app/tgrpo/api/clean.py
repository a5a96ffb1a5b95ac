"""Listing, and deleting, the saves and caches that nothing needs any more."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from tgrpo.core import registry
from tgrpo.core.concurrency import together
from tgrpo.core.errors import InputError, TgrpoError
from tgrpo.core.settings.environment import Environment
from tgrpo.core.settings.requirements import backend_lacks, capabilities_of
from tgrpo.core.threads import in_thread
from tgrpo.models.base import HostedSave, PolicyBackend
from tgrpo.runtime.calls import paid_call
from tgrpo.runtime.closing import closing_clients
from tgrpo.runtime.queue import broker, roster
from tgrpo.runtime.queue.wire import RunInfo
from tgrpo.session.leftovers import ELSEWHERE, Project, Stored, caches
from tgrpo.session.stack import pool_address
from tgrpo.session.workers import reach_workers


@dataclass
class Cleaning:
    """What was found, and what became of it."""

    unneeded: list[Stored]  # deleted, if that was asked for
    kept: list[Stored]
    notes: list[str]
    failures: list[str] = field(default_factory=list)

    @property
    def elsewhere(self) -> list[Stored]:
        """The hosted saves of runs whose folders were not found."""
        return [save for save in self.kept if save.why_kept == ELSEWHERE]


async def clean(
    environment: Environment, output_dir: Path, older_than_days: float, given_up: Collection[str], *, delete: bool
) -> Cleaning:
    """`given_up` are the ids of runs whose folders are gone, and whose hosted saves may therefore go."""
    async with closing_clients():
        project = await in_thread(lambda: Project(output_dir))
        hosted, unasked = await _hosted_saves(environment)
        await in_thread(project.read)
        saves = project.judged(hosted, given_up)
        await _check_given_up(environment, given_up, saves)
        found = [*await in_thread(project.local_saves), *saves, *await in_thread(lambda: caches(older_than_days))]
        missed = [
            f"The saves on {name} are not listed. {why}" for name, why in unasked.items() if name in project.backends
        ]
        unneeded, kept = [each for each in found if not each.why_kept], [each for each in found if each.why_kept]
        if not delete:
            return Cleaning(unneeded, kept, project.notes + missed)
        failures = await together(map(_delete, unneeded), at_once=8)
        deleted = [each for each, failure in zip(unneeded, failures, strict=True) if not failure]
        return Cleaning(deleted, kept, project.notes + missed, list(filter(None, failures)))


async def _hosted_saves(environment: Environment) -> tuple[list[HostedSave], dict[str, str]]:
    """Asks each service that there is a key for. Also returns why each other one could not be asked."""
    saves, unasked, capabilities = list[HostedSave](), {}, capabilities_of(environment)
    for name in (name for name, spec in registry.TABLES["policies"].items() if not spec.is_local):
        if missing := backend_lacks(capabilities, "policies", name):
            unasked[name] = " ".join(missing)
            continue
        backend: PolicyBackend = registry.load("policies", name)
        try:
            saves += await paid_call("trainer", backend.list_saves) if backend.list_saves else []
        except TgrpoError as error:
            unasked[name] = str(error)
    return saves, unasked


async def _check_given_up(environment: Environment, given_up: Collection[str], saves: Collection[Stored]) -> None:
    if unknown := sorted(set(given_up) - {save.owner for save in saves}):
        raise InputError(f"--lost-run {unknown[0]}: give the id of a run that `tgrpo clean` lists as not here.")
    if given_up and (url := await in_thread(lambda: pool_address(environment))):
        await reach_workers(redis := broker.connect(url))
        for run in (run for run in await roster.live(redis, RunInfo) if run.id in given_up):
            raise InputError(f"--lost-run {run.id}: it is running on the pool, as {run.name} ({run.process}).")


async def _delete(stored: Stored) -> str:
    """Returns why it could not be deleted, or nothing."""
    try:
        await paid_call("trainer", stored.delete)
    except (TgrpoError, OSError) as error:
        return f"{stored.path} was not deleted. {error}"
    return ""
