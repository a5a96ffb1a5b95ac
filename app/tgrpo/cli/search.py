"""`tgrpo search`"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tgrpo.cli.console import errors, output, plain, print_lines, say
from tgrpo.cli.display import table
from tgrpo.cli.lifecycle import start
from tgrpo.cli.options import Assignments, ConfigName, JsonOutput
from tgrpo.core.errors import InputError
from tgrpo.core.text import excerpt

if TYPE_CHECKING:
    from tgrpo.api.search import Found


def search(
    index: Annotated[Path, typer.Argument(metavar="INDEX", help="A folder that `tgrpo data index` wrote.")],
    query: Annotated[str | None, typer.Argument(metavar="[QUERY]", help="What to search for.")] = None,
    file: Annotated[
        Path | None, typer.Option(metavar="QUESTIONS", help="Questions, perhaps with reference answers or a document.")
    ] = None,
    results: Annotated[int | None, typer.Option(min=1, max=50, help="Hits for each.", show_default="3")] = None,
    as_json: JsonOutput = False,
    config: ConfigName = None,
    assignments: Assignments = None,
) -> None:
    """Show what the agent would find in your documents, and how often that holds the answer."""
    from tgrpo.api.search import search_file, search_once

    if (query is None) == (file is None):
        raise InputError("Give either one query, in quotes, or a file of questions with --file.")
    invocation = start(config, assignments)
    settings = invocation.with_fixed({"tools.results": results} if results else {}).config()
    done = []
    for found in search_file(index, file, settings) if file else [search_once(index, str(query), settings)]:
        if as_json:
            print_lines([found.as_row()])
        elif not found.ranks:
            _show(found, with_query=bool(file))
        done.append(found)
    _summarize(done, beside_json=as_json)


def _show(found: "Found", *, with_query: bool) -> None:
    if with_query:
        say(found.query, "cyan")
    for rank, hit in enumerate(found.hits, 1):
        say(f"{rank}. {hit.shown.title}", "bold")
        say(hit.shown.url, "dim")
        say(f"{hit.shown.text}\n")
    if not found.hits:
        say("The search found nothing.")


def _summarize(done: Sequence["Found"], *, beside_json: bool) -> None:
    from tgrpo.api.search import TOPS, counts_within

    console = errors if beside_json else output
    for found in done:
        if missed := [name for name, rank in found.ranks.items() if rank is None]:
            first = f"The first hit is {found.hits[0].shown.url}." if found.hits else "There is no hit."
            line = f"Missed the {' and the '.join(missed)}: {excerpt(found.query)!r}. {first}"
            console.print(plain(line), soft_wrap=True)
    if counts := counts_within(done):
        rows = (
            (name, asked, *(f"{n:,} ({n / asked:.0%})" for n in within)) for name, (asked, within) in counts.items()
        )
        console.print(table(("Found", "Questions", *(f"Top {top}" for top in TOPS)), rows))
