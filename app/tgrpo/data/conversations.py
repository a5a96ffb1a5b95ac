"""Conversations, in OpenAI's layout or ShareGPT's."""

from collections.abc import Sequence

from tgrpo.core.errors import InputError
from tgrpo.core.records import Message
from tgrpo.data.values import as_object

_ROLES = {"human": "user", "gpt": "assistant", "bot": "assistant", "model": "assistant", "developer": "system"}


def is_conversation(value: object) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def text_of(message: object, where: str) -> str:
    """Returns what a message says, whether its content is a text or a list of parts."""
    fields = as_object(message)
    content = fields.get("content", fields.get("value")) or ""
    if isinstance(content, list):
        parts = [part if isinstance(part, str) else as_object(part).get("text") for part in content]
        content = "".join(parts) if all(isinstance(part, str) for part in parts) else None  # type: ignore[arg-type]
    if not fields or not isinstance(content, str):
        raise InputError(f'{where}: each message needs a "role", and a "content" of text alone.')
    return content


def messages_from(items: Sequence[object], where: str) -> list[Message]:
    messages = []
    for item in items:
        fields = as_object(item)
        role = str(fields.get("role", fields.get("from"))).strip().lower()
        if (role := _ROLES.get(role, role)) not in ("system", "user", "assistant"):
            raise InputError(
                f'{where}: each message needs a "role" of system, user or assistant, and a text "content".'
            )
        messages.append(Message.model_validate({"role": role, "content": text_of(item, where)}))
    return messages


def as_query(messages: Sequence[Message]) -> str:
    """Returns a conversation as a judge is shown it."""
    if len(messages) == 1:
        return messages[0].content.strip()
    return "\n\n".join(f"{message.role}: {message.content}" for message in messages).strip()
