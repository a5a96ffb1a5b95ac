"""The kinds of Redis that an address may name."""

import socket
import subprocess

import pytest
import redis

from tests.harness import RedisServer, write_jsonl
from tgrpo.runtime.queue.connections import pool_for


@pytest.mark.anyio
async def test_over_tls_the_host_name_is_checked():
    names = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"]
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", "key", "-out", "cert", *names]
    subprocess.run(request, check=True, capture_output=True)  # noqa: ASYNC221
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = RedisServer()
    server.command += ["--tls-port", str(port), "--tls-cert-file", "cert", "--tls-key-file", "key"]
    server.command += ["--tls-auth-clients", "no"]

    async def ping(host):
        pool = pool_for(f"rediss://{host}:{port}?ssl_ca_certs=cert")
        try:
            return await redis.asyncio.Redis(connection_pool=pool).ping()
        finally:
            await pool.disconnect()

    with server:
        assert await ping("localhost")
        with pytest.raises(redis.ConnectionError, match="mismatch"):
            await ping("127.0.0.1")


def test_a_cluster_is_refused_by_name(keyless):
    server = RedisServer()
    server.command += ["--cluster-enabled", "yes"]
    file = write_jsonl("groups.jsonl", [{"query": "q", "answers": ["a", "b"]}])
    with server:
        assert "Redis Cluster" in keyless.run("rank", file, status=2, TGRPO_REDIS_URL=server.url).err
