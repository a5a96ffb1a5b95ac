"""A client for OpenAI-compatible endpoints: chat completions, or Responses."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from tgrpo.core.errors import Fault, ServiceError, TooLong
from tgrpo.core.log import log
from tgrpo.core.text import excerpt
from tgrpo.models.chat.replies import ChatReply, read_completion, read_response
from tgrpo.models.chat.requests import ChatModel, ChatRequest, changes_for, describe_change
from tgrpo.models.chat.thinking import how_to_think_less
from tgrpo.models.replies import ReplyText
from tgrpo.runtime.calls import estimate_for, paid_call, record
from tgrpo.runtime.http import Endpoint, Reply

T = TypeVar("T")
# At temperature 0 the same prompt would get the same unusable reply, so each further try adds one of these.
_REMINDERS = (
    "Reply in exactly the form that the instructions ask for, and with nothing else.",
    "An earlier reply could not be read. Decide once, and write only the form that the instructions ask for.",
    "Write no explanation and no alternatives. Begin your reply with the form that the instructions ask for.",
)


def _filled_window(request: ChatRequest, reply: ChatReply) -> bool:
    """Returns whether a reply was cut off before its own limit, as when the prompt leaves it no room."""
    return 0 < reply.usage.output_tokens < request.max_tokens and reply.usage.input_tokens > 500


class Chat:
    """Asks one model. A reply that was cut off, failed, or rests on a shortened prompt is never parsed."""

    def __init__(self, service: str, endpoint: Endpoint, model: ChatModel) -> None:
        """`service` is the name that spend is counted under, and that of the model's section of the config."""
        self._service, self._endpoint, self._model = service, endpoint, model
        self._changes: set[str] = set()  # to requests, that this server has been seen to need

    async def ask(self, request: ChatRequest, parse: Callable[[ChatReply], T], *, may_be_cut: bool = False) -> T:
        """Returns the parsed reply. If `parse` raises ValueError, the model is asked again with a reminder."""
        problem = ""
        for reminder in ("", *_REMINDERS):
            asked = replace(request, user=f"{request.user}\n\n{reminder}") if reminder else request
            attempt = partial(self._attempt, asked, may_be_cut)
            estimate = estimate_for(asked.whole, output_tokens=asked.max_tokens)
            reply = await paid_call(self._service, attempt, estimate, (self._model.url, self._model.name))
            # Some servers file a whole reply under reasoning. It counts only if it ends on a result.
            if not (reply.text.strip() or may_be_cut) and reply.reasoning.rstrip("` \n").endswith(("}", "</text>")):
                reply = replace(reply, text=reply.reasoning)
            try:
                return parse(replace(reply, text=ReplyText(reply.text, request.user)))
            except ValueError as error:
                problem = f"{excerpt(str(error))}: {excerpt(reply.text) or '(empty)'}"
        tries = 1 + len(_REMINDERS)
        raise ServiceError(Fault.REJECTED, f"{self._endpoint.name} was asked in {tries} ways, and gave {problem}")

    async def _attempt(self, request: ChatRequest, may_be_cut: bool) -> ChatReply:
        sent, name = await self._post(request), self._endpoint.name
        reply = (read_response if self._model.uses_responses else read_completion)(sent.json)
        if 200 <= sent.status < 300 or reply.usage.output_tokens:  # a reply that failed halfway is billed too
            record(self._service, reply.usage)
        self._check(sent)
        if reply.ending == "failed":
            raise ServiceError(Fault.TRANSIENT, f"{name} failed before it finished a reply: {excerpt(sent.text)}")
        if reply.ending == "refused":
            raise ServiceError(Fault.REJECTED, f"{name} declined to answer: {excerpt(sent.text)}")
        if reply.rests_on_less_than(request.whole):
            window, size = reply.usage.input_tokens, len(request.whole.encode())
            raise TooLong(
                Fault.MISCONFIGURED,
                f"{name} read only {window:,} tokens of a prompt of {size:,} bytes, so its reply does not count. "
                f"Its window seems to be {window} tokens. Widen it (in Ollama, OLLAMA_CONTEXT_LENGTH).",
            )
        if reply.ending == "cut" and not may_be_cut:
            error = TooLong if _filled_window(request, reply) else ServiceError
            raise error(Fault.MISCONFIGURED, self.cut_off(request, reply))
        return reply

    def _check(self, sent: Reply) -> None:
        try:
            self._endpoint.check(sent)
        except ServiceError as error:
            if sent.status in (400, 422) and self._service != "sampler":
                setting, extra = f"{self._service}.extra_body", self._model.extra_body or {}
                if named := [name for name in extra if extra[name] is not None and name in sent.complaint]:
                    error.args = (f"{error} Leave that field out with --set {setting}.{named[0]}=null.",)
                elif "param" in sent.complaint.lower():
                    error.args = (f"{error} To set or remove a field of the request, use {setting}.",)
            raise

    def cut_off(self, request: ChatRequest, reply: ChatReply) -> str:
        """Returns what to tell the user of a reply that its limit cut off."""
        section, window = self._service, ""
        if _filled_window(request, reply):
            window = f" It stopped after {reply.usage.output_tokens}, so its window may be full: widen it."
        return (
            f"{self._endpoint.name} gave an unfinished reply (the limit is {request.max_tokens} tokens). "
            f"Raise it with --set {section}.max_output_tokens={4 * request.max_tokens}."
            f"{how_to_think_less(self._model, section, self._changes)}{window}"
        )

    async def _post(self, request: ChatRequest) -> Reply:
        """Sends a request, and adapts it for as long as the server rejects a field. What works is remembered."""

        def shaped(changes: set[str]) -> tuple[str, object]:
            return self._model.address(changes), self._model.body(request, changes)

        changes = set(self._changes)
        while True:
            url, body = shaped(changes)
            reply = await self._endpoint.send(url, body=body)
            if reply.status == 200 and (new := changes - self._changes):
                log.warning(f"{self._endpoint.name} {', and '.join(map(describe_change, sorted(new)))}.")
                self._changes |= new
            if not (untried := [name for name in changes_for(reply) if shaped(changes | {name}) != (url, body)]):
                return reply
            changes.add(untried[0])
