"""The policy's tokenizer, with its end tokens and its chat template.

Read with `tokenizers` and Jinja directly, because importing transformers' tokenizers imports torch wherever it is
installed: that would cost every process seconds and some 300 MB.
"""

import copy
import re
from array import array
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any, cast

import orjson
import tokenizers

from tgrpo.core.errors import InputError
from tgrpo.core.records import Message
from tgrpo.core.text import excerpt
from tgrpo.models.chat_template import ChatTemplate
from tgrpo.models.saves import ADAPTER_CONFIG, base_named_by

_FILES = ["tokenizer*", "*token*.json", "chat_template.*", "config.json", "generation_config.json", ADAPTER_CONFIG]
_OLD_STYLE_FILES = ["vocab.*", "merges.txt", "*.model"]
_NO_TEMPLATE = (
    "{% for m in messages %}{{ m.role | capitalize }}: {{ m.content }}\n\n{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)


class Tokenizer:
    """Turns conversations and text into the policy's token ids, and back."""

    def __init__(self, folder: Path, model_folder: Path | None = None) -> None:
        """An adapter may have a tokenizer of its own. The model's configs are then in its base's folder."""
        self.model_folder = model_folder or folder
        settings = _json(folder / "special_tokens_map.json") | _json(folder / "tokenizer_config.json")
        self.folder, self._backend = folder, _backend(folder)
        self._backend.no_truncation()
        self._backend.no_padding()
        self._named = {
            name: value["content"] if isinstance(value, dict) else value
            for name, value in settings.items()
            if name.endswith("_token") and isinstance(value, dict | str)
        }
        self.template = ChatTemplate(_template_source(folder, settings) or self._plain_layout(settings), self._named)
        self.response_template: dict[str, Any] | None = settings.get("response_template")

        model = _json(self.model_folder / "config.json")
        configs = [_json(self.model_folder / "generation_config.json"), model, model.get("text_config") or {}]
        self._padded_size = max(int(config.get("vocab_size") or 0) for config in configs)  # any can be sampled

        added = self._backend.get_added_tokens_decoder()
        markup = {token.content for token in added.values() if token.special or token.content.startswith(("<", "["))}
        self._markup, self._control = _starts_of(markup), _starts_of({t.content for t in added.values() if t.special})

        openers = sorted(token.content for token in added.values() if token.special and not token.lstrip)
        self._turn_starts = re.compile(f"(?={'|'.join(map(re.escape, openers)) or '(?!)'})")
        self._encode_turn = lru_cache(maxsize=1024)(lambda text: array("i", self.encode(text)))

        ends = [self._backend.token_to_id(self._named.get("eos_token", ""))]
        for configured in (config.get("eos_token_id") for config in configs):
            ends += configured if isinstance(configured, list) else [configured]
        closing = self.encode(self.template.after_a_reply())[:1]  # what an instruction-tuned model really ends on
        ends += [token for token in closing if token in added and added[token].special]
        if not (known := [token for token in ends if token is not None]):
            raise ValueError("it names no end-of-sequence token")
        self.end_token: int = known[0]
        self.end_tokens: frozenset[int] = frozenset(known)

    def _plain_layout(self, settings: Mapping[str, Any]) -> str:
        """Returns a template for a model without one. It begins with the tokens that the tokenizer puts before text."""
        probe = self._backend.encode("a")
        leading = probe.ids[: [*probe.special_tokens_mask, 0].index(0)]  # up to the first that is not special
        start = self.decode(leading) or (self._named.get("bos_token", "") if settings.get("add_bos_token") else "")
        return f"{{% raw %}}{start}{{% endraw %}}{_NO_TEMPLATE}"

    def with_options(self, options: Mapping[str, Any], *, thinks: bool) -> "Tokenizer":
        """Returns this with further variables for its chat template. `thinks` turns thinking on unless they say."""
        changed = copy.copy(self)
        changed.template = ChatTemplate(self.template.source, self._named | dict(options), thinks=thinks)
        return changed

    def __len__(self) -> int:
        return max(int(self._backend.get_vocab_size()), self._padded_size)

    def render(self, system: str, conversation: Sequence[Message]) -> str:
        escaped = [
            message.model_copy(update={"content": self.escape_special_tokens(message.content)})
            for message in conversation
        ]
        return self.template.render(system, escaped)

    def encode(self, text: str) -> list[int]:
        return list(self._backend.encode_batch_fast([text], add_special_tokens=False)[0].ids)  # skips the offsets

    def encode_prompt(self, text: str) -> "array[int]":
        """Does the same, and remembers each turn. No token spans a special one, and prompts repeat their turns."""
        tokens = array("i")
        for turn in filter(None, self._turn_starts.split(text)):
            tokens += self._encode_turn(turn)
        return tokens

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._backend.decode(list(tokens), skip_special_tokens=False))

    def spelling(self, token: int) -> str | None:
        """Returns a token as the vocabulary has it, such as "Ġthe"."""
        return cast("str | None", self._backend.id_to_token(token))

    @property
    def decoder_json(self) -> str:
        """Describes what turns spellings into text."""
        return str(self._backend.decoder.__getstate__().decode()) if self._backend.decoder else "null"

    def escape_special_tokens(self, text: str) -> str:
        return self._markup.sub(r"\g<0> ", text)

    def escape_control_tokens(self, text: str) -> str:
        """Breaks up only the tokens that frame a turn, so that a system prompt can still speak of `<think>`."""
        return self._control.sub(r"\g<0> ", text)


def _starts_of(tokens: set[str]) -> re.Pattern[str]:
    starts = (f"{re.escape(text[0])}(?={re.escape(text[1:])})" for text in sorted(tokens) if len(text) > 1)
    return re.compile("|".join(starts) or "(?!)")


@lru_cache(maxsize=4)
def load_tokenizer(name: str, hub: str = "huggingface") -> Tokenizer:
    """Loads a tokenizer from a folder, or else from `hub` or its cache."""
    try:
        folder = _folder_of(name, hub)
        base = _folder_of(named, hub) if (named := base_named_by(folder)) else folder
        return Tokenizer(folder if any(folder.glob("tokenizer*")) else base, base)
    except InputError:
        raise
    except Exception as error:  # the hubs and the Rust parser share no narrower class
        raise InputError(
            f"The tokenizer of {name} cannot be loaded ({excerpt(str(error), 160)}). Check --base-model, or point "
            "policy.tokenizer at a folder. Where Hugging Face is out of reach, set TGRPO_MODEL_HUB=modelscope."
        ) from None


def _folder_of(name: str, hub: str) -> Path:
    """Returns the folder of a model's tokenizer. A complete copy in the cache is used without asking the hub."""
    if Path(name).is_dir():
        return Path(name)
    library = import_module("modelscope" if hub == "modelscope" else "huggingface_hub")
    snapshot = partial(library.snapshot_download, name, allow_patterns=_FILES + _OLD_STYLE_FILES)
    with suppress(OSError, ValueError):  # it is not cached
        folder = Path(snapshot(local_files_only=True))
        settings = _json(folder / "tokenizer_config.json")
        if settings and (folder / "tokenizer.json").is_file() and _template_source(folder, settings):
            return folder
    return Path(snapshot())


def _json(path: Path) -> dict[str, Any]:
    return dict(orjson.loads(path.read_bytes())) if path.is_file() else {}


def _backend(folder: Path) -> Any:
    if (folder / "tokenizer.json").is_file():
        return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    from transformers import AutoTokenizer  # converts the older formats

    return AutoTokenizer.from_pretrained(folder).backend_tokenizer


def _template_source(folder: Path, settings: dict[str, Any]) -> str:
    if (file := folder / "chat_template.jinja").is_file():
        return file.read_text(encoding="utf-8")
    source = settings.get("chat_template") or _json(folder / "chat_template.json").get("chat_template") or ""
    return str(source if isinstance(source, str) else {item["name"]: item["template"] for item in source}["default"])
