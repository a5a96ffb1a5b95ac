"""The two journeys of the docs as they are written, with the real local model and one key, the stand-in's."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from tests.api.test_init import next_commands, teaching_and_judging
from tests.documents import write_docx, write_html, write_pdf
from tests.harness import ROOT, Workspace, wait_until
from tgrpo.training.demo.world import make_world

SHORTER = {"train": ["--max-steps", 1, "--group-size", 4], "eval": ["--limit", 4], "serve": ["--port", 0]}
SHORTER_DATA = {"questions": ["--count", 40, "--transcripts", 20], "transcripts": []}


def write_documents(folder):
    folder.mkdir()
    for number, town in enumerate(make_world().towns[:20]):
        name, text = town.name, town.page.text
        if number % 3 == 0:
            write_pdf(folder / f"{name}.pdf", text)
        elif number % 3 == 1:
            write_html(folder / f"{name}.html", name, text)
        else:
            write_docx(folder / f"{name}.docx", name, text)
    return make_world().towns[0].name


@pytest.fixture
def user(tmp_path, standin, monkeypatch):
    teaching_and_judging(standin)
    keys = {name: value for name, value in standin.environment().items() if name.startswith("OPENAI")}
    with Workspace(tmp_path / "project", keys, torch=True) as workspace:
        monkeypatch.chdir(workspace.folder)
        yield workspace


def follow(user, page, before_serving=lambda: None):
    """Runs a page's blocks in order, with fewer steps and questions. Returns what its last program printed."""
    for name, language, code in re.findall(r"(?:as `(\S+)`:\n\n)?```(\w+)\n(.*?)```", page, re.DOTALL):
        commands = [shlex.split(line)[1:] for line in code.splitlines()] if language == "sh" else []
        if name:
            Path(name).write_text(code)
        for command in commands:
            more = SHORTER_DATA[command[1]] if command[0] == "data" else SHORTER.get(command[0], [])
            if command[0] == "serve":
                before_serving()
                server = user.start(*command, *more)
                address = wait_until(lambda: re.search(r"http://\S+", server.err), 200)[0]  # noqa: B023
            else:
                process = user.start(*command, *more).ends_with(0, seconds=1100)
            if command[0] == "init":
                assert next_commands(process) == commands[1:]
            if command[0] == "eval":
                assert all(text in process.out for text in ("agent-step-0", "agent-step-1", "rubric_score"))
    return (
        user.start("-c", code.replace("http://127.0.0.1:8000/v1", address), program=[sys.executable]).ends_with(0).out
    )


def test_from_documents_to_a_served_agent(user):
    def leave_only_the_export():
        steps.extend(user.metrics("agent"))
        for folder in ("outputs", "datasets", "../documents"):
            shutil.rmtree(folder)

    town, steps = write_documents(Path("../documents")), []
    page = (ROOT / "docs/own-documents.md").read_text().replace("Korfield", town)
    assert re.match(r"The \w+ is \w+", follow(user, page, leave_only_the_export))
    assert steps[0]["rollout/search_calls"] > 0.5 < steps[0]["reward/has_answer"]


def test_from_an_agent_to_its_served_model(user):
    assert follow(user, (ROOT / "docs/own-agent.md").read_text()).strip()
    assert user.metrics("agent")[0]["reward/has_answer"] > 0
