"""HealthBench, as TournO split it."""

from collections.abc import Iterator
from pathlib import Path

from tgrpo.data.downloads import get
from tgrpo.data.questions import QuestionReader, require_rubrics
from tgrpo.data.rows import read_rows
from tgrpo.files import write_atomically

BASE_URL = "https://raw.githubusercontent.com/haizelabs/tourno/446cf784ebeb437e4175ab85c1d77564d67951b4"


def fetch_healthbench(folder: Path, base_url: str) -> Iterator[str]:
    """Downloads the three splits from a pinned commit.

    No checksums are known, so a file is kept only if every row of it reads.
    """
    for split in ("train", "val", "test"):
        target, unchecked = folder / f"{split}.jsonl", folder / f"{split}.download"
        if not target.is_file():
            write_atomically(unchecked, get(f"{base_url.rstrip('/')}/datasets/healthbench_{split}.jsonl"))
            require_rubrics(QuestionReader().read_all(read_rows(unchecked)), unchecked)
            unchecked.replace(target)
        yield f"{target}: {len(read_rows(target))} conversations"
