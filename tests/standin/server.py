"""The stand-in's HTTP server, on an event loop in a thread of its own."""

import asyncio
import json
import socket
import threading
from contextlib import closing, suppress
from urllib.parse import urlsplit

from tests.standin.evaluator import Evaluator
from tests.standin.judges import Judges
from tests.standin.tinker import Tinker
from tests.standin.trio import Trio
from tests.standin.web import Web
from tests.standin.world import Answer, Request, World, refusal

KEY_MARK = "standin-secret"


class StandIn:
    def __init__(self, time_scale=0.0):
        self._socket = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self.world = World(time_scale)
        self.trio, self.judges, self.web = Trio(self.world, self.url), Judges(self.world), Web(self.world)
        self.evaluator, self.files = Evaluator(self.world), {}
        self.routes = {
            "/api/v1/": ("tinker", Tinker(self.trio).route),
            "/v1/systemone": ("judge", self.judges.jev),
            "/v1/chat/completions": ("judge", self.judges.chat),
            "/evaluator/responses": ("evaluator", self.evaluator.responses),
            "/evaluator/v1/chat/completions": ("evaluator", self.evaluator.chat),
            "/v1/tools/search": ("search", self.web.deepseek),
            "/serper": ("search", self.web.serper),
            "/searxng/search": ("search", self.web.searxng),
            "/graph/v1/": ("scholar", self.web.scholar),
            "/reader/": ("reader", self.web.reader),
            "/files/": ("files", self._file),
        }
        self._loop, self._closing = asyncio.new_event_loop(), asyncio.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    def environment(self):
        return {
            "PYTRIO_BASE_URL": self.url,
            "PYTRIO_API_KEY": f"{KEY_MARK}-trio",
            "TINKER_BASE_URL": self.url,
            "TINKER_API_KEY": f"tml-{KEY_MARK}",
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": f"{KEY_MARK}-openai",
            "DEEPSEEK_SEARCH_URL": f"{self.url}/v1/tools/search",
            "DEEPSEEK_API_KEY": f"{KEY_MARK}-search",
            "TGRPO_SCHOLAR_URL": f"{self.url}/graph/v1",
            "JINA_READER_BASE_URL": f"{self.url}/reader",
            "JINA_API_KEY": f"{KEY_MARK}-reader",
            "JINA_RATE_LIMIT_RPM": "50000",
            "TOURNAMENT_JUDGE_BACKEND": "jev",
            "TOURNAMENT_JUDGE_API_URL": f"{self.url}/v1/systemone",
            "TOURNAMENT_JUDGE_MODEL_NAME": "jev-1.14.0",
            "TOURNAMENT_JUDGE_API_KEY": f"{KEY_MARK}-judge",
            "RACE_JUDGE_API_URL": f"{self.url}/evaluator/responses",
            "RACE_JUDGE_API_KEY": f"{KEY_MARK}-race",
        }

    def _run(self):
        async def serve():
            with closing(await asyncio.start_server(self._connection, sock=self._socket, backlog=1024)):
                await self._closing.wait()

        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(serve())

    async def _connection(self, reader, writer):
        with suppress(ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError):  # clients get killed
            while True:
                start, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
                headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
                method, target, _ = start.split(" ")
                if not target.startswith("/"):  # asked as a proxy
                    headers["proxied-host"], target = urlsplit(target).netloc, "/" + target.split("/", 3)[3]
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                while headers.get("transfer-encoding") == "chunked":
                    size = int(await reader.readline(), 16)
                    body += (await reader.readexactly(size + 2))[:-2]
                    if not size:
                        break
                answer = await self._route(Request(method, target, headers, body))
                head, blank, rest = _encode(answer).partition(b"\r\n\r\n")
                drips = getattr(answer, "drips", False)
                writer.write(head + blank + (b"" if drips else rest))
                for byte in rest if drips else ():
                    writer.write(bytes([byte]))
                    await writer.drain()
                    await asyncio.sleep(0.1)
                await writer.drain()
        writer.close()

    async def _route(self, request):
        if request.path == "/_state":  # for benchmarks, which keep the server in another process
            self.world.latency |= request.json.get("latency", {})
            self.world.capacity |= request.json.get("capacity", {})
            self.trio.has_real_sizes |= request.json.get("real_sizes", False)
            self.trio.answers_as_the_built_in |= request.json.get("as_the_built_in", False)
            times = {"update_times": self.trio.update_times, "judged_at": list(self.world.answered_at["judge"])}
            return {"calls": self.world.calls, "peak": self.world.peak, "first_at": self.world.first_at, **times}
        for prefix, (service, handler) in self.routes.items():
            if request.path.startswith(prefix):
                return await self.world.serve(service, request, handler)
        return await self.trio.route(request)

    async def _file(self, request):
        return self.files.get(request.path.removeprefix("/files/"), refusal(404))


def _encode(answer):
    answer = answer if isinstance(answer, Answer) else Answer(answer)
    body = answer.body if isinstance(answer.body, bytes | str) else json.dumps(answer.body)
    body = body.encode() if isinstance(body, str) else body
    headers = {"content-type": "application/json", "content-length": len(body)} | answer.headers
    lines = [f"HTTP/1.1 {answer.status} -", *(f"{name.replace('_', '-')}: {value}" for name, value in headers.items())]
    return "\r\n".join([*lines, "", ""]).encode() + body
