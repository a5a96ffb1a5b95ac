"""Logged conversations in OpenAI's form, to and from rollouts, for a warm start."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from tgrpo.core.records import Message, ModelCall, Rollout, Weights

if TYPE_CHECKING:
    from tgrpo.models.native.renderer import NativeRenderer, Tools


def replay(
    renderer: "NativeRenderer", messages: Sequence[Message], tools: "Tools", untrained: Collection[int] = ()
) -> Rollout:
    """Returns the rollout in which the policy wrote each assistant's message, other than those at `untrained`."""
    calls, start = list[ModelCall](), 0
    turns = renderer.in_call_order(messages)
    context = [messages[number] for number in untrained]
    for number, reply in enumerate(turns):
        if reply.role != "assistant" or number == start or any(reply is message for message in context):
            continue
        new = turns[start:number]
        prompt = (
            renderer.extend(calls[-1].reply, calls[-1].sampled[-1], new, tools)
            if calls
            else renderer.render(new, tools)
        )
        continues = len(calls) - 1 if calls else None
        calls.append(ModelCall(continues=continues, prompt=prompt, sampled=renderer.as_sampled(reply), reply=reply))
        start = number + 1
    return Rollout(weights=Weights(), calls=calls)


def as_logged(rollout: Rollout) -> list[dict[str, Any]]:
    """Returns a conversation for each chain. A reply that the policy did not write in it has a weight of 0."""
    continued, rows, written = {call.continues for call in rollout.calls}, [], set[int]()
    for leaf in (index for index in range(len(rollout.calls)) if index not in continued):
        messages = []
        for index in (path := rollout.path_to(leaf)):
            call = rollout.calls[index]
            messages += [_as_row(each, is_trained=False) for each in call.prompt.messages]
            messages.append(_as_row(call.reply, is_trained=index not in written))
        written.update(path)
        rows.append({"messages": messages, "tools": rollout.calls[path[0]].prompt.tools})
    return rows


def _as_row(message: Message, *, is_trained: bool) -> dict[str, Any]:
    row = message.in_openai_form() | ({"reasoning_content": message.reasoning} if message.reasoning else {})
    return row | ({"weight": 0} if message.role == "assistant" and not is_trained else {})
