"""An index of format 1, whose terms missed the words of many scripts. It holds its documents, so it is built again."""

from pathlib import Path

from tgrpo.core.log import log
from tgrpo.data.rows import read_rows
from tgrpo.tools.retrieval.index_folder import FORMAT_VERSION, SKIPPED, describe_index, documents_in


def migrate_index(folder: Path) -> None:
    """The digest of its documents stays, so a run that used it continues."""
    if describe_index(folder)[0] < FORMAT_VERSION:
        from tgrpo.tools.retrieval.corpus import build_index

        log.info(f"{folder} is from an earlier release, and is being built again from its documents")
        has_skipped = (folder / SKIPPED).is_file() and (folder / SKIPPED).stat().st_size
        build_index(
            documents_in(folder), folder, [row for _, row in read_rows(folder / SKIPPED)] if has_skipped else []
        )
