"""An index of format 1 or 2, which has no stems and no passages' headings. It holds its documents, so it is rebuilt."""

from pathlib import Path

from tgrpo.core.errors import Unwritable
from tgrpo.core.log import log
from tgrpo.data.rows import read_rows
from tgrpo.tools.retrieval.index_folder import FORMAT_VERSION, SKIPPED, describe_index, documents_in, needs_rebuilding


def migrate_index(folder: Path) -> None:
    """The digest of its documents stays, so a run that used it continues. It had no language, so that is guessed."""
    if describe_index(folder).format_version < FORMAT_VERSION:
        from tgrpo.data.search.terms import likely_language
        from tgrpo.tools.retrieval.building import build_index

        documents = documents_in(folder)
        language = likely_language([document.text for document in documents]) or "en"
        log.info(f"{folder} is from an earlier release, and is being built again from its documents", language=language)
        has_skipped = (folder / SKIPPED).is_file() and (folder / SKIPPED).stat().st_size
        skipped = [row for _, row in read_rows(folder / SKIPPED)] if has_skipped else []
        try:
            build_index(documents, folder, skipped, language=language)
        except Unwritable as error:
            raise needs_rebuilding(folder) from error
