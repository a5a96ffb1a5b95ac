"""`tgrpo clean` deletes only what nothing needs, and only when told to."""

import json
import os
import re
import shutil
import time
from dataclasses import replace
from pathlib import Path

import pytest

from tests.harness import settings, train, write_jsonl
from tests.standin.world import refusal
from tgrpo.models.base import HostedSave
from tgrpo.models.saves import origin_of
from tgrpo.session.folders import hold_folder
from tgrpo.session.leftovers import Project, caches


def listed(workspace, *flags, **options):
    rows = map(json.loads, workspace.run("clean", "--json", *flags, **options).out.splitlines())
    return {row["path"].replace("tinker://", "trio://"): row["kept_because"] for row in rows}


def unneeded(workspace, *flags):
    return {path for path, why in listed(workspace, *flags).items() if not why}


@pytest.mark.parametrize("backend", ["trio", pytest.param("tinker", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_hosted_saves(hosted, standin, backend):
    hosted.environment.pop("TINKER_API_KEY" if backend == "trio" else "PYTRIO_API_KEY")
    trio, failures = standin.trio, [True]
    trio.on_event = lambda kind, moment: (kind, moment) == ("save_weights", "after") and failures and failures.pop()
    hosted.run(*train(steps=3, run__save_every=2, policy__backend=backend))
    needed = {
        hosted.checkpoint(step)[key].replace("tinker:", "trio:")
        for step in (2, 3)
        for key in ("state_path", "sampler_path")
    }
    if backend == "tinker":  # whose stand-in fails no event
        trio.saves |= {re.sub(r"-2-\w{6}", "-2-aaaaaa", uri): trio.saves[uri] for uri in needed}
    orphans, some = set(trio.saves) - needed, min(needed)
    assert len(orphans) == 2
    later = some.replace("-step-2-", "-step-4-").replace("-step-3-", "-step-4-")  # an update that is not committed yet
    strangers = "trio://run_x/weights/tgrpo-0123456789ab-step-1-abcdef-state", "trio://run_x/weights/my-own"
    trio.saves |= {uri: replace(trio.saves[some], id=str(n)) for n, uri in enumerate([later, *strangers])}
    before = set(trio.saves)

    assert "2 items (" in hosted.run("clean").out
    assert set(trio.saves) == before
    with hold_folder(hosted.run_folder()):
        assert not unneeded(hosted, "--delete")
    assert unneeded(hosted, "--delete") == orphans
    assert set(trio.saves) == before - orphans
    assert unneeded(hosted, "--lost-run", "0123456789ab", "--delete") == {strangers[0]}
    assert set(trio.saves) == {*needed, later, strangers[1]}


@pytest.mark.slow
def test_after_it_every_run_continues_and_every_checkpoint_and_export_answers(hosted, standin):
    standin.world.intercept["control"] = lambda request: request.method == "DELETE" and refusal(403)
    for name in ("kept", "gone"):
        hosted.run(*train(steps=4, name=name, run__save_every=2, pipeline__max_staleness=1))
    hosted.run("export", "outputs/gone/checkpoint-step-2.json", "--output", "exports/hosted")
    hosted.run("train", "--resume", "outputs/kept/checkpoint-step-2.json", "--run-name", "fork", "--max-steps", 3)
    lost = origin_of(hosted.checkpoint(4, "gone")["state_path"])[0]
    shutil.rmtree("outputs/gone")
    del standin.world.intercept["control"]
    assert "give the id" in hosted.run("clean", "--lost-run", "typo", status=2).err
    assert len(unneeded(hosted, "--delete", "--lost-run", lost)) == 2 + 6
    for checkpoint in (*Path("outputs").glob("*/checkpoint-step-*.json"), "exports/hosted"):
        hosted.run("ask", "Why?", "--checkpoint", checkpoint)
    for name in ("kept", "fork"):
        assert "is lost" not in hosted.run("train", "--run-name", name, "--max-steps", 6).err


@pytest.mark.slow
def test_local_saves(local, tiny_model, standin):
    local.environment |= standin.environment()
    local.write_questions()
    on_this_machine = settings(policy__backend="local", task__kind="chat", rollout__max_response_tokens=6)
    write_jsonl("warm.jsonl", [{"query": "Why?", "transcript": "Because."}])
    local.run(*train(steps=0, warm_start__path="warm.jsonl"), "--base-model", tiny_model, *on_this_machine)
    (save,) = Path("outputs/run/weights").iterdir()
    orphan, edited = (shutil.copytree(save, save.with_name(f"{save.name[:-6]}{end}")) for end in ("aaaaaa", "bbbbbb"))
    (edited / "notes.txt").write_text("mine")
    assert "did not write" in local.run("clean", "--delete", status=3).err
    assert (orphan.exists(), [file.name for file in edited.iterdir()]) == (False, ["notes.txt"])
    assert "is lost" not in local.run("train", "--run-name", "run", "--max-steps", 1).err


@pytest.mark.slow
def test_only_caches_that_are_old_and_unused_go(hosted, standin):
    write_jsonl("groups.jsonl", [{"query": "q", "answers": ["a", "b", "c"]}])
    first = hosted.run("rank", "groups.jsonl").out
    hosted.environment = {
        name: value for name, value in hosted.environment.items() if name[:6] not in ("PYTRIO", "TINKER")
    }
    ((cache, why),) = listed(hosted).items()
    assert why == "used within 30 days"
    with hold_folder(Path(cache), shared=True), hold_folder(Path(cache), shared=True):
        assert listed(hosted, "--older-than", 0, "--delete") == {cache: "in use"}
    for file in Path(cache).iterdir():
        os.utime(file, (time.time() - 31 * 86400,) * 2)
    assert "Deleted 1 item" in hosted.run("clean", "--delete").out
    assert (hosted.run("rank", "groups.jsonl").out, standin.world.calls["judge"]) == (first, 6)


def test_a_run_under_the_cache_folder_is_no_cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for folder in ("tgrpo/outputs/run", ".tgrpo/runs/run", "tgrpo/answers"):
        with hold_folder(tmp_path / folder):
            pass
    assert [cache.path for cache in caches(0)] == [str(tmp_path / "tgrpo/answers")]


def test_a_checkpoint_file_under_any_name_keeps_its_save(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = [f"trio://run_x/weights/tgrpo-0123456789ab-step-{step}-abcdef-state" for step in (1, 2)]
    write_jsonl("models/final.json", [{"step": 1, "state_path": paths[0]}])
    (project := Project(Path("outputs"))).read()
    saves = project.judged([HostedSave(path, 1, None) for path in paths], ["0123456789ab"])
    assert [save.why_kept for save in saves] == ["needed", ""]
