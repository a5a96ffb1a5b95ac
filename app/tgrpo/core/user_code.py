"""Users' own functions and commands: how they are named, and which of them this process may run.

Code runs only where its owner named it. A job carries a function's name and its file's digest, and a worker looks
those up among the functions that were allowed in its own process. Nothing that a job says is ever imported.
"""

import hashlib
import inspect
import os
import re
import shlex
import shutil
import sys
import traceback
from collections.abc import Callable, Collection
from contextlib import redirect_stdout
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from tgrpo.core.errors import Fault, InputError, ServiceError
from tgrpo.core.schema import Record
from tgrpo.core.text import excerpt, suggestion

OBJECT, COMMAND = (
    "<object>",
    "<command>",
)  # stand for the file of a function that was passed in Python, and of a program
_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".go", ".jar")
Function = Callable[..., Any]
_allowed: dict[tuple[str, str], "Function | Command"] = {}  # by name and digest


class Code(Record):
    """All that a job says of a function."""

    source: str  # its file or module, as the user wrote it
    name: str
    sha256: str  # of that file

    def __str__(self) -> str:
        return shlex.quote(self.name) if self.source in (OBJECT, COMMAND) else f"{self.source}:{self.name}"


@dataclass(frozen=True)
class Command:
    """A program with its arguments, as this process's owner wrote them."""

    arguments: list[str]


def name_in(reference: str) -> str:
    return reference.rpartition(":")[2]


def reference_to(function: str | Function) -> str:
    """Returns the `file.py:name` that stands for a function in a config."""
    if isinstance(function, str):
        return function
    if not callable(function):
        raise InputError(f"{excerpt(repr(function), 60)} is neither a function nor the text file.py:name.")
    named = getattr(function, "func", function)  # a partial has no name of its own
    return f"{OBJECT}:{getattr(named, '__name__', type(named).__name__).strip('<>')}"


def identify(reference: str) -> Code:
    """Finds the file of `file.py:name` or `module:name`, without running it."""
    source, _, name = reference.rpartition(":")
    if not source or not name.isidentifier():
        raise InputError(f"{reference}: name a function as file.py:name or module:name, such as checks.py:brief.")
    return Code(source=source, name=name, sha256=hashlib.sha256(_file_of(source).read_bytes()).hexdigest())


def check_is_named_in_its_file(reference: str) -> None:
    """Catches a mistyped name without importing the file, which may need keys that are not yet set."""
    code = identify(reference)
    text = _file_of(code.source).read_text(encoding="utf-8", errors="replace")
    if not re.search(rf"\b{code.name}\b|import \*", text):
        functions = re.findall(r"def (\w+)", text)
        raise InputError(f"{code.source} has no function {code.name}.{suggestion(code.name, functions)}")


def _file_of(source: str) -> Path:
    if source.endswith(".py"):
        if not (file := Path(source).expanduser()).is_file():
            close = suggestion(file.name, (other.name for other in file.parent.glob("*.py")))
            raise InputError(f"{source} does not exist in {Path.cwd()}.{close}")
        return file.resolve()
    _make_importable(Path.cwd())
    try:
        found = find_spec(source)
    except (ImportError, ValueError):
        found = None
    if not (found and found.origin and found.has_location):
        raise InputError(f"There is no module {source}. Install it, or name its file, as in {source}.py:name.")
    return Path(found.origin)


def _make_importable(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


def allow(reference: str) -> Code:
    """Imports a function that this process's owner named, and lets jobs call it."""
    code = identify(reference)
    try:
        with redirect_stdout(sys.stderr):  # standard output is for results
            module = _run_file(code) if code.source.endswith(".py") else import_module(code.source)
    except (Exception, SystemExit) as error:
        raise InputError(f"{code.source} cannot be imported:\n{users_traceback(error)}") from None
    if not callable(function := getattr(module, code.name, None)):
        functions = [name for name, value in vars(module).items() if inspect.isfunction(value)]
        raise InputError(f"{code.source} has no function {code.name}.{suggestion(code.name, functions)}")
    _allowed[code.name, code.sha256] = function
    return code


def _run_file(code: Code) -> ModuleType:
    """Runs a file once for each content that it has, beside its neighbours, as `python file.py` would."""
    file, name = _file_of(code.source), f"tgrpo_user_{code.sha256[:16]}"
    if getattr(sys.modules.get(name), "__file__", "") != str(file):
        _make_importable(file.parent)
        sys.modules[name] = module = ModuleType(name)
        module.__file__ = str(file)
        try:
            exec(compile(file.read_bytes(), file, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def allow_object(function: Function) -> Code:
    """Lets jobs call an object. It has no file, so only workers in this process can."""
    code = Code(source=OBJECT, name=name_in(reference_to(function)), sha256=f"object {id(function)}")
    _allowed[code.name, code.sha256] = function
    return code


def identify_command(command: str) -> Code:
    """A command's digest is that of the scripts that its arguments name."""
    try:
        arguments = shlex.split(command)
    except ValueError as error:
        raise InputError(f"{command} cannot be read as a command: {error}.") from None
    if operators := set(arguments) & {"|", "&&", "||", ";", ">", "<"}:
        raise InputError(f"{command} is run without a shell, so {min(operators)} means nothing. Put it in a script.")
    names = arguments[1:] if arguments and Path(arguments[0]).is_absolute() else arguments  # that is an interpreter
    files = (Path(name) for name in names if name.endswith(_SCRIPTS) and os.path.isfile(name))  # noqa: PTH113
    digest = hashlib.sha256(b"".join(hashlib.sha256(file.read_bytes()).digest() for file in files))
    return Code(source=COMMAND, name=shlex.join(arguments), sha256=digest.hexdigest())


def allow_command(command: str) -> Code:
    arguments = shlex.split((code := identify_command(command)).name)
    if not (arguments and shutil.which(arguments[0])):
        raise InputError(f"{command}: there is no such program here. Begin with one, as in: node agent.js")
    if absent := [name for name in arguments[1:2] if name.endswith(_SCRIPTS) and not Path(name).is_file()]:
        raise InputError(f"{absent[0]} does not exist in {Path.cwd()}.")
    _allowed[code.name, code.sha256] = Command(arguments)
    return code


def allow_listed(entry: str) -> Code:
    """Allows what an operator listed: a function, or else a command."""
    return (
        allow(entry)
        if re.fullmatch(r"(.*\.py|[\w.]+):\w+", entry) and not entry.startswith("python ")
        else allow_command(entry)
    )


def allowed_here() -> list[tuple[str, str]]:
    return list(_allowed)


def refusal(code: Code, allowed: Collection[tuple[str, str]]) -> str:
    """Returns why a worker with these names and digests may not run a function, or nothing if it may."""
    if (code.name, code.sha256) in allowed:
        return ""
    if any(name == code.name for name, _ in allowed):
        file = "copy of the script" if code.source == COMMAND else code.source
        return f"Its {file} differs from the run's. Give it the same file, and restart it with --allow {code}."
    return f"Its operator has not listed {code.name}. Start it with --allow {code}."


def function_for(code: Code) -> Any:
    """Returns the function or the `Command` that a job names, if this process may run it."""
    if problem := refusal(code, _allowed):
        raise ServiceError(Fault.FATAL, f"A worker refused to run {code}. {problem}")
    return _allowed[code.name, code.sha256]


def users_traceback(error: BaseException) -> str:
    """Returns an error's traceback from where it leaves tgrpo."""
    frames, ours = error.__traceback__, Path(__file__).parents[1]
    while frames and Path(frames.tb_frame.f_code.co_filename).parent.parent == ours:
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames, limit=-12)).strip()
