"""`tgrpo data index`"""

from pathlib import Path
from typing import Annotated

import typer

from tgrpo.cli.console import errors, plain
from tgrpo.data.documents import read_documents
from tgrpo.runs.folder import writing_to


def index(
    source: Annotated[
        Path, typer.Argument(help="A folder of .txt and .md files, or JSONL, JSON or Parquet with a text field.")
    ],
    output: Annotated[Path, typer.Option(help="The index folder to write or replace.")] = Path("datasets/index"),
) -> None:
    """Index your own documents, for the agent to search and read."""
    from tgrpo.tools.corpus import build_index

    documents, passed_over = read_documents(source)
    with writing_to(output):
        passages = build_index(documents, output)
    if passed_over:
        errors.print(
            plain(f"Passed over {len(passed_over)} files that are not text, such as {passed_over[0]}.", "yellow")
        )
    errors.print(plain(f"Indexed {len(documents):,} documents in {passages:,} passages."))
    errors.print(plain(f"To search them, add: --set tools.search=corpus --set tools.index={output}"))
