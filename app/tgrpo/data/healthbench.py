"""HealthBench, as TournO split it."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from tgrpo.core.ownership import write_output
from tgrpo.data.downloads import get
from tgrpo.data.questions import QuestionReader, require_rubrics
from tgrpo.data.rows import read_rows

BASE_URL = "https://raw.githubusercontent.com/haizelabs/tourno/446cf784ebeb437e4175ab85c1d77564d67951b4"


def fetch_healthbench(folder: Path, base_url: str) -> Iterator[str]:
    """Downloads the three splits from a pinned commit.

    No checksums are known, so a file is kept only if every row of it reads.
    """
    for split in ("train", "val", "test"):
        if not (target := folder / f"{split}.jsonl").is_file():
            content = get(f"{base_url.rstrip('/')}/datasets/healthbench_{split}.jsonl")
            with tempfile.TemporaryDirectory() as scratch:
                (unchecked := Path(scratch, f"healthbench_{split}.jsonl")).write_bytes(content)
                require_rubrics(QuestionReader().read_all(read_rows(unchecked)), unchecked)
            write_output(target, content)
        yield f"{target}: {len(read_rows(target))} conversations"
