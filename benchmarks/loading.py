"""Time and memory of reading questions and indexing documents, at one size and at ten times it."""

import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.rig import header, row

WORDS = [f"{a}{b}{c}" for a in "bdfgklmnprstvz" for b in ("a", "ei", "io", "ou", "u") for c in ("n", "rk", "st", "ld")]


def prose(draws, words):
    return " ".join(draws.choices(WORDS, k=words))


def write_questions(path, count):
    import pyarrow.parquet

    from tgrpo.data.spreadsheets import write_rows

    draws = random.Random(0)
    rows = [
        {
            "question": prose(draws, 20),
            "rubrics": [prose(draws, 12) for _ in range(3)],
            "answer": prose(draws, 3),
            "team": "a",
        }
        for _ in range(count)
    ]
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    else:
        write_rows(path, rows)


def write_documents(folder, count):
    """Of 1,000 words each: a third each of PDF, HTML and docx."""
    from tests.documents import write_docx, write_html, write_pdf

    folder.mkdir()
    draws = random.Random(0)
    for number in range(30):
        suffix, text = ("pdf", "html", "docx")[number % 3], prose(draws, 1000)
        file = folder / f"{number}.{suffix}"
        write_pdf(file, text) if suffix == "pdf" else (write_html, write_docx)[number % 3 - 1](file, "Title", text)
        for copy in range(number + 30, count, 30):  # writing them takes longer than reading
            file.with_stem(str(copy)).write_bytes(file.read_bytes())


def peak_megabytes():
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def measure(path):
    """Prints the processor's seconds, with those of workers, and this process's growth in peak memory."""
    import bm25s  # noqa: F401
    import pyarrow.parquet  # noqa: F401

    from tgrpo.api.indexing import index_documents
    from tgrpo.data.questions import read_questions

    started, before = time.process_time(), peak_megabytes()
    if path.is_dir():
        list(index_documents(path, path.with_name("index"), None, None, 600, lambda _: None))
    else:
        read_questions(path)
    workers = os.times().children_user + os.times().children_system
    print(time.process_time() - started + workers, peak_megabytes() - before)


def main():
    header("Input", "A tenth", "The whole", "Ratio of time", "Ratio of memory")
    for name, count in [*((f"a.{s}", 100_000) for s in ("jsonl", "parquet", "csv", "xlsx")), ("documents", 1000)]:
        figures = []
        for size in (count // 10, count):
            with tempfile.TemporaryDirectory() as folder:
                (write_questions if "." in name else write_documents)(path := Path(folder, name), size)
                said = subprocess.check_output([sys.executable, "-m", "benchmarks.loading", path])
            figures.append(list(map(float, said.split())))
        ratios = (f"{whole / tenth:.1f}" for tenth, whole in zip(*figures, strict=True))
        row(f"{count:,} {name.removeprefix('a.')}", *(f"{s:.1f} s, {mb:.0f} MB" for s, mb in figures), *ratios)


if __name__ == "__main__":
    measure(Path(sys.argv[1]))
