"""A full disk, a damaged journal, or a folder that is moved or half copied costs no work, and is named."""

import errno
import os
import random
import resource
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest

from tests.harness import ROOT, TGRPO, read_jsonl, train, wait_until
from tgrpo.api.runs import list_runs
from tgrpo.core.errors import InputError
from tgrpo.core.open_files import has_too_many_files
from tgrpo.core.records import Commit, Weights
from tgrpo.runtime.journal import Journal
from tgrpo.session.folders import hold_folder, reading_journal
from tgrpo.session.migrations.journal import migrate
from tgrpo.training.commits import add_commit, commits_in

FULL = "Free some disk space"
NO_BYTECODE = {"PYTHONDONTWRITEBYTECODE": "1"}  # under a limit on size, Python would leave it cut short


def with_files_up_to(workspace, blocks, *arguments):
    """Runs a command none of whose files can grow past a size. Returns its status and its log."""
    command = ["sh", "-c", f'ulimit -f {blocks}; exec "$@"', "sh", *TGRPO, *map(str, arguments)]
    done = subprocess.run(command, env=workspace.environment | NO_BYTECODE, capture_output=True, text=True, timeout=100)
    return done.returncode, done.stderr


def check(folder):
    with reading_journal(folder) as journal:
        journal.check()


def batches(standin, workspace, name, step):
    updates = standin.trio.saves[workspace.checkpoint(step, name)["state_path"]].updates
    return [[(example["id"], example["weight"]) for example in update] for update in updates]


def test_an_error_that_is_raised_out_of_its_own_group_is_read_to_its_end():
    error = OSError(errno.ENOSPC, "No space left on device")
    error.__context__ = ExceptionGroup("tasks", [error])
    assert not has_too_many_files(error)


@pytest.mark.slow
def test_a_full_disk_stops_a_run_or_its_first_start_and_the_same_command_goes_on(hosted, standin):
    for blocks in (0, 8, 2000):
        status, said = with_files_up_to(hosted, blocks, *train(steps=4))
        assert (status, FULL in said, "Traceback" in said) == (3, True, False), said
        assert len(list_runs(Path("outputs"))) == (blocks == 2000)
    hosted.run(*train(steps=4))
    assert (len(hosted.metrics()), len(batches(standin, hosted, "run", 4))) == (4, 4)


@pytest.mark.parametrize("blocks", [0, 10])
def test_a_full_disk_leaves_an_index_and_an_export_as_they_were(keyless, blocks):
    shutil.copytree(ROOT / "tests/released/index-format-2", "place/index")
    Path("words.txt").write_text(" ".join(f"word{number}" for number in range(5000)))
    before = {file: file.read_bytes() for file in Path("place").rglob("*.*")}
    exporting = ["export", ROOT / "tests/released/run-format-1", "--output", "place/agent"]
    for command in (["data", "index", "words.txt", "--output", "place/index"], *[exporting] * (not blocks)):
        status, said = with_files_up_to(keyless, blocks, *command)
        assert (status, FULL in said, "Traceback" in said) == (3, True, False), said
    assert {file: file.read_bytes() for file in Path("place").rglob("*.*")} == before


@pytest.mark.parametrize("kept", [0.01, 0.1, 0.3, 0.5, 0.7, 0.9])
def test_a_damaged_journal_is_named_and_other_runs_are_listed(kept):
    for name in ("broken", "whole"):
        shutil.copytree(ROOT / "tests/released/run-format-2/outputs/run", f"outputs/{name}")
    file = Path("outputs/broken/journal.sqlite")
    checkpoint = file.with_name("checkpoint-step-1.json")
    checkpoint.write_text(checkpoint.read_text().replace('"budget.max_calls": null', '"budget.max_calls": 70'))
    content = file.read_bytes()
    file.write_bytes(content[: int(kept * len(content))].ljust(len(content), b"\0"))
    assert list_runs(Path("outputs"))[-1].folder.name == "whole"
    advice = r"is damaged.*--resume outputs/broken --run-name broken-2 --set=budget.max_calls=70"
    with pytest.raises(InputError, match=advice):
        check(file.parent)


def test_a_run_whose_folder_is_renamed_stops_and_stays_in_one_folder(hosted, standin):
    standin.world.latency["judge"] = 0.3
    process = hosted.start(*train(steps=3))
    wait_until(lambda: hosted.metrics() and standin.world.live["judge"])
    hosted.run_folder().rename(hosted.run_folder("moved"))
    assert "was moved or deleted while in use" in process.ends_with(3).err
    assert not hosted.run_folder().exists()
    standin.world.latency["judge"] = 0
    hosted.run("train", "--run-name", "moved")
    assert len(batches(standin, hosted, "moved", 3)) == 3


def test_a_committed_step_is_in_a_copy_made_without_the_write_ahead_log():
    with hold_folder(Path("run")) as folder:
        add_commit(folder.journal, Commit(weights=Weights(step=1)))
        subprocess.run(["cp", "run/journal.sqlite", "copy.sqlite"], check=True)
    with closing(Journal(Path("copy.sqlite"), migrate, read_only=True)) as copy:
        assert [commit.step for commit in commits_in(copy)] == [1]


def test_a_journal_that_ends_before_its_folders_files_is_named(hosted, standin):
    shutil.copytree(ROOT / "tests/released/run-format-1", hosted.run_folder())
    with closing(sqlite3.connect(hosted.run_folder() / "journal.sqlite")) as journal, journal:
        journal.execute("DELETE FROM commits WHERE step = 2")
    assert "without journal.sqlite-wal" in hosted.run("train", "--run-name", "run", status=2).err
    assert "without journal.sqlite-wal" in hosted.run("status", "run").err
    assert "without journal.sqlite-wal" in hosted.run("export", "run", "--output", "agent").err
    assert len(read_jsonl(hosted.run_folder() / "train.jsonl")) == 2


@contextmanager
def small_disk(folder):
    """Yields a function that leaves no room for a process: on a real disk where one can be mounted, else by a limit."""
    folder.mkdir()
    is_mounted = not subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=48m", "tmpfs", folder], capture_output=True
    ).returncode
    if not is_mounted and not hasattr(resource, "prlimit"):
        pytest.skip("no disk can be mounted, and a running process cannot be limited")

    def fill(process):
        if not is_mounted:
            return resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (2**14, resource.RLIM_INFINITY))
        with (folder / "ballast").open("wb", buffering=0) as ballast, suppress(OSError):
            os.posix_fallocate(ballast.fileno(), 0, shutil.disk_usage(folder).free - 2**20)
            while ballast.write(bytes(2**20)):
                pass
        return None

    try:
        yield fill
    finally:
        if is_mounted:
            subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.slow
def test_a_disk_that_fills_at_any_moment_stops_the_run_which_continues_to_the_same_batches(hosted, standin):
    standin.world.latency |= {"judge": 0.05, "sample": 0.05}
    hosted.run(*train(steps=5, name="undisturbed"))
    expected, calls = batches(standin, hosted, "undisturbed", 5), standin.world.calls["judge"]
    shutil.rmtree("outputs")
    took = []
    with small_disk(Path("outputs").absolute()) as fill:
        for seed in range(30):
            draws, before = random.Random(seed), standin.world.calls["judge"]
            process = hosted.start(
                *train(steps=5, swanlab__mode="offline" if seed % 5 == 0 else "disabled"), **NO_BYTECODE
            )
            moment = draws.randrange(-5, int(0.7 * calls))  # in judge calls; below 1, as the run starts
            wait_until(lambda: hosted.run_folder().exists() and standin.world.calls["judge"] - before >= moment)  # noqa: B023
            time.sleep(draws.random() * 0.2)
            fill(process)
            filled = time.monotonic()
            assert FULL in process.ends_with(3, seconds=60).err
            took.append(time.monotonic() - filled)
            assert "Traceback" not in process.err
            Path("outputs/ballast").unlink(missing_ok=True)
            hosted.run(*train(steps=5))
            assert batches(standin, hosted, "run", 5) == expected
            shutil.rmtree(hosted.run_folder())
    print(f"Seconds from a full disk to the command's end: {min(took):.1f} to {max(took):.1f}")
