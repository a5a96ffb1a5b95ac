"""Writes constraints.txt, and checks that it installs from the public index on every supported machine.

Usage: pins.py write [flags of `uv pip compile`], or pins.py check.
"""

import os
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from uv import find_uv_bin

PINS = "constraints.txt"
UV = find_uv_bin()  # found before any thread starts, since sysconfig is not thread-safe
PYTHONS = ("3.11.0", "3.11.2", "3.11.13", "3.12.0", "3.13.0")
PLATFORMS = {  # by uv's names. The oldest systems that torch has wheels for are glibc 2.28 and macOS 14.
    "x86_64-manylinux_2_28": {"sys_platform": "linux", "platform_system": "Linux", "platform_machine": "x86_64"},
    "aarch64-manylinux_2_28": {"sys_platform": "linux", "platform_system": "Linux", "platform_machine": "aarch64"},
    "aarch64-apple-darwin": {"sys_platform": "darwin", "platform_system": "Darwin", "platform_machine": "arm64"},
}
PURE_PYTHON_SOURCES = ("pwinput", "rouge-score")  # these publish no wheel, and build without a compiler
UNPINNED_EXTRAS = ("cuda", "cuda-conv1d")  # they must fit the card, and one is compiled for it
_UV_CONNECTION_VARIABLES = ("UV_CACHE_DIR", "UV_HTTP_", "UV_NATIVE_TLS", "UV_SYSTEM_CERTS")


@dataclass(frozen=True)
class Target:
    """A machine that the pins must install on."""

    platform: str
    python: str

    def __str__(self) -> str:
        return f"Python {self.python} on {self.platform}"

    def chooses(self, requirements: list[Requirement]) -> dict[str, SpecifierSet]:
        """Returns the versions that the requirements ask for on this machine, by package."""
        python = {"python_full_version": self.python, "python_version": self.python.rpartition(".")[0]}
        markers = PLATFORMS[self.platform] | python
        chosen = (each for each in requirements if not each.marker or each.marker.evaluate(markers))
        return {canonicalize_name(each.name): each.specifier for each in chosen}


TARGETS = tuple(Target(platform, python) for platform in PLATFORMS for python in PYTHONS)


def parse(text: str) -> list[Requirement]:
    return [Requirement(line) for raw in text.splitlines() if (line := raw.partition("#")[0].strip())]


def _declared(project: Path) -> tuple[list[str], dict[str, list[str]]]:
    """Returns the project's dependencies, and those of each extra that is pinned."""
    declared = tomllib.loads((project / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = declared.get("optional-dependencies", {})
    return declared["dependencies"], {name: extras[name] for name in extras if name not in UNPINNED_EXTRAS}


def resolve(project: Path, *flags: str) -> subprocess.CompletedProcess[str]:
    """Runs uv's resolver on wheels from the public index, whatever else this machine is set up to use."""
    variables = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("UV_") or name.startswith(_UV_CONNECTION_VARIABLES)
    }
    command = [UV, "pip", "compile", "pyproject.toml", *flags, "--no-config"]
    command += [f"--extra={name}" for name in _declared(project)[1]]
    command += ["--python", sys.executable, "--no-annotate", "--only-binary", ":all:"]
    command += [f"--no-binary={name}" for name in PURE_PYTHON_SOURCES]
    variables["MACOSX_DEPLOYMENT_TARGET"] = "14.0"
    return subprocess.run(command, cwd=project, env=variables, capture_output=True, text=True, check=False)


def offline_problems(project: Path) -> list[str]:
    """Returns what is wrong with the pins that the files and the installed packages show.

    uv passes over an upper limit in a package's Requires-Python, which pip enforces, so that is read here too.
    """
    pins = parse((project / PINS).read_text(encoding="utf-8"))
    core, extras = _declared(project)
    dependencies = [Requirement(line) for group in (core, *extras.values()) for line in group]
    problems = [f"{pin} is not one exact version." for pin in pins if not _version(pin.specifier)]
    problems += [f"{pin} is a local build, which the public index lacks." for pin in pins if "+" in str(pin.specifier)]
    installed = {(canonicalize_name(each.name), each.version): each.metadata for each in distributions()}
    pythons = {package: metadata.get("Requires-Python", "") for package, metadata in installed.items()}
    for target in TARGETS:
        pinned = {name: _version(specifier) for name, specifier in target.chooses(pins).items()}
        for name, wanted in target.chooses(dependencies).items():
            if not (version := pinned.get(name)):
                problems.append(f"{name} is not pinned.")
            elif not wanted.contains(version, prereleases=True):
                problems.append(f"{name}=={version} is outside pyproject.toml's {wanted}.")
        for name, version in pinned.items():
            if target.python not in SpecifierSet(needed := pythons.get((name, version), "")):
                problems.append(f"{name}=={version} needs Python {needed}, which excludes {target.python}.")
    return list(dict.fromkeys(problems))


def _version(specifier: SpecifierSet) -> str:
    """Returns the version of an exact pin, and otherwise nothing."""
    return next((each.version for each in specifier if each.operator == "==" and "*" not in each.version), "")


def index_problems(project: Path, target: Target) -> list[str]:
    """Returns why the pins do not install on a machine, or leave one of its packages unpinned."""
    done = resolve(project, PINS, "--python-platform", target.platform, "--python-version", target.python)
    if done.returncode:
        return [f"{target}:\n{done.stderr.strip()}"]
    pinned = target.chooses(parse((project / PINS).read_text(encoding="utf-8")))
    return [f"{name} is not pinned." for name in target.chooses(parse(done.stdout)) if name not in pinned]


def check(project: Path) -> list[str]:
    if problems := offline_problems(project):
        return problems
    with ThreadPoolExecutor(len(PLATFORMS)) as pool:
        found = pool.map(lambda target: index_problems(project, target), TARGETS)
    return list(dict.fromkeys(problem for problems in found for problem in problems))


def write(project: Path, flags: list[str]) -> list[str]:
    """Resolves for all machines at once. A version that is already pinned stays wherever it still resolves."""
    flags = ["--universal", "--python-version", PYTHONS[0], "--custom-compile-command", "make pins", *flags]
    done = resolve(project, "--output-file", PINS, *flags)
    return [done.stderr.strip()] if done.returncode else check(project)


def main() -> None:
    project = Path(__file__).resolve().parent.parent
    match sys.argv[1:]:
        case ["write", *flags]:
            problems, advice = write(project, flags), "Change the versions that pyproject.toml allows."
        case ["check"]:
            problems, advice = check(project), "Run `make pins`."
        case _:
            sys.exit(__doc__)
    if problems:
        sys.exit("\n".join([*problems, f"{PINS} does not install everywhere. {advice}"]))
    print(f"{PINS} resolves on {', '.join(PLATFORMS)}, for Python {', '.join(PYTHONS)}.")


if __name__ == "__main__":
    main()
