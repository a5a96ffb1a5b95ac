"""What users rely on from one release to the next: names, plugins and stored runs. Add to these; never take away."""

import json
import re
import shutil
import tomllib
from pathlib import Path

import pytest
import typer

import tgrpo
from tests.harness import ROOT, read_jsonl, train
from tgrpo.cli.main import cli
from tgrpo.settings.environment import Environment
from tgrpo.settings.loading import SHIPPED, known_keys
from tgrpo.tools.corpus import Corpus

RELEASED = Path(__file__).parent / "released"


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
    }


def test_commands_flags_keys_and_variables_are_pinned():
    assert surface() == {line for file in RELEASED.glob("surface*.txt") for line in file.read_text().splitlines()}


def test_a_run_folder_of_format_1_reports_and_resumes(hosted, standin):
    """Its saves are not on this stand-in, so they are rebuilt from its journal."""
    shutil.copytree(RELEASED / "run-format-1", hosted.run_folder())
    before = (hosted.run_folder() / "judge.jsonl").read_bytes()
    assert "2 of 2" in Path(hosted.run("report", "run").out.strip()).read_text()
    hosted.run(*train(steps=3, questions=1, group=3, tools__max_result_chars=200))
    assert (hosted.run_folder() / "judge.jsonl").read_bytes().startswith(before)
    assert standin.trio.audit(hosted.checkpoint(3)["state_path"])["updates"] == 3
    assert {request.json["state"]["question"] for request in standin.world.requests["judge"]} == {
        "What is known about topic 2?"
    }


@pytest.mark.anyio
async def test_an_index_of_format_1_is_searched_and_read():
    corpus = Corpus(RELEASED / "index-format-1")
    assert [(await corpus.search(query, 1))[0].url for query in ("the moon", "潮汐", "bread")] == [
        "tides",
        "潮",
        "bread",
    ]
    assert (await corpus.read("bread")).text == "Yeast makes bread rise."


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
