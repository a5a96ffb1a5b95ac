"""Every command, flag, setting and variable that a text in the source names exists."""

import ast
import re

import pytest
import typer

from tests.harness import ROOT
from tgrpo.cli.main import cli
from tgrpo.core.errors import InputError
from tgrpo.core.settings.config import OPEN_SETTINGS, Config
from tgrpo.core.settings.environment import Environment
from tgrpo.core.settings.loading import build_config, file_layer, known_keys, set_layer

GAP = "\0"  # stands for a value that is filled in
FLAG = r"(?<![\w\0-])--[a-z][a-z-]*[a-z](?![\w\0-])"
OTHER_PROGRAMS = r"`(docker|pip|uv|vllm|redis-server|trio|git|npx|uvx|apt|brew|hf|llama-server|ollama)\b[^`]*`"
SCRIPTS = r"redis\.call|--unixsocket"
OTHERS_FLAGS = {"--checkpoints-base"}  # SkyRL's
FILE_ENDINGS = ("json", "jsonl", "toml", "py", "js", "txt", "md", "html", "sqlite", "csv", "lock", "log", "png")


def sentences():
    """Yields where each text of several words stands, and the text. Docstrings count in `cli`, where they are help."""
    for file in sorted([*(ROOT / "app").rglob("*.py"), *(ROOT / "workers").rglob("*.py")]):
        nodes = list(ast.walk(ast.parse(file.read_text(encoding="utf-8"))))
        skipped = {part for node in nodes if isinstance(node, ast.JoinedStr) for part in node.values}
        skipped |= {node.value for node in nodes if isinstance(node, ast.Expr) and file.parent.name != "cli"}
        for node in nodes:
            if isinstance(node, ast.JoinedStr | ast.Constant) and node not in skipped:
                parts = node.values if isinstance(node, ast.JoinedStr) else [node]
                text = "".join(str(part.value) if isinstance(part, ast.Constant) else GAP for part in parts)
                if " " in text and not re.search(SCRIPTS, text):
                    yield f"{file.relative_to(ROOT)}:{node.lineno}", text


def flags_of(command):
    own = {name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)}
    return own.union({"--help"}, *map(flags_of, getattr(command, "commands", {}).values()))


TGRPO = typer.main.get_command(cli)
FLAGS, KEYS = flags_of(TGRPO) | OTHERS_FLAGS, set(known_keys())
TARGETS = set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE))


def is_a_setting(key):
    is_a_section = any(known.startswith(f"{key}.") for known in KEYS)
    return key in KEYS or is_a_section or key.startswith(OPEN_SETTINGS) or key.rpartition(".")[2] in FILE_ENDINGS


def unknown_in(text):
    for line in re.findall(r"`tgrpo ([^`]+)`", text):
        command, words = TGRPO, line.split()
        while words and hasattr(command, "commands") and re.fullmatch(r"[a-z][\w-]*", words[0]):
            if (command := command.commands.get(words.pop(0))) is None:
                yield f"tgrpo {line}"
        if command:
            yield from (f"{flag} in tgrpo {line}" for flag in re.findall(FLAG, line) if flag not in flags_of(command))
    yield from (f"make {name}" for name in re.findall(r"`make ([\w-]+)", text) if name not in TARGETS)
    yield from (flag for flag in re.findall(FLAG, re.sub(OTHER_PROGRAMS, "", text)) if flag not in FLAGS)
    keys = re.findall(rf"(?<![\w./-])(?:{'|'.join(Config.model_fields)})(?:\.[a-z_]\w*)+(?![\w\0(])", text)
    yield from (key for key in [*keys, *re.findall(r"--set ([a-z_]+\.[\w.]+)=", text)] if not is_a_setting(key))
    variables = re.findall(r"\b(?:TGRPO|TOURNAMENT|RACE|JINA)_[A-Z_]*[A-Z]_[A-Z]+\b", text)
    yield from (name for name in variables if name.lower() not in Environment.model_fields)


def test_all_advice_names_what_exists():
    assert [(place, name) for place, text in sentences() for name in unknown_in(text)] == []


@pytest.mark.parametrize(
    "advice",
    [
        "Run `tgrpo data mend`.",
        "Run `tgrpo runs --checkpoint X`.",
        "Add --forcefully.",
        "Raise pipeline.timeout.",
        "Add --set pipelines.timeout_seconds=1.",
        "Run `make everything`.",
        "Set TGRPO_REDIS_ADDRESS.",
    ],
)
def test_wrong_advice_is_noticed(advice):
    assert list(unknown_in(advice))


@pytest.mark.parametrize(
    ("config", "assignments"),
    [
        ("recipe", "policy.lora_layers=2"),
        ("recipe", "optimizer.dual_clip=3"),
        ("recipe", "reward.matches=20"),
        ("recipe", "reward.schedule=sparse reward.both_orders=true"),
        ("recipe", "tools.index=docs"),
        ("recipe", "judge.ties=true"),
        ("recipe", "reward.schedule=listwise"),
        ("recipe", "reward.schedule=listwise reward.verdicts=soft"),
        ("grace", "judge.show_references=true"),
        ("grace", "tools.extra=python"),
    ],
)
def test_the_settings_that_a_conflict_advises_resolve_it(config, assignments):
    layers = [file_layer(config), set_layer(assignments.split())]
    with pytest.raises(InputError) as refusal:
        build_config(layers, Environment())
    advised = re.findall(r"--set (\S+?)\.?(?=\s|$)", str(refusal.value))
    build_config([*layers, set_layer(advised)], Environment())
