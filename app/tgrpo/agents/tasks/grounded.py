"""GRACE's task: quote the evidence and answer, or say that the passages are not enough."""

import re
from collections.abc import Sequence

from tgrpo.agents.tasks.base import Task
from tgrpo.core.records import Entry, Message, Question
from tgrpo.models.tags import after_thinking

REFUSAL = "I don't know."
SYSTEM_PROMPT = f"""\
Answer the question from the references alone.
If they are enough, copy the supporting sentences exactly: <evidence>sentences</evidence><answer>short answer</answer>
If they are not, do not guess: <llm>what is missing</llm><answer>{REFUSAL}</answer>"""
_OUTPUT_TAG = re.compile(r"</?(?:evidence|llm|answer)>")
_ANY_TAG = re.compile(r"<(?=/?(?:evidence|llm|answer|think|ref|question)>)", re.IGNORECASE)


def conversation(question: Question) -> list[Message]:
    parts = [*(("ref", passage) for passage in question.passages), ("question", question.query)]
    return [
        Message(role="user", content="\n".join(f"<{tag}>{_ANY_TAG.sub('< ', text)}</{tag}>" for tag, text in parts))
    ]


def read_response(response: Sequence[Message], opening: str, tools: Sequence[str] = ()) -> Entry:
    """Reads exactly one answer block and one path block, side by side in either order. Stray text is allowed."""
    text = after_thinking(response, opening)
    tags, between = _OUTPUT_TAG.findall(text), _OUTPUT_TAG.split(text)
    if len(tags) != 4 or any(tags[close] != f"</{tags[close - 1][1:]}" for close in (1, 3)):
        return Entry(format="broken_tags" if tags else "no_answer")
    blocks = {tags[0]: between[1].strip(), tags[2]: between[3].strip()}
    if len(blocks) != 2 or "<answer>" not in blocks:
        return Entry(format="wrong_blocks")
    return Entry(answer=blocks["<answer>"], quote=blocks.get("<evidence>"))


def ideal_response(question: Question) -> str:
    """Returns the response that a warm start teaches for a question."""
    if not question.evidence:
        return f"<llm>The references do not say.</llm><answer>{REFUSAL}</answer>"
    quote, answer = (_ANY_TAG.sub("< ", text) for text in (" ".join(question.evidence), question.answers[0]))
    return f"<evidence>{quote}</evidence><answer>{answer}</answer>"


GROUNDED = Task(SYSTEM_PROMPT, read_response, conversation=conversation)
