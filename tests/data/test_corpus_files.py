"""Nothing in a folder is dropped without a word, and a bad file costs only itself."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openpyxl
import psutil
import pytest

from tests.conftest import file_with
from tests.documents import write_raw_docx, write_raw_pdf
from tests.harness import write_jsonl
from tgrpo.data.conversion import pool
from tgrpo.data.documents import Skipped, read_documents


@pytest.fixture
def folder():
    Path("docs").mkdir()
    return Path("docs")


def test_links_are_followed_once_and_hidden_files_are_summed_up(folder, monkeypatch):
    monkeypatch.delattr(pool, "convert_all")  # a few plain files start no process
    for name in ("elsewhere", "docs/own", "docs/.git"):
        Path(name).mkdir()
        file_with(f"{name}/a.md", "One\fTwo")
    file_with("docs/.notes.txt", "Mine.")
    for name, target in {"linked": "../elsewhere", "alias": "own", "own/up": "../..", "gone.txt": "no"}.items():
        (folder / name).symlink_to(target)
    documents, skipped = read_documents(folder)
    assert [(each.url, each.text) for each in documents] == [("linked/a.md", "One\nTwo"), ("own/a.md", "One\nTwo")]
    assert skipped == [
        Skipped("gone.txt", "it is a broken link, or is no ordinary file"),
        Skipped("alias", "it links to a folder that is read already, as own"),
        Skipped("own/up", "it links to a folder that holds this one"),
        Skipped(".git", "it is hidden, so it is not read, nor are 1 more: .notes.txt"),
    ]


def test_other_columns_are_part_of_the_text():
    row = {"id": 4, "text": "A valve.", "tags": ["brass", "old"], "Bin": 7, "more": {}, "vector": [0.5] * 64}
    (document,), (skipped,) = read_documents(write_jsonl("a.jsonl", [row]))
    assert (document.url, document.text) == ("doc/4", "A valve.\n\ntags: brass; old\nbin: 7")
    assert "column vector" in skipped.reason


def test_a_table_needs_no_text_column():
    documents, (skipped,) = read_documents(file_with("a.csv", "Stock\nPart;Use\nXR-200;hot, cold, or mixed\nXR-9;gas"))
    assert [each.text for each in documents] == ["part: XR-200\nuse: hot, cold, or mixed", "part: XR-9\nuse: gas"]
    assert skipped.reason == "what stands above its header is left out: Stock"


def test_every_sheet_is_read_or_listed():
    book = openpyxl.Workbook()
    sheets = {"Pages": [["text"], ["A valve."]], "FAQ": [["Question", "Answer"], ["Why?", "So."]], "Notes": [["Draft"]]}
    for name, rows in (sheets | {"Old": [["text"], ["Gone."]]}).items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book["Old"].sheet_state = "hidden"
    book.save("a.xlsx")
    with ThreadPoolExecutor() as threads:
        documents, skipped = threads.submit(read_documents, Path("a.xlsx")).result()
    assert [(each.url, each.title, each.text) for each in documents] == [
        ("doc/1", "A valve.", "A valve."),
        ("doc/FAQ/1", "Why?", "question: Why?\nanswer: So."),
        ("doc/Notes/1", "Notes", "Draft"),
    ]
    assert skipped == [Skipped("a.xlsx", "sheet Old: it is hidden, so it is not read")]


def write_pdf_bomb(path, megabytes):
    write_raw_pdf(path, b"BT /F 9 Tf 9 9 Td (word) Tj ET\n" * (megabytes * 2**20 // 31))


@pytest.mark.parametrize(("unpacked", "memory"), [(8, 80), pytest.param(204, 512, marks=pytest.mark.slow)])
def test_bombs_are_skipped_and_the_rest_is_read(folder, monkeypatch, unpacked, memory):
    monkeypatch.setattr(pool, "MEMORY", memory * 2**20)
    write_pdf_bomb(folder / "a.pdf", unpacked)
    write_raw_docx(folder / "b.docx", "<w:p><w:r><w:t>a</w:t></w:r></w:p>" * 150_000)
    book = openpyxl.Workbook()
    book.active["A1"], book.active["CQ1048576"] = "text", " "
    book.save(folder / "c.xlsx")
    file_with("docs/d.html", "<p>Fine.")
    before = psutil.Process().children()
    documents, skipped = read_documents(folder)
    assert [each.text for each in documents] == ["Fine."]
    causes = ["MB of memory", "200 times its size", "unpacks to over 500 MB"]
    assert all(cause in each.reason for cause, each in zip(causes, skipped, strict=True))
    assert psutil.Process().children() == before


def test_a_file_that_takes_too_long_is_given_up(monkeypatch):
    monkeypatch.setattr(pool, "MOST_SECONDS", 0)
    ((_, outcome),) = pool.convert_all([file_with("a.html", "<p>Slow.")])
    assert "takes over 0 s" in str(outcome)


def test_a_crash_costs_one_file(monkeypatch):
    begin = pool._Worker.begin

    def begin_or_crash(worker, file):
        if file.stem == "a":
            worker._process.kill()
        begin(worker, file)

    monkeypatch.setattr(pool._Worker, "begin", begin_or_crash)
    outcomes = dict(pool.convert_all([file_with(name, "<p>Fine.") for name in ("a.html", "b.html")]))
    assert "crashed" in str(outcomes[Path("a.html")])
    assert outcomes[Path("b.html")].text == "Fine."


def test_a_lone_column_keeps_its_commas():
    documents, skipped = read_documents(file_with("a.csv", "remark\nHot, cold\nDry\nWet"))
    assert ([each.text for each in documents], skipped) == (["remark: Hot, cold", "remark: Dry", "remark: Wet"], [])
