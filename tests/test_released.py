"""What users rely on from one release to the next: names, plugins and stored runs."""

import dataclasses
import inspect
import json
import re
import shutil
import tomllib
from pathlib import Path

import openpyxl
import pytest
import typer

import tgrpo
from tests.harness import ROOT, read_jsonl, train
from tgrpo.cli.main import cli
from tgrpo.core import registry
from tgrpo.core.errors import InputError
from tgrpo.core.settings.environment import Environment
from tgrpo.core.settings.loading import SHIPPED, known_keys
from tgrpo.data.questions import content_of, read_questions
from tgrpo.session.checkpoints import read_checkpoint
from tgrpo.session.configuring import Invocation
from tgrpo.session.folders import hold_folder
from tgrpo.session.indexes import open_corpus
from tgrpo.session.migrations.questions import as_an_earlier_release_read
from tgrpo.tools.retrieval.building import build_index
from tgrpo.tools.retrieval.corpus import Corpus
from tgrpo.tools.retrieval.index_folder import describe_index, documents_in
from tgrpo.training.inputs import index_contents

RELEASED = Path(__file__).parent / "released"


def parts_of(public):
    """The fields of a record, or the parameters of a function."""
    is_a_record = hasattr(public, "model_fields") or dataclasses.is_dataclass(public)
    return inspect.signature(public).parameters if is_a_record or inspect.isfunction(public) else ()


def surface():
    def flags(command, name):
        yield from (f"{name} {flag}" for parameter in command.params for flag in parameter.opts if flag.startswith("-"))
        for word, inner in getattr(command, "commands", {}).items():
            yield f"{name} {word}"
            yield from flags(inner, f"{name} {word}")

    return {
        *flags(typer.main.get_command(cli), "tgrpo"),
        *(f"key {key}" for key in known_keys()),
        *(f"variable {name.upper()}" for name in Environment.model_fields),
        *(f"config {file.stem}" for file in SHIPPED.glob("*.toml")),
        *(f"python tgrpo.{name}" for name in tgrpo.__all__),
        *(f"python tgrpo.{name}: {part}" for name in tgrpo.__all__ for part in parts_of(getattr(tgrpo, name))),
        *(f"{table} {name}" for table, lines in registry.TABLES.items() for name in lines),
    }


def test_the_names_that_the_docs_show_still_exist():
    """Take a name off the list only with an upgrade step in the changelog."""
    assert set((ROOT / "tests/documented_names.txt").read_text().splitlines()) - surface() == set()


def test_a_run_folder_of_format_1_resumes(hosted, standin):
    """Its saves are not on this stand-in, so they are rebuilt from its journal."""
    shutil.copytree(RELEASED / "run-format-1", hosted.run_folder())
    before = (hosted.run_folder() / "judge.jsonl").read_bytes()
    hosted.run(*train(steps=3, questions=1, group=3, tools__max_result_chars=200))
    assert (hosted.run_folder() / "judge.jsonl").read_bytes().startswith(before)
    assert standin.trio.audit(hosted.checkpoint(3)["state_path"])["updates"] == 3
    assert {request.json["state"]["question"] for request in standin.world.requests["judge"]} == {
        "What is known about topic 2?"
    }


def test_a_run_folder_of_format_2_resumes(hosted, standin):
    """It has lists, cached tokens and validation answers."""
    shutil.copytree(RELEASED / "run-format-2", hosted.folder, dirs_exist_ok=True)
    assert "Of those, cached" in hosted.run("status", "run").out
    hosted.run("train", "--run-name", "run", "--max-steps", 2, "--set", "validation.path=")
    assert standin.trio.audit(hosted.checkpoint(2)["state_path"])["updates"] == 2
    assert not any(b"topic 0?" in request.body for request in standin.world.requests["judge"])


@pytest.mark.slow
def test_a_run_folder_of_format_4_is_judged_again_for_nothing_and_resumes(hosted, standin):
    """It has a checkpoint of format 2, a provenance, and an earlier judging again."""
    shutil.copytree(RELEASED / "run-format-4", hosted.folder, dirs_exist_ok=True)
    assert read_checkpoint(hosted.run_folder() / "checkpoint-step-1.json").start.step == 1
    assert "reward.format_weight = 2" in hosted.reported()
    moved = [json.loads(line)["moved"] for line in hosted.run("rank", "run").out.splitlines()]
    assert (moved, standin.world.calls) == ([0, 0], {})
    hosted.run("train", "--run-name", "run", "--max-steps", 2)
    assert standin.trio.audit(hosted.checkpoint(2)["state_path"])["updates"] == 2
    assert not any(b"topic 0?" in request.body for request in standin.world.requests["judge"])


def test_a_stored_evaluation_is_compared_and_its_answers_are_not_bought_again(hosted, standin):
    shutil.copytree(RELEASED / "run-format-2", hosted.folder, dirs_exist_ok=True)
    (stored,) = Path("outputs/evaluations/val").iterdir()
    before = json.loads((stored / "summary.json").read_text())
    assert json.loads(hosted.run("eval", "compare", stored, stored, "--json").out)["tasks"] == 2
    (now,) = json.loads(hosted.run("eval", "run", "val.jsonl", "--checkpoint", "run", "--json").out)
    assert (now["intervals"], standin.world.calls) == (before["intervals"], {})


def test_an_export_of_format_1_opens_as_a_checkpoint():
    checkpoint = read_checkpoint(RELEASED / "export-format-1")
    assert (checkpoint.start.step, checkpoint.settings["policy.lora_rank"]) == (1, 1)
    assert (Path(checkpoint.start.weights.sampler_path) / "adapter_model.safetensors").is_file()


@pytest.mark.anyio
@pytest.mark.parametrize("version", [1, 2, 3])
async def test_an_index_is_searched_and_read(version):
    folder = Path(shutil.copytree(RELEASED / f"index-format-{version}", "index"))
    content, documents = describe_index(folder).content, documents_in(folder)
    Invocation.from_python(None, {"tools": {"search": "corpus", "index": "index"}}).config()
    assert (describe_index(folder).format_version, describe_index(folder).content) == (3, content)
    assert documents_in(folder) == documents
    corpus = Corpus(folder)
    assert [(await corpus.search(query, 1))[0].url for query in ("the moon", "潮汐", "breads")] == [
        "tides",
        "潮",
        "bread",
    ]
    assert (await corpus.read("bread")).text == "Yeast makes bread rise."


def test_an_earlier_index_that_cannot_be_rebuilt_stops_only_what_searches_it():
    shutil.copytree(RELEASED / "index-format-2", "index")
    Path(".index.partial").touch()  # no folder can be made there, even by root
    config = Invocation.from_python(None, {"tools": {"search": "corpus", "index": "index"}}).config()
    for use in (lambda: open_corpus(Path("index"), config), lambda: index_contents(config)):
        with pytest.raises(InputError, match="Copy it to a folder that can be written"):
            use()


def test_a_workbook_is_read_again_as_the_release_that_began_the_run_read_it():
    sheet = (book := openpyxl.Workbook()).active
    for row in (["question", "rubric", "answer"], ["Rate?", "Is right.", 0.075], ["Open?", None, True]):
        sheet.append(row)
    sheet["C2"].number_format = "0.0%"
    sheet.merge_cells("B2:B3")
    book.save("q.xlsx")
    Path("q.csv").write_text("question,rubric,answer\nRate?,Is right.,0.075\nOpen?,,True")
    config = Invocation.from_python(None, {"data": {"path": "q.xlsx"}}).config()
    content = content_of(read_questions(Path("q.csv"), config.data))
    assert content_of(read_questions(Path("q.xlsx"), config.data)) != content
    assert content_of(as_an_earlier_release_read("data.path", config, content)) == content


def test_the_examples_of_the_docs_train_as_plugins(hosted, standin):
    page, package = (ROOT / "docs/extending.md").read_text(), hosted.folder / "site"
    (package / "my_plugin-1.dist-info").mkdir(parents=True)
    (package / "my_plugin.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)))
    points = tomllib.loads(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])["project"]["entry-points"]
    listed = (f"[{group}]\n{name} = {target}\n" for group, named in points.items() for name, target in named.items())
    (package / "my_plugin-1.dist-info/entry_points.txt").write_text("".join(listed))
    (package / "my_plugin-1.dist-info/METADATA").write_text("Name: my_plugin\nVersion: 1\n")
    hosted.environment["PYTHONPATH"] += f":{package}"

    hosted.run(*train(steps=1), *re.search(r"tgrpo train (.*)", page)[1].split())
    (step,) = hosted.metrics()
    assert (step["train/examples"] > 0, step["reward/brevity"] > 0, step["judge/requests"]) == (
        True,
        True,
        step["judge/gradings"],
    )
    assert "Facts that bear on" in read_jsonl(hosted.run_folder() / "rollout-step-1.jsonl")[0]["transcript"]
    assert not {"judge", "search", "reader"} & set(standin.world.calls)

    Path("groups.jsonl").write_text(json.dumps({"query": "q", "rubrics": "moon", "answers": ["sun", "moon"]}))
    assert json.loads(hosted.run("rank", "groups.jsonl", "--set", "judge.backend=keywords").out)["rewards"] == [0, 1]

    hosted.environment["PYTHONPATH"] = hosted.environment["PYTHONPATH"].removesuffix(f":{package}")
    assert "tools.search = glossary, which is unknown here. Install" in hosted.run("status", "run", status=2).err


@pytest.mark.slow
def test_a_run_that_used_an_earlier_index_continues_on_the_rebuilt_one(hosted):
    content = describe_index(RELEASED / "index-format-2").content
    shutil.copytree(RELEASED / "index-format-2", "index")
    hosted.run(*train(steps=1, questions=1, tools__search="corpus", tools__index="index"))
    with hold_folder(hosted.run_folder()) as folder:  # as a release recorded it
        experiment = folder.journal.fact("experiment")
        assert (experiment["contents"].pop("tools.ranking") != "", experiment["contents"]["tools.index"]) == (
            True,
            content,
        )
        folder.journal.set_facts(experiment=experiment)
    shutil.rmtree("index")
    shutil.copytree(RELEASED / "index-format-2", "index")
    hosted.run("train", "--run-name", "run", "--max-steps", 2)
    build_index(documents_in(Path("index")), Path("index"), language="de")
    assert "another --language" in hosted.run("train", "--run-name", "run", "--max-steps", 3, status=2).err
