"""The pins, and the scripts behind `make setup`. The scripts run on a PATH that holds only stand-ins."""

import re
import shutil
import subprocess
import sys
from importlib.metadata import PathDistribution
from pathlib import Path

import pytest

from scripts import pins
from tests.harness import ROOT

DEBIAN_12 = pins.Target("x86_64-manylinux_2_28", "3.11.2")
MAC = pins.Target("aarch64-apple-darwin", "3.13.0")


def project_with(package, replacement):
    """This project, with other lines in place of a package's pins."""
    shutil.copy(ROOT / "pyproject.toml", ".")
    text = re.sub(rf"^{package}==.*\n", "", (ROOT / pins.PINS).read_text(), flags=re.MULTILINE)
    Path(pins.PINS).write_text(text + replacement)
    return Path.cwd()


def test_the_pins_are_exact_public_and_complete():
    assert pins.offline_problems(ROOT) == []
    assert not re.search(r"://|^-", (ROOT / pins.PINS).read_text(), re.MULTILINE)


@pytest.mark.parametrize(
    ("package", "replacement", "problem"),
    [
        ("torch", "torch==2.13.0+cpu", "is a local build"),
        ("rich", "", "rich is not pinned"),
        ("rich", "rich==15.0.0 ; sys_platform == 'linux'", "rich is not pinned"),
        ("rich", "rich==13.0.0", "outside pyproject.toml's"),
        ("six", "six>=1", "not one exact version"),
    ],
)
def test_a_bad_pin_is_found_without_the_index(package, replacement, problem):
    (found,) = pins.offline_problems(project_with(package, replacement))
    assert problem in found


@pytest.mark.parametrize(("needed", "excluded"), [(">=3.11.5", "3.11.2"), (">=3.9,<3.13", "3.13.0")])
def test_a_pin_that_excludes_a_supported_python_is_found_without_the_index(monkeypatch, needed, excluded):
    Path("METADATA").write_text(f"Name: soupsieve\nVersion: 4.1.6\nRequires-Python: {needed}\n")
    monkeypatch.setattr(pins, "distributions", lambda: [PathDistribution(Path.cwd())])
    assert f"excludes {excluded}" in " ".join(pins.offline_problems(project_with("soupsieve", "soupsieve==4.1.6")))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("package", "replacement", "target", "problem"),
    [
        ("torch", "torch==2.13.0+cpu", DEBIAN_12, "no version of torch==2.13.0+cpu"),
        ("torch", "torch==2.13.0+cpu", MAC, "no version of torch==2.13.0+cpu"),
        ("soupsieve", "soupsieve==4.1.6", DEBIAN_12, "Python>=3.11.5"),
        ("six", "six==1.999", MAC, "no version of six==1.999"),
        ("six", "", MAC, "six is not pinned"),
        ("triton", "triton==3.7.1", MAC, "triton==3.7.1 has no"),
    ],
)
def test_a_pin_that_does_not_install_from_the_index_is_found(package, replacement, target, problem):
    project = project_with(package, replacement)
    for name in ("app", "README.md"):
        Path(name).symlink_to(ROOT / name)
    assert problem in " ".join(" ".join(pins.index_problems(project, target)).split())


def program(path, body):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(f'#!/bin/sh\necho "${{0##*/}} $*" >> calls\n{body}\n')
    Path(path).chmod(0o755)


def python(name, version, has_venv=True):
    """A Python that gives this version, and only notes a request to create an environment."""
    prelude = f"import sys; sys.version_info = {version}; sys.platform = 'linux'"
    prelude += "; sys.modules['ensurepip'] = " + ("sys" if has_venv else "None")
    program(f"bin/{name}", f'[ "$1" != -c ] || exec "{sys.executable}" -S -c "{prelude}; $2"')


@pytest.fixture
def script():
    """Runs a script on Linux, as a user who is not root. Returns its status, its messages and what it called."""
    program("bin/id", "echo 1000")
    program("bin/uname", "echo Linux")
    for name in ("sh", "dirname", "env", "grep"):
        Path("bin", name).symlink_to(shutil.which(name))
    shutil.copy(ROOT / pins.PINS, ".")
    Path("calls").touch()

    def run(name, *arguments):
        command = ["/bin/sh", ROOT / "scripts" / name, *arguments]
        done = subprocess.run(command, env={"PATH": str(Path("bin").resolve())}, capture_output=True, text=True)
        return done.returncode, done.stderr, Path("calls").read_text()

    return run


@pytest.mark.parametrize(("default", "chosen"), [((3, 9), "python3.12"), ((3, 14), "python3.12"), ((3, 11), "python3")])
def test_a_supported_python_is_chosen(script, default, chosen):
    python("python3", default)
    python("python3.12", (3, 12))
    status, _, calls = script("make-venv.sh", "")
    assert (status, calls.splitlines()[-1]) == (0, f"{chosen} -m venv .venv")


@pytest.mark.parametrize(
    ("version", "expected", "message"), [((3, 10), 2, "3.11 or newer"), ((3, 14), 0, "3.11 to 3.13")]
)
def test_the_only_python_is_refused_if_old_and_tried_if_new(script, version, expected, message):
    python("python3", version)
    status, messages, _ = script("make-venv.sh", "")
    assert status == expected
    assert message in messages


def test_debians_venv_package_is_named_without_sudo_and_installed_with_it(script):
    python("python3", (3, 11), has_venv=False)
    status, messages, calls = script("make-venv.sh", "")
    assert (status, "Install python3.11-venv" in messages, "-m venv" in calls) == (2, True, False)
    program("bin/sudo", "")
    status, _, calls = script("make-venv.sh", "")
    assert (status, "apt-get install -y -qq python3.11-venv" in calls) == (0, True)


def test_a_user_without_root_is_told_how_to_get_redis(script):
    program("bin/apt-get", "")
    status, messages, _ = script("install-redis.sh")
    assert (status, "without root" in messages) == (2, True)


@pytest.mark.parametrize(
    ("choice", "has_gpu", "is_reachable", "expected", "asks_for_cpu_build"),
    [
        ("auto", False, True, 0, True),
        ("auto", False, False, 0, True),  # the public index's build follows
        ("auto", True, True, 0, False),
        ("cpu", True, True, 0, True),
        ("cpu", False, False, 2, True),
        ("cuda", False, True, 0, False),
        ("gpu", False, True, 2, False),
    ],
)
def test_torch_comes_without_cuda_where_there_is_no_gpu(
    script, choice, has_gpu, is_reachable, expected, asks_for_cpu_build
):
    program(".venv/bin/pip", 'case "$*" in *--no-index*) exit 1;; esac')
    program(".venv/bin/uv", f"exit {int(not is_reachable)}")
    if has_gpu:
        program("bin/nvidia-smi", "")
    status, messages, calls = script("install-torch.sh", choice)
    assert (status, "--torch-backend cpu torch==" in calls) == (expected, asks_for_cpu_build)
    assert ("out of reach" in messages) == (not is_reachable)
