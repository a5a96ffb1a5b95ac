"""Local saves are checked before they are used, and a run owns the weights that it started from."""

import asyncio
import json
import shutil
from pathlib import Path

import pytest

import tgrpo
from tests.harness import ROOT, write_jsonl
from tgrpo.api.export import export_agent
from tgrpo.core.errors import InputError
from tgrpo.core.ownership import note_as_ours
from tgrpo.models.saves import ADAPTER_CONFIG, ADAPTER_FILE, damage_in, delete_save
from tgrpo.session.configuring import Invocation
from tgrpo.session.policy import policy_to_evaluate
from tgrpo.session.saved_runs import at_its_start

DAMAGE = {
    "cut in half": (ADAPTER_FILE, lambda content: content[: len(content) // 2]),
    "ends in zeros": (ADAPTER_FILE, lambda content: content[:-8] + bytes(7) + b"\1"),
    "empty config": (ADAPTER_CONFIG, lambda content: b""),
    "another config": (ADAPTER_CONFIG, lambda content: b"[]"),
}


def damage(save, how):
    name, change = DAMAGE[how]
    Path(save, name).write_bytes(change(Path(save, name).read_bytes()))


@pytest.mark.parametrize("how", DAMAGE)
def test_damage_to_a_save_is_found_and_an_edited_file_is_not_deleted(how):
    save = Path(shutil.copytree(ROOT / "tests/released/export-format-1", "save"))
    note_as_ours(save, list(save.iterdir()))
    assert not damage_in(save)
    damage(save, how)
    assert DAMAGE[how][0] in damage_in(save)
    delete_save(save)
    assert [file.name for file in save.glob("adapter_*")] == [DAMAGE[how][0]]


@pytest.fixture
def settings(tiny_model):
    """A tiny model learns to be brief, with no judge."""
    write_jsonl("asked.jsonl", [{"query": f"Say {n}.", "answers": ["the a of and to in"]} for n in range(2)])
    return {
        "data": {"path": "asked.jsonl", "questions_per_batch": 1},
        "policy": {"backend": "local", "base_model": tiny_model, "lora_rank": 2},
        "rollout": {"group_size": 2, "max_response_tokens": 4},
        "reward": {"method": "f1"},
        "warm_start": {"path": str(write_jsonl("shown.jsonl", [{"query": "Say 0.", "transcript": "the a of"}]))},
        "task.kind": "chat",
        "swanlab.mode": "disabled",
        "pipeline.max_steps_without_signal": 0,
    }


def export(run, output, merge=False):
    asyncio.run(export_agent(Invocation.from_python(None, None), Path(run), Path(output), merge=merge))


def adapter_of(run):
    return Path(json.loads(run.checkpoint.read_text())["state_path"], ADAPTER_FILE)


def test_a_damaged_save_is_never_exported_and_is_rebuilt_from_the_journal(settings):
    settings |= {"run": {"name": "run", "max_steps": 1}}
    whole = adapter_of(run := tgrpo.train(None, settings)).read_bytes()
    export("run", "agent")
    exported = Path("agent", ADAPTER_FILE).read_bytes()
    for how in ("cut in half", "empty config"):
        damage(adapter_of(run).parent, how)
        with pytest.raises(InputError, match="damaged. To rebuild it .* `tgrpo train --run-name run`"):  # noqa: RUF043
            export("run", "agent")
        assert Path("agent", ADAPTER_FILE).read_bytes() == exported
        assert adapter_of(tgrpo.train(None, {"run.name": "run"})).read_bytes() == whole


@pytest.mark.parametrize(("merge", "file"), [(False, ADAPTER_FILE), (True, "model.safetensors")])
def test_a_run_keeps_its_start_when_the_export_that_it_resumed_is_replaced(settings, merge, file):
    for name, rate in (("first", 0.01), ("other", 0.05)):
        tgrpo.train(None, settings | {"run": {"name": name, "max_steps": 0}, "warm_start.learning_rate": rate})
    export("first", "agent", merge=merge)
    start = Path("agent", file).read_bytes()
    tgrpo.train(None, {"run": {"name": "second", "max_steps": 1}}, resume="agent")
    export("other", "agent", merge=merge)
    assert Path("agent", file).read_bytes() != start

    tgrpo.train(None, {"run": {"name": "second", "max_steps": 2}}, resume="agent")
    Path("outputs/second").rename("outputs/moved")
    assert tgrpo.train(None, {"run.max_steps": 3}, resume="moved").folder == Path("outputs/moved")
    before = at_its_start(policy_to_evaluate(Invocation.from_python(None, None), Path("moved")), Path("moved"))
    assert Path(before.weights.sampler_path or before.config.policy.base_model, file).read_bytes() == start


def test_an_export_never_replaces_its_runs_base_model(settings):
    tgrpo.train(None, settings | {"run": {"name": "first", "max_steps": 0}})
    export("first", "base", merge=True)
    tgrpo.train(None, settings | {"run": {"name": "second", "max_steps": 0}, "policy.base_model": "base"})
    for merge in (False, True):
        with pytest.raises(InputError, match="is the base model of this run"):
            export("second", "base", merge=merge)
