"""`tgrpo clean`"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tgrpo.cli.console import print_lines, remark, say
from tgrpo.cli.lifecycle import run_async, start
from tgrpo.cli.options import JsonOutput, RunsFolder
from tgrpo.core.text import size_in_words

if TYPE_CHECKING:
    from tgrpo.api.clean import Cleaning
    from tgrpo.session.leftovers import Stored


def clean(
    delete: Annotated[bool, typer.Option("--delete", "--yes", help="Delete what is listed.")] = False,
    older_than: Annotated[float, typer.Option(metavar="DAYS", min=0, help="When a cache counts as old.")] = 30,
    lost_run: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Include the hosted saves of a run whose folder you deleted. May be repeated."),
    ] = None,
    as_json: JsonOutput = False,
    output_dir: RunsFolder = Path("outputs"),
) -> None:
    """List the saves and old caches that nothing needs, and delete them if told to."""
    from tgrpo.api import clean as api

    found = run_async(api.clean(start().environment, output_dir, older_than, lost_run or (), delete=delete))
    if as_json:
        print_lines(
            {"path": each.path, "bytes": each.size, "owner": each.owner, "kept_because": each.why_kept or None}
            | {"deleted": delete and not each.why_kept}
            for each in (*found.unneeded, *found.kept)
        )
    else:
        _describe(found, was_deleted=delete)
    for line in (*found.notes, *found.failures):
        remark(line, "yellow")
    if found.failures:
        raise typer.Exit(3)


def _describe(found: "Cleaning", *, was_deleted: bool) -> None:
    for each in found.unneeded:
        say(f"{'unknown' if each.size is None else size_in_words(each.size):>10}  {each.owner}  {each.path}")
    if not found.unneeded:
        say("Nothing was deleted." if found.failures else "Nothing here can be deleted.")
    elif was_deleted:
        say(f"Deleted {_total(found.unneeded)}.")
    else:
        say(f"{_total(found.unneeded)} can be deleted. To delete that, add --delete.")
    for why, items in _grouped(found.kept, lambda each: each.why_kept).items():
        say(f"Kept ({why}): {_total(items)}.")
    for run, saves in _grouped(found.elsewhere, lambda each: each.owner).items():
        say(f"  run {run}: {_total(saves)}")
    if found.elsewhere:
        say("These may be a colleague's, or in another project. If you deleted such a run, add --lost-run ID.")


def _grouped(items: Sequence["Stored"], key: Callable[["Stored"], str]) -> dict[str, list["Stored"]]:
    groups = defaultdict[str, list["Stored"]](list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _total(items: Sequence["Stored"]) -> str:
    sizes = [each.size for each in items if each.size is not None]
    size = f"{'at least ' * (len(sizes) < len(items))}{size_in_words(sum(sizes))}" if sizes else "size unknown"
    return f"{len(items):,} item{'s' * (len(items) != 1)} ({size})"
