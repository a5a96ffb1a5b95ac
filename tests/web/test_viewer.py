"""What the viewer reads, and whom it answers."""

import json
import shutil
from pathlib import Path

import pytest
from starlette.testclient import TestClient

from tests.harness import ROOT, train, wait_until
from tgrpo.api.report import report
from tgrpo.core.errors import InputError
from tgrpo.web.viewer.folders import RunFolders
from tgrpo.web.viewer.reader import Reader
from tgrpo.web.viewer.report import reader_of, spread_out, write_report
from tgrpo.web.viewer.server import viewer_app

RELEASED = ROOT / "tests/released"
RUNS = ("run-format-1", "killed-run-format-1", "run-format-2", "killed-run-format-2")


def client(folder="outputs", key=""):
    return TestClient(viewer_app(Reader(RunFolders(Path(folder))), key), base_url="http://localhost:8765")


def files_in(folder):
    return {file: (file.is_file() and file.read_bytes(), file.stat().st_mtime_ns) for file in Path(folder).rglob("*")}


def every_page(viewer, run):
    """Asks for all that can be shown of a run, and returns each group with its matches and tokens."""

    def get(name, **query):
        reply = viewer.get(f"/api/{name}", params=query)
        assert reply.status_code == 200, (name, query, reply.text)
        return reply.json()

    groups = []
    for name in ("live", "history", "audit", "ballot"):
        get(name, run=run)
    for _, step, name, _ in get("groups", run=run)["rows"]:
        place = {"run": run, "step": step, "name": name}
        group = viewer.get("/api/group", params=place).json()
        each = {"match": group["matches"], "trajectory": group["answers"], "tokens": group["answers"]}
        for kind, items in each.items():
            replies = [viewer.get(f"/api/{kind}", params=place | {"number": n}) for n in range(len(items))]
            group[kind] = [reply.raise_for_status().json() for reply in replies]
        groups.append(group)
    return groups


def assert_adds_up(group):
    sums = [
        sum(part["weight"] * part["values"][slot] for part in group["parts"]) for slot in range(len(group["answers"]))
    ]
    assert sums == pytest.approx(group["score"]["rewards"])


@pytest.mark.parametrize("stored", RUNS)
def test_a_run_of_an_earlier_release_is_shown_whole_and_left_as_it_is(stored):
    before = files_in(shutil.copytree(RELEASED / stored, "stored"))
    viewer = client("stored")
    (run,) = viewer.get("/api/runs").json()["runs"]
    groups = every_page(viewer, run["name"])
    assert len(groups) >= run["done"]
    for group in groups:
        assert_adds_up(group)
        assert viewer.get("/api/search", params={"run": run["name"], "text": "TOPIC"}).json()["numbers"]
    sets = [each["label"] for each in viewer.get("/api/sets").json()["sets"]]
    assert len(sets) == (3 if stored == "run-format-2" else 0)
    assert files_in("stored") == before


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"reward__format_weight": 0.3, "reward__support_weight": 2},
        {"judge__model": "m", "reward__schedule": "round_robin"},
        {"judge__model": "m", "reward__schedule": "listwise"},
        *({"reward__method": method} for method in ("mixture", "pointwise")),
    ],
    ids=str,
)
def test_what_is_shown_is_what_was_judged_and_trained(hosted, standin, tokenizer, changes):
    standin.trio.answer_words, standin.trio.answer_suffix = 3, " 潮汐🌊"
    chat = {"TOURNAMENT_JUDGE_BACKEND": "chat", "TOURNAMENT_JUDGE_API_URL": f"{standin.url}/v1"}
    hosted.run(*train(steps=1, **changes), **(chat if "reward__schedule" in changes else {}))
    before, groups = files_in("outputs"), every_page(client(), "run")
    assert files_in("outputs") == before
    asked = [str(request.json) for service in ("judge", "chat") for request in standin.world.requests[service]]
    for group in groups:
        assert_adds_up(group)
        for match in (match for match in group["match"] if match["decided_by"] == "judge"):
            lines = [line for _, text in match["sections"] for line in text.splitlines() if not set(line) & set("\"'")]
            assert match["is_exact"]
            assert any(all(line in request for line in lines) for request in asked)
        for answer, tokens in zip(group["answers"], group["tokens"], strict=True):
            assert answer["answer"] in "".join(tokens["model_calls"][-1]["sampled"])
    trained = sum(not answer["untrained"] for group in groups for answer in group["answers"])
    assert trained == hosted.metrics()[0]["train/examples"]


@pytest.fixture
def stored():
    shutil.copytree(RELEASED / "run-format-1", "outputs/run")


@pytest.mark.parametrize(
    ("key", "headers", "status"),
    [
        ("", {}, 200),
        ("", {"Host": "[::1]:9000", "Sec-Fetch-Site": "same-origin"}, 200),
        ("", {"Host": "other.example:8765"}, 403),
        ("", {"Host": "localhost.other.example"}, 403),
        ("", {"Origin": "http://localhost:3000"}, 403),
        ("", {"Origin": "null"}, 403),
        ("", {"Sec-Fetch-Site": "same-site"}, 403),
        ("secret", {}, 401),
        ("secret", {"Authorization": "Bearer wrong"}, 401),
        ("secret", {"Authorization": "Bearer secret", "Host": "other.example"}, 200),
        ("secret", {"Authorization": "Bearer secret", "Sec-Fetch-Site": "cross-site"}, 403),
    ],
)
def test_who_is_answered(key, headers, status):
    assert client(key=key).get("/api/runs", headers=headers).status_code == status


def test_another_address_needs_a_key(keyless):
    assert "TGRPO_VIEW_KEY" in keyless.run("view", "--host", "0.0.0.0", status=2).err


def test_nothing_outside_its_folder_is_read_or_written(stored):
    outside = Path(shutil.copytree(RELEASED / "run-format-1", "outside")).resolve()
    Path("outputs/linked").symlink_to(outside)
    Path("outputs/half").mkdir()
    Path("outputs/half/journal.sqlite").symlink_to(outside / "journal.sqlite")
    Path("outputs/run/held-out.json").symlink_to(outside / "status.json")
    Path("outputs/run/votes.jsonl").symlink_to(outside / "train.jsonl")
    before, viewer = files_in(outside), client()
    assert [run["name"] for run in viewer.get("/api/runs").json()["runs"]] == ["run"]
    for run in ("linked", "half", "../outside", str(outside)):
        assert viewer.get("/api/live", params={"run": run}).status_code == 404
    assert viewer.get("/api/history?run=run").json()["held_out"] is None
    vote = viewer.get("/api/ballot?run=run").json()["next"]["pair"] | {"choice": "left"}
    assert viewer.post("/api/vote?run=run", json=vote).status_code == 409
    assert files_in(outside) == before


def test_a_vote_counts_once_and_agrees_when_it_names_the_judges_winner(stored):
    viewer, agreed = client(), []
    while pair := (ballot := viewer.get("/api/ballot?run=run").json())["next"]:
        place = {"run": "run", "step": pair["pair"]["step"], "name": pair["pair"]["group"]}
        group = viewer.get("/api/group", params=place).json()
        winner = group["answers"][group["matches"][pair["pair"]["match"]]["winner"]]["answer"]
        agreed.append(pair["sides"][side := len(agreed) % 2]["answer"] == winner)
        for _ in range(2):
            viewer.post("/api/vote?run=run", json=pair["pair"] | {"choice": ("left", "right")[side]}).raise_for_status()
    assert ballot["votes"] == len(agreed) > 1
    assert ballot["agreement"]["mean"] == pytest.approx(sum(agreed) / len(agreed))
    assert len(ballot["disagreements"]) == agreed.count(False)


@pytest.mark.parametrize("address", ["group?run=run&step=x&name=0", f"groups?run=run&after={10**30}", "opened?run=run"])
def test_a_wrong_address_is_refused(stored, address):
    assert client().get(f"/api/{address}").status_code in (400, 404)


def test_any_search_is_taken_as_words(stored):
    viewer = client()
    for text, found in (('"about topic 1"', 1), ("know TOPIC", 2), ('"topic about"', 0), ('topic" NEAR( * -\0', 0)):
        assert len(viewer.get("/api/search", params={"run": "run", "text": text}).json()["numbers"]) == found


def test_a_damaged_run_is_listed_with_its_cause(stored):
    Path("outputs/damaged").mkdir()
    Path("outputs/damaged/journal.sqlite").write_text("x" * 2000)
    damaged, whole = client().get("/api/runs").json()["runs"]
    assert ("is damaged" in damaged["error"], whole["state"]) == (True, "finished")


def test_a_report_replaces_only_a_report(stored):
    assert write_report(reader_of([Path("outputs/run")])) == write_report(reader_of([Path("outputs/run")]))
    Path("outputs/run/report.html").write_text("<title>Mine</title>")
    with pytest.raises(InputError, match="left as it is"):
        write_report(reader_of([Path("outputs/run")]))


def test_differences_need_two_variants(stored):
    with pytest.raises(InputError, match="two variants"):
        report(["run"], Path("outputs"), gains_file=Path("gains.csv"))


@pytest.mark.slow
def test_the_start_of_another_model_is_not_taken_for_that_of_a_run_of_the_same_name(hosted):
    hosted.run(*train(1, 1, 2, task__kind="chat"))
    Path("test.jsonl").write_text('{"query": "Held out?", "answer": "yes"}')
    hosted.run("eval", "run", "test.jsonl", "--checkpoint", "run", "--steps", 0)
    (file,) = Path("outputs/evaluations").glob("*/*/summary.json")
    for changes, owner in (({}, "run"), ({"base_model": "another/model"}, None)):
        file.write_text(json.dumps(json.loads(file.read_text()) | changes))
        assert [each["run"] for each in client().get("/api/sets").json()["sets"]] == [owner]


def test_a_report_keeps_steps_from_the_ends_inwards():
    assert spread_out(range(1, 10))[:5] == [9, 1, 5, 7, 3]


@pytest.mark.slow
def test_status_follows_a_run_to_its_end(hosted, standin):
    standin.world.latency["save"] = 0.2
    process = hosted.start(*train(steps=1000))
    wait_until(hosted.metrics)
    watching = hosted.start("status", "run", "--watch")
    wait_until(lambda: watching.out.count("running") >= 2)
    process.terminate()
    assert "To continue, run: tgrpo train --run-name run" in watching.ends_with(0).out


@pytest.mark.slow
def test_runs_of_an_edited_agent_differ_in_their_settings(hosted):
    for name in "ab":
        Path("mine.py").write_text(f"{(ROOT / 'tests/agents/plain_agent.py').read_text()}# {name}\n")
        hosted.run(*train(1, 1, 3, name, agent__timeout_seconds=3), "--agent", "mine.py:fails_at_times")
    a, b = (client().get(f"/api/history?run={name}").json()["settings"] for name in "ab")
    assert {key for key in a if a[key] != b[key]} == {"run.name", "mine.py:fails_at_times (digest of its code)"}
