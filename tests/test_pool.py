"""A shared pool of real worker processes, as a team would run it."""

import json
import re
import signal
import socket
import subprocess
from contextlib import ExitStack

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.harness import train, wait_until, write_jsonl
from tests.standin import MODEL
from tests.standin.server import KEY_MARK
from tests.standin.world import refusal
from tests.test_deployment import services

SETTINGS = {
    "judge": ("TOURNAMENT_JUDGE_API_KEY", "TOURNAMENT_JUDGE_API_URL"),
    "rollout": ("PYTRIO_API_KEY", "PYTRIO_BASE_URL"),
    "search": ("DEEPSEEK_API_KEY", "DEEPSEEK_SEARCH_URL"),
}


@pytest.fixture
def team(hosted, standin, redis_server):
    def check_key(request):
        return refusal(401, "api_key_invalid", "Invalid API key") if "wrong-key" in str(request.headers) else None

    standin.world.intercept |= dict.fromkeys(("judge", "search", "control"), check_key)
    hosted.environment["TGRPO_REDIS_URL"] = redis_server.url
    return hosted


@pytest.fixture
def faults():
    """Gives the variables that break a service for one worker."""
    with ExitStack() as stack:
        closed, deaf = stack.enter_context(socket.socket()), stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        closed.bind(("127.0.0.1", 0))
        address, hang = (f"http://127.0.0.1:{each.getsockname()[1]}" for each in (closed, deaf))
        yield lambda service: {
            "key": {SETTINGS[service][0]: "a-wrong-key-here"},
            "address": {SETTINGS[service][1]: address},
            "hang": {SETTINGS[service][1]: hang},
        }


def metrics_address(worker):
    return wait_until(lambda: re.search(r"(http://\S+)/metrics", worker.err))[1]


def scrape(address):
    text = httpx.get(f"{address}/metrics", trust_env=False).text
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return text, {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value for sample in samples
    }


@pytest.mark.slow
def test_two_runs_on_a_pool_with_a_wrong_key_as_status_metrics_logs_and_doctor_show_it(
    team, standin, redis_server, faults
):
    good = team.start("worker", "all", "--concurrency", 4, "--metrics-port", 0)
    bad = team.start("worker", "judge", **faults("judge")["key"])
    redis_server.wait_for_workers(5)
    standin.world.latency["judge"] = 0.3
    write_jsonl("groups.jsonl", [{"query": f"private {n}", "answers": list("abcdefgh")} for n in range(40)])
    runs = [team.start(*train(steps=1, group=8, name="anns")), team.start("rank", "groups.jsonl")]
    watch = team.start("status", "--watch", "--json")

    def both_have_set_it_aside():
        pool = json.loads(lines[-1]) if (lines := watch.out.rpartition("\n")[0].splitlines()) else {"runs": []}
        return sum(bool(run["set_aside"]) for run in pool["runs"]) == 2 and pool["bottleneck"]["rate"] and pool

    pool = wait_until(both_have_set_it_aside)
    assert [run["name"] for run in pool["runs"]] == ["anns", "verdicts"]
    (marked,) = (worker for worker in pool["workers"] if worker["problem"])
    assert (f":{bad.pid}:judge" in marked["id"], marked["errors"] > 0, "401" in marked["problem"]) == (True,) * 3
    assert (pool["bottleneck"]["add_workers_to"], pool["queues"]["judge"]["slots"]) == ("judge", 4)
    address = metrics_address(good)
    assert scrape(address)[1]["tgrpo_jobs_waiting", "judge"] > 0
    shown = team.run("status").out
    assert all(part in shown for part in (marked["id"], "Run verdicts", " match", "One more worker would give"))

    standin.world.latency["judge"] = 0
    for run in runs:
        assert f"Worker {marked['id']} is set aside" in run.ends_with(0).err
    assert re.search(r"a job failed .*run=(anns|verdicts)", bad.err)
    text, counts = scrape(address)
    assert counts["tgrpo_jobs_total", "match", "done", "judge"] == 40 * 28 + team.metrics("anns")[0]["judge/requests"]
    assert counts["tgrpo_tokens_total", "sampler", "output"] == team.metrics("anns")[0]["spend/sampler_output_tokens"]
    assert not re.search(f"{KEY_MARK}|private|anns|topic", text)

    verdicts = [line.split()[:3] for line in team.run("doctor", "--base-model", MODEL, status=2).out.splitlines()]
    assert [line for line in verdicts if line[0] == "FAIL"] == [["FAIL", "judge", f"{marked['id']}:"]]
    assert ["ok", "rollout", "the"] in verdicts

    check = services({})["judge"]["healthcheck"]["test"][1:]
    variables = team.environment | {"TGRPO_METRICS_PORT": address.rpartition(":")[2]}
    subprocess.run(check, env=variables, check=True)
    redis_server.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: httpx.get(f"{address}/health", trust_env=False).status_code == 503)
    assert b"cannot reach Redis" in subprocess.run(check, env=variables, capture_output=True).stderr


def test_status_without_a_pool_says_what_to_do(keyless):
    assert "tgrpo status RUN" in keyless.run("status", status=2).err


def batches(standin, workspace, name):
    updates = standin.trio.saves[workspace.checkpoint(2, name)["state_path"]].updates
    return [sorted((example["id"], example["weight"]) for example in update) for update in updates]


@pytest.mark.slow
@pytest.mark.parametrize("service", SETTINGS)
def test_with_one_bad_worker_of_three_a_run_trains_on_the_same_batches(team, standin, redis_server, faults, service):
    role = "judge" if service == "judge" else "rollout"
    for each in ("all", role):
        team.start("worker", each, "--concurrency", 4)
    redis_server.wait_for_workers(5)
    team.run(*train(group=8, name="calm"))
    for name, variables in [*faults(service).items(), ("frozen", {})]:
        bad = team.start("worker", role, "--concurrency", 4, **variables)
        redis_server.wait_for_workers(6)
        run = team.start(*train(group=8, name=name, tools__cache_seconds=0))
        if name == "frozen":
            wait_until(lambda: redis_server.client.scard("tgrpo:runs"))
            standin.world.latency["save"] = 3
            bad.send_signal(signal.SIGSTOP)
        told = "has left or is lost" if name == "frozen" else "is set aside"
        assert re.search(rf"Worker \S+:{bad.pid}:\S+ {told}", run.ends_with(0).err), run.err
        assert batches(standin, team, name) == batches(standin, team, "calm")
        bad.kill()
        wait_until(lambda: len(redis_server.client.keys("tgrpo:workers:*")) == 5)
        team.run("status")


@pytest.mark.slow
@pytest.mark.parametrize("service", ["judge", "rollout"])
def test_with_all_three_wrong_a_run_stops_within_its_patience(team, redis_server, faults, service):
    for role in {"rollout", "judge", "score", "trainer"} - {service}:
        team.start("worker", role)
    bad = [team.start("worker", service, "--concurrency", 4, **variables) for variables in faults(service).values()]
    redis_server.wait_for_workers(6)
    run = team.start(*train(group=8, pipeline__patience_seconds=12))
    said = run.ends_with(3).err.partition("Stopped:")[2]
    assert "kept failing for 12 s" in said
    assert all(f":{worker.pid}:" in said for worker in bad), said
