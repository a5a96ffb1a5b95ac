"""A rollout's tokens as text, from the spellings that its journal keeps."""

from collections.abc import Sequence
from typing import Any

import orjson
import tokenizers

from tgrpo.core.records import Rollout
from tgrpo.runtime.journal import Journal

_CONTEXT, _LONGEST_CHARACTER = 3, 8  # tokens


def token_rows(journal: Journal, rollout: Rollout) -> dict[str, Any]:
    """Returns each call's new prompt tokens and its sampled ones. A run of an earlier release has only their ids."""
    ids = sorted(set[int]().union(*(ids for call in rollout.calls for ids in (call.prompt.tokens, call.sampled))))
    known = "SELECT id, spelling FROM tokens WHERE spelling IS NOT NULL AND id IN (SELECT value FROM json_each(?))"
    spellings, described = dict(journal.rows(known, orjson.dumps(ids).decode())), journal.fact("decoder")
    model = {"type": "WordLevel", "vocab": {}, "unk_token": ""}
    whole = orjson.dumps({"model": model, "decoder": orjson.loads(described or "null")}).decode()
    decoder, calls = tokenizers.Tokenizer.from_str(whole).decoder, []
    for call in rollout.calls:
        texts = _texts([spellings.get(token, f"⟨{token}⟩") for token in (*call.prompt.tokens, *call.sampled)], decoder)
        size, logprobs = len(call.prompt.tokens), [round(value, 3) for value in call.logprobs]
        calls.append(
            {"continues": call.continues, "prompt": texts[:size], "sampled": texts[size:], "logprobs": logprobs}
        )
    return {"model_calls": calls, "has_texts": bool(spellings) or not ids}


def _texts(spelled: Sequence[str], decoder: Any) -> list[str]:
    """Returns what each token adds to the text. Of several tokens that make up one character, the last has it."""
    if decoder is None:
        return list(spelled)
    texts, whole_at = [], [0]  # the places where no character is split
    for end in range(1, len(spelled) + 1):
        start = whole_at[max(len(whole_at) - _CONTEXT, 0)]  # a decoder may drop the first token's space
        before, now = (decoder.decode(list(spelled[start:stop])) for stop in (whole_at[-1], end))
        is_split = now.endswith("\ufffd") and end - whole_at[-1] < _LONGEST_CHARACTER and end < len(spelled)
        texts.append("" if is_split else now[len(before) :])
        whole_at += [] if is_split else [end]
    return texts
