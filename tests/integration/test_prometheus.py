"""A real Prometheus scrapes the workers."""

import json
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx

from tests.harness import train, wait_until
from tests.test_pool import metrics_address, scrape


def test_prometheus_counts_the_matches_that_the_runs_count(servers, hosted, standin, redis_server):
    programs = servers / "prometheus/usr/bin"
    hosted.environment["TGRPO_REDIS_URL"] = redis_server.url
    standin.world.failure_rate["judge"] = 0.1
    workers = [hosted.start("worker", role, "--metrics-port", 0) for role in ("all", "judge", "judge")]
    addresses = list(map(metrics_address, workers))
    targets = [{"targets": [address.removeprefix("http://") for address in addresses]}]
    config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [{"job_name": "tgrpo", "static_configs": targets}]}
    Path("prometheus.yml").write_text(json.dumps(config))
    with socket.create_server(("127.0.0.1", 0)) as free:
        own = f"127.0.0.1:{free.getsockname()[1]}"
    flags = ("--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", f"--web.listen-address={own}")
    hosted.start(*flags, program=[programs / "prometheus"])

    def value_of(query):
        with suppress(httpx.HTTPError, ValueError, LookupError):
            reply = httpx.get(f"http://{own}/api/v1/query", params={"query": query}, trust_env=False)
            return float(reply.json()["data"]["result"][0]["value"][1])

    for run in [hosted.start(*train(group=8, name=name), "--seed", seed) for seed, name in enumerate("ab")]:
        run.ends_with(0)
    matches = sum(step["judge/requests"] for name in "ab" for step in hosted.metrics(name))
    assert matches > 150
    wait_until(lambda: value_of('sum(tgrpo_jobs_total{kind="match", outcome="done"})') == matches)
    assert (value_of("sum(up)"), value_of('max(tgrpo_jobs_waiting{role="judge"})')) == (3, 0)
    assert value_of('sum(tgrpo_call_errors_total{service="judge"})') == standin.world.calls["judge_503"]
    assert value_of('sum(tgrpo_retries_total{service="judge"})') > 0
    for address in addresses:
        subprocess.run([programs / "promtool", "check", "metrics"], input=scrape(address)[0], text=True, check=True)
