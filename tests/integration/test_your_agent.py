"""docs/your-agent.md as it is written, with the real local model and a stand-in teacher; and others' MCP server."""

import json
import os
import re
import shlex
import shutil
import socket
import sys
from pathlib import Path

import openpyxl

from tests.documents import write_docx, write_html, write_pdf
from tests.harness import ROOT, read_jsonl, train, wait_until
from tests.standin.teacher import teacher
from tgrpo.training.demo.world import make_world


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


def test_the_page_goes_from_documents_to_a_served_agent(local, standin):
    town = write_documents(Path("documents"))
    standin.world.intercept["judge"] = teacher("population")
    local.environment |= {name: value for name, value in standin.environment().items() if name.startswith("OPENAI")}
    local.environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{local.environment['PATH']}"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    page = (ROOT / "docs/your-agent.md").read_text().replace("8000", str(port)).replace("Korfield", town)

    for name, language, code in re.findall(r"(?:as `(\S+)`:\n\n)?```(\w+)\n(.*?)```", page, re.DOTALL):
        if name:
            Path(name).write_text(code)
        elif language == "python":
            answer = local.start("-c", code, program=[sys.executable]).ends_with(0).out
        elif code.startswith("tgrpo serve"):
            steps = local.metrics("agent")
            for folder in ("outputs", "datasets", "documents"):
                shutil.rmtree(folder)
            server = local.start(*shlex.split(code)[1:])
            wait_until(lambda: "Serving" in server.err or server.poll() is not None)  # noqa: B023
        else:
            for line in code.splitlines():
                local.start(*shlex.split(line)[1:]).ends_with(0, seconds=900)

    assert all(step["tools/population_calls"] > 0 and step["reward/has_answer"] > 0 for step in steps)
    assert re.match(r"The \w+ is \w+", answer)
    assert len(list(openpyxl.load_workbook("answers.xlsx").active.values)) == 5


def test_a_step_trains_against_the_reference_time_server(hosted, standin):
    def turn(calls, rng):
        zone = rng.choice(["Asia/Tokyo", "Nowhere/Town"])
        return usual(9, rng) if calls else f'Hm.</think><call_tool name="get_current_time">{zone}</call_tool>'

    usual, standin.trio._turn = standin.trio._turn, turn
    entry = {"command": sys.executable, "args": ["-m", "mcp_server_time", "--local-timezone", "UTC"]}
    Path("mcp.json").write_text(json.dumps({"mcpServers": {"time": entry}}))
    hosted.run(*train(steps=1, tools__extra="time"))
    for line in read_jsonl(hosted.run_folder() / "rollout-step-1.jsonl"):
        assert ("+09:00" if "Tokyo</call_tool>" in line["transcript"] else "Error: ") in line["transcript"]
    (step,) = hosted.metrics()
    assert (step["tools/get_current_time_calls"], 0 < step["tools/error_rate"] < 1, step["train/examples"] > 0) == (
        1,
        True,
        True,
    )
