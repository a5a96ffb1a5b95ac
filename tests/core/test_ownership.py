"""We replace or delete only what we wrote and nobody edited, and a kill leaves the old output or the new one."""

import os
import shutil
import signal
import sys
from itertools import count
from pathlib import Path

import pytest

from tests.conftest import file_with
from tests.harness import ROOT, read_jsonl, settings, train, write_jsonl
from tests.standin import MODEL
from tgrpo.api.data import GroundedRows, build_grounded
from tgrpo.api.indexing import index_documents
from tgrpo.core import output_folders
from tgrpo.core.errors import InputError
from tgrpo.core.output_folders import OutputFolder, files_under
from tgrpo.core.ownership import MANIFEST, check_replaceable, write_output
from tgrpo.session.exports import export_folder
from tgrpo.tools.retrieval.index_folder import documents_in
from tgrpo.training import outputs

RELEASED = ROOT / "tests/released"


def content_of(folder):
    return {str(f.relative_to(folder)): f.read_bytes() for f in files_under(Path(folder)) if f.name != MANIFEST}


def fill(folder, files):
    for name, content in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(content)
    return Path(folder)


def index(source, output):
    return list(index_documents(Path(source), Path(output), None, None, 600, lambda progress: None))


def survives(work, calls):
    """Does the work in a child that is killed just before its nth call on a file. Returns whether it got to the end."""
    if not (child := os.fork()):
        seen = count(1)

        def kill_in_time(event, _):
            if event.startswith(("open", "os.", "shutil.", "ctypes.")) and next(seen) == calls:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(kill_in_time)
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return not status


def test_a_file_is_replaced_only_while_it_is_as_we_wrote_it():
    file = Path("out/rows.jsonl")
    for content in (b"one", b"two"):
        check_replaceable(file)
        assert write_output(file, content)
    assert (write_output(file, b"two"), content_of("out")) == (False, {"rows.jsonl": b"two"})
    file.write_bytes(b"two, edited")
    with pytest.raises(InputError, match="has been edited"):
        check_replaceable(file, is_earlier_output=lambda _: True)
    write_output(file, b"three")  # as when the edit comes while a command runs
    assert sorted(content_of("out").values()) == [b"three", b"two, edited"]


def test_what_is_not_a_file_of_ours_is_refused():
    os.mkfifo("pipe")
    Path("link").symlink_to(file_with("mine", "text"))
    for name, cause in {
        "mine": "did not write",
        "link": "did not",
        "pipe": "did not",
        ".": "folder",
        "mine/x": "not a",
    }.items():
        with pytest.raises(InputError, match=cause):
            check_replaceable(Path(name))


def test_a_kill_at_any_moment_leaves_the_old_file_or_the_new_one():
    for calls in count(1):
        write_output(file := Path("out/file"), old := b"old %d" % calls)
        finished = survives(lambda: write_output(file, [b"n", b"ew"]), calls)
        assert file.read_bytes() in (old, b"new")
        check_replaceable(file)
        write_output(file, b"new")
        assert content_of("out") == {"file": b"new"}
        if finished:
            break
    assert calls > 5


@pytest.mark.parametrize("can_swap", [True, False])
@pytest.mark.slow
def test_a_kill_at_any_moment_leaves_the_old_folder_or_the_new_one(monkeypatch, can_swap):
    folder, mine = OutputFolder(Path("parent/out"), "a thing"), {"notes/mine.md": b"mine"}
    old, new = {"a": b"old", "gone/b": b"old"}, {"a": b"new", "c": b"new"}
    if not can_swap:
        monkeypatch.setattr(output_folders, "_exchange", lambda *_: False)

    def write(files):
        with folder.replaced() as fresh:
            fill(fresh, files)

    write(old)
    fill(folder.path, mine)
    for calls in count(1):
        finished = survives(lambda: write(new), calls)
        left = folder.path if folder.path.exists() or can_swap else Path("parent/.out.partial/old")
        assert content_of(left) in (old | mine, new | mine)
        write(old)
        assert (content_of(folder.path), os.listdir("parent")) == (old | mine, ["out"])  # noqa: PTH208
        if finished:
            break
    assert calls > 20


@pytest.mark.parametrize("description", [b"{}", b'{"format_version": 2, "content": "home page"}'])
def test_an_index_never_takes_the_place_of_a_users_folder(description):
    documents = fill("docs", {"index.json": description, "tides.md": b"The moon makes tides."})
    site = fill("site", {"index.json": description, "drafts/thesis.md": b"Chapter one."})
    write_output(Path("shared/answers.csv"), b"ours, but no index")
    before = content_of(".")
    for output in (site, documents, ".", "shared", "docs/tides.md"):
        with pytest.raises(InputError, match="Choose another --output"):
            index(documents, output)
    assert content_of(".") == before


@pytest.mark.parametrize("earlier", [None, "index-format-1", "index-format-2"])
def test_an_index_is_replaced_and_what_the_user_added_stays(earlier):
    documents = fill("docs", {"salt.md": b"Salt melts ice."})
    shutil.copytree(RELEASED / earlier, "index") if earlier else index(fill("first", {"a.md": b"First."}), "index")
    fill("index", {"notes/why.md": b"Mine."})
    index(documents, "index")
    assert [document.text for document in documents_in(Path("index"))] == ["Salt melts ice."]
    assert Path("index/notes/why.md").read_bytes() == b"Mine."
    Path("index/skipped.jsonl").write_text("my note")
    with pytest.raises(InputError, match=r"skipped\.jsonl has been edited"):
        index(documents, "index")


def test_an_export_never_takes_the_place_of_a_users_files():
    app = fill("myapp", {"agent.json": b'{"name": "mine"}', "README.md": b"Mine.", "index/page.html": b"Mine."})
    with pytest.raises(InputError, match="is not an export"):
        export_folder(app).check()

    earlier = Path(shutil.copytree(RELEASED / "export-format-1", "earlier"))
    mine = {"adapter_notes.md": b"1", "config.json": b"2", "index/page.html": b"3", "mcp.json": b"4"}
    fill(earlier, mine | {"README.md": b"My card."})
    before = content_of(earlier)
    (earlier / "index").chmod(0o700)
    with pytest.raises(InputError, match=r"config\.json exists"), export_folder(earlier).replaced() as fresh:
        fill(fresh, {"config.json": b"a merged model's"})
    assert content_of(earlier) == before

    with export_folder(earlier).replaced() as fresh:
        fill(fresh, new := {"agent.json": b"new", "README.md": b"new"})
    assert (content_of(earlier), (earlier / "index").stat().st_mode & 0o777) == (mine | new, 0o700)
    assert {copy.read_bytes() for copy in Path().glob("earlier-*")} == {b"My card.", before["agent.json"]}


def test_grounded_rows_replace_only_their_own_kind():
    def build(name, limit):
        options = GroundedRows(0.2, False, 3, ["bm25"], "", 0, limit, 0, False, None)
        return list(build_grounded("towns", Path(name), options))

    write_jsonl("unrelated.jsonl", [{"query": "Mine?"}])
    with pytest.raises(InputError, match="did not write it"):
        build("unrelated.jsonl", 2)
    build("rows.jsonl", 2)
    earlier = Path("rows.jsonl").read_bytes()
    Path(MANIFEST).unlink()  # as an earlier release left it
    for limit in (3, 4):
        build("rows.jsonl", limit)
    assert (len(read_jsonl("rows.jsonl")), [f.read_bytes() for f in Path().glob("earlier-*")]) == (4, [earlier])


@pytest.mark.parametrize(("end", "is_kept"), [(b'{"ste', False), (b'{"step":2,"me', False), (b"# my note\n", True)])
def test_a_log_is_mended_without_losing_lines_that_are_not_ours(end, is_kept):
    log = file_with("train.jsonl", (whole := outputs.metrics_line(1, {"a": 1})) + end)
    assert (outputs.trim(log, 0, {1: 1, 2: 1}), log.read_bytes()) == (1, whole)
    assert [file.read_bytes() for file in Path().glob("earlier-*")] == [whole + end] * is_kept


def test_paid_commands_refuse_an_edited_or_foreign_output_before_they_pay(hosted, standin):
    command = ["data", "rubrics", file_with("asked.txt", "Why?\n"), "--output", "with-rubrics.jsonl"]
    hosted.run(*command)
    (row,) = read_jsonl("with-rubrics.jsonl")
    write_jsonl("with-rubrics.jsonl", edited := [row | {"rubrics": ["Mine."]}, {"query": "How?"}])
    calls = standin.world.calls.copy()
    assert "has been edited" in hosted.run(*command, status=2).err
    asking = ["ask", "--file", "asked.txt", "--output", "datasets/train.jsonl", *settings(policy__base_model=MODEL)]
    assert "did not write it" in hosted.run(*asking, status=2).err
    assert (read_jsonl("with-rubrics.jsonl"), standin.world.calls) == (edited, calls)


@pytest.mark.slow
def test_a_run_keeps_a_checkpoint_file_that_was_edited(hosted):
    hosted.run(*train(steps=1, questions=1, group=2))
    file = hosted.run_folder() / "checkpoint-step-1.json"
    file.write_text(edited := file.read_text().replace("{", '{"note": "the good one",', 1))
    hosted.run(*train(steps=2, questions=1, group=2))
    assert [copy.read_text() for copy in hosted.run_folder().glob("earlier-*")] == [edited]
