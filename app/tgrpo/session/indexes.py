"""Opening an index that a command names."""

from pathlib import Path

from tgrpo.core.errors import InputError
from tgrpo.core.settings.config import Config
from tgrpo.session.migrations.index import migrate_index
from tgrpo.tools.retrieval.corpus import Corpus
from tgrpo.tools.retrieval.index_folder import DESCRIPTION


def open_corpus(index: Path, config: Config) -> Corpus:
    if not (index / DESCRIPTION).is_file():
        raise InputError(f"{index} is not an index. Build one with `tgrpo data index`.")
    migrate_index(index)
    return Corpus(index, config.tools.max_result_chars)
