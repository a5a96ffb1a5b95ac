"""Running a user's own agent, a function or a command, against one attempt's endpoint."""

import asyncio
import io
import json
import os
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

from pydantic_core import to_json

from tgrpo.core.errors import Fault, ServiceError, Unavailable, outages_reported
from tgrpo.core.records import Endpoint, Finish, Question
from tgrpo.core.scrubbing import scrub
from tgrpo.core.text import cut_middle, excerpt, valid_text
from tgrpo.core.user_calls import TICK_SECONDS, call_function
from tgrpo.core.user_code import Code, Command, function_for, users_traceback

UNAVAILABLE_STATUS = 75  # EX_TEMPFAIL
_KEPT_CHARS, _LONGEST_ANSWER_BYTES = 20_000, 2**20
_KILL = 9


@dataclass(frozen=True)
class AgentResult:
    """How one run of an agent ended."""

    answer: str | None = None  # None stands for its last assistant message
    failure: Finish | None = None
    traceback: str = ""
    output: str = ""  # what it printed, other than its answer


async def run_agent(
    code: Code, question: Question, endpoint: Endpoint, seconds: float, is_waiting: Callable[[], bool]
) -> AgentResult:
    """Raises `ServiceError` if the agent reports an outage. Its time leaves out the moments when it `is_waiting`."""
    agent = function_for(code)
    if isinstance(agent, Command):
        result = await _run_command(agent, question, endpoint, seconds, is_waiting)
    else:
        result = await _run_function(partial(agent, question, endpoint), seconds, is_waiting)

    def kept(text: str) -> str:
        return cut_middle(scrub(valid_text(text)).replace(endpoint.api_key, "[hidden]").strip(), _KEPT_CHARS)

    late = f"It ran for over {seconds:g} s, besides its waits for the model. Raise agent.timeout_seconds."
    answer = result.answer and scrub(valid_text(result.answer)).replace(endpoint.api_key, "[hidden]")
    return AgentResult(
        answer,
        result.failure,
        late if result.failure is Finish.TIMEOUT else kept(result.traceback),
        kept(result.output),
    )


class _Printed(io.BytesIO):
    """Keeps the end of what a function prints, however much that is."""

    def write(self, data: Any) -> int:
        if self.tell() > 40 * _KEPT_CHARS:
            end = self.getvalue()[-4 * _KEPT_CHARS :]
            self.seek(0)
            self.truncate()
            super().write(end)
        return super().write(data)

    def fileno(self) -> int:
        """A program that it starts, such as an MCP server, writes to our standard error."""
        return 2


async def _run_function(function: Callable[[], object], seconds: float, is_waiting: Callable[[], bool]) -> AgentResult:
    kept, outages = _Printed(), list[str]()
    printed = io.TextIOWrapper(kept, "utf-8", "backslashreplace", write_through=True)

    def answer() -> object:
        outages_reported.set(outages)
        value = function()
        return _awaited_answer(value) if isinstance(value, Awaitable | AsyncIterator) else _as_answer(value)

    outcome = await call_function(answer, seconds, printed=printed, is_waiting=is_waiting)
    if outcome.error:  # one from a thread of the agent's own is known only if it gets out
        outages += [str(error) for error in _causes(outcome.error, 20) if isinstance(error, Unavailable)]
    if outages:
        raise _outage(outages[0])
    output = "" if kept.closed else kept.getvalue().decode(errors="replace")
    if outcome.error:
        return AgentResult(None, Finish.AGENT_ERROR, users_traceback(outcome.error), output)
    return AgentResult(outcome.value, Finish.TIMEOUT if outcome.timed_out else None, output=output)


async def _awaited_answer(work: Awaitable[object] | AsyncIterator[object]) -> str | None:
    value = await work if isinstance(work, Awaitable) else work
    return _as_answer(iter([piece async for piece in value]) if isinstance(value, AsyncIterator) else value)


def _as_answer(value: object) -> str | None:
    """A stream's pieces are joined, and a framework's typed output is judged as its JSON."""
    if isinstance(value, Iterator):
        return "".join(_as_answer(piece) or "" for piece in value)
    try:
        return value if isinstance(value, str | None) else to_json(value).decode()
    except ValueError:
        problem = (
            f"The agent returned a {type(value).__name__}. Return the answer alone, as text or what JSON can hold."
        )
        raise TypeError(problem) from None


def _causes(error: BaseException, depth: int) -> Iterator[BaseException]:
    """Frameworks wrap what a tool raises in errors of their own."""
    yield error
    inner = error.exceptions if isinstance(error, BaseExceptionGroup) else [error.__cause__ or error.__context__]
    for each in filter(None, inner) if depth else ():
        yield from _causes(each, depth - 1)


def _outage(reason: str) -> ServiceError:
    return ServiceError(Fault.TRANSIENT, f"The agent reported an outage: {excerpt(scrub(reason)) or 'no reason given'}")


async def _run_command(
    command: Command, question: Question, endpoint: Endpoint, seconds: float, is_waiting: Callable[[], bool]
) -> AgentResult:
    """Its streams are files, so that nothing waits for a pipe that a child of its own has kept open."""
    addresses = dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), endpoint.base_url)
    variables = {"OPENAI_AGENTS_DISABLE_TRACING": "1", **os.environ, **addresses, "OPENAI_API_KEY": endpoint.api_key}
    variables = {name: value for name, value in variables.items() if not name.startswith("TGRPO_REDIS_")}
    with tempfile.TemporaryFile() as asked, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
        asked.write(json.dumps(question.model_dump() | {"messages": question.openai_messages}).encode() + b"\n")
        asked.seek(0)
        try:
            process = subprocess.Popen(  # noqa: ASYNC220 - it returns at once
                command.arguments, stdin=asked, stdout=out, stderr=errors, env=variables, start_new_session=True
            )
        except OSError as error:
            fault = Fault.FATAL if isinstance(error, FileNotFoundError | PermissionError) else Fault.TRANSIENT
            raise ServiceError(fault, f"agent.command cannot be started: {error}") from error
        try:
            while (status := process.poll()) is None and seconds > 0:
                started = time.monotonic()
                await asyncio.sleep(TICK_SECONDS)
                seconds -= 0 if is_waiting() else time.monotonic() - started
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, _KILL)  # with all that it started
            process.wait()
        printed, told = _end_of(out, _LONGEST_ANSWER_BYTES + 1), _end_of(errors, 4 * _KEPT_CHARS)
    if status == UNAVAILABLE_STATUS:
        raise _outage(told[-200:])
    if status is None:
        return AgentResult(failure=Finish.TIMEOUT, output=f"{printed}\n{told}")
    if status or len(printed) > _LONGEST_ANSWER_BYTES:
        ending = f"It exited with status {status}." if status else "It printed over 1 MB as its answer."
        return AgentResult(None, Finish.AGENT_ERROR, f"{told}\n{ending}", printed)
    return AgentResult(printed.strip() or None, output=told)


def _end_of(file: IO[bytes], size: int) -> str:
    file.seek(max(file.seek(0, os.SEEK_END) - size, 0))
    return file.read().decode(errors="replace")
