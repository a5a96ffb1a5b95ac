"""The package as pip installs it, in a project that has an `app` and a `workers` of its own."""

import json
import subprocess
import sys
import zipfile

import pytest

from tests.harness import ROOT, settings
from tests.standin import MODEL

SCRIPT = """
import importlib.util, json, sys

import app
import tgrpo
import workers

run = tgrpo.train("smoke", {"run.name": "script", "policy.base_model": sys.argv[1], "swanlab.mode": "disabled"})
seen = {"owners": [app.OWNER, workers.OWNER], "steps": len(run.metrics), "checkpoint": run.checkpoint.name}
print(json.dumps(seen | {"tgrpo": tgrpo.__file__, "torch": bool(importlib.util.find_spec("torch"))}))
"""


def call(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    call(sys.executable, "-m", "build", "--wheel", "--outdir", folder, ROOT)
    (built,) = folder.glob("*.whl")
    return built


@pytest.fixture(params=["wheel", "git"])
def venv(request, tmp_path_factory):
    """A new environment with nothing but the package. From git, that is the last commit."""
    source = request.getfixturevalue("wheel") if request.param == "wheel" else f"git+{ROOT.as_uri()}"
    folder = tmp_path_factory.mktemp("venv")
    call(sys.executable, "-m", "venv", folder)
    call(folder / "bin/pip", "install", "--quiet", "--no-compile", "--constraint", ROOT / "constraints.txt", source)
    return folder


def test_the_wheel_claims_no_name_but_its_own(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = {name.partition("/")[0] for name in archive.namelist()}
    assert {name for name in names if not name.endswith(".dist-info")} == {"tgrpo", "tgrpo_workers"}


def test_an_install_trains_without_torch_beside_the_users_own_packages(venv, hosted, standin):
    del hosted.environment["PYTHONPATH"]
    for package in ("app", "workers"):
        (hosted.folder / package).mkdir()
        (hosted.folder / package / "__init__.py").write_text('OWNER = "the user"\n')
    (hosted.folder / "main.py").write_text(SCRIPT)

    smoke = ["--config", "smoke", "--base-model", MODEL, *settings(swanlab__mode="disabled")]
    hosted.run("train", "--run-name", "command", *smoke, program=[venv / "bin/tgrpo"])
    seen = json.loads(hosted.run("main.py", MODEL, program=[venv / "bin/python"]).out)

    assert (
        "uPlot"
        in (hosted.folder / hosted.run("report", "command", program=[venv / "bin/tgrpo"]).out.strip()).read_text()
    )
    assert seen.pop("tgrpo").startswith(str(venv))
    assert seen == {"owners": ["the user"] * 2, "steps": 1, "checkpoint": "checkpoint-step-1.json", "torch": False}
    for name in ("command", "script"):
        trained = standin.trio.audit(hosted.checkpoint(1, name)["state_path"])
        assert (trained["updates"], trained["examples"] > 0, trained["spans_never_sampled"]) == (1, True, 0)
