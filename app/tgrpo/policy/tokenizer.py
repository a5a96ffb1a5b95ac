"""The policy's tokenizer and chat template.

Read with `tokenizers` and Jinja directly, because importing transformers' tokenizers imports torch wherever it is
installed: that would cost every process seconds and some 300 MB.
"""

import re
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, NoReturn

import jinja2.ext
import jinja2.sandbox
import orjson
import tokenizers

from tgrpo.errors import InputError
from tgrpo.records import Message
from tgrpo.text import excerpt

_FILES = ["tokenizer*", "*token*.json", "chat_template.jinja", "config.json", "generation_config.json"]
_OLD_STYLE_FILES = ["vocab.*", "merges.txt", "*.model"]
_NO_TEMPLATE = "{% for m in messages %}{{ m.role | capitalize }}: {{ m.content }}\n\n{% endfor %}Assistant:\n"
_GENERATION_TAG = re.compile(r"({%-?\s*)(end)?generation(\s*-?%})")  # marks spans for other trainers; renders nothing


class Tokenizer:
    def __init__(self, folder: Path) -> None:
        settings = _json(folder / "special_tokens_map.json") | _json(folder / "tokenizer_config.json")
        self._backend = _backend(folder)
        self._backend.no_truncation()
        self._backend.no_padding()
        self._named = {
            name: value["content"] if isinstance(value, dict) else value
            for name, value in settings.items()
            if name.endswith("_token") and isinstance(value, dict | str)
        }
        self._template = _compile(_template_source(folder, settings))

        named_end = self._backend.token_to_id(self._named.get("eos_token", ""))
        model = _json(folder / "config.json") | _json(folder / "generation_config.json")
        self._padded_size = int(model.get("text_config", model).get("vocab_size") or 0)  # any of these can be sampled
        configured = model.get("eos_token_id")
        ends = [named_end, *(configured if isinstance(configured, list) else [configured])]
        if not (known := [token for token in ends if token is not None]):
            raise ValueError("it names no end-of-sequence token")
        self.end_token: int = known[0]
        self.end_tokens: frozenset[int] = frozenset(known)

        added = self._backend.get_added_tokens_decoder().values()
        markup = {token.content for token in added if token.special or token.content.startswith(("<", "["))}
        starts = (f"{re.escape(text[0])}(?={re.escape(text[1:])})" for text in sorted(markup) if len(text) > 1)
        self._markup = re.compile("|".join(starts) or "(?!)")

    def __len__(self) -> int:
        return max(int(self._backend.get_vocab_size()), self._padded_size)

    def render(self, system: str, conversation: Sequence[Message]) -> str:
        messages = [{"role": message.role, "content": self.defuse(message.content)} for message in conversation]
        if messages[0]["role"] == "system":
            system = f"{system}\n\n{messages.pop(0)['content']}".strip()
        try:
            return self._chat([{"role": "system", "content": system}, *messages] if system else messages)
        except jinja2.TemplateError:  # some templates refuse a system message
            return self._chat([messages[0] | {"content": f"{system}\n\n{messages[0]['content']}"}, *messages[1:]])

    def _chat(self, messages: list[dict[str, str]]) -> str:
        return self._template.render(messages=messages, add_generation_prompt=True, tools=None, **self._named)

    def encode(self, text: str) -> list[int]:
        return list(self._backend.encode_batch_fast([text], add_special_tokens=False)[0].ids)  # skips the offsets

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._backend.decode(list(tokens), skip_special_tokens=False))

    def defuse(self, text: str) -> str:
        return self._markup.sub(r"\g<0> ", text)


@lru_cache(maxsize=4)
def load_tokenizer(name: str, hub: str = "huggingface") -> Tokenizer:
    """From a folder, from either hub's cache, or else downloaded from `hub`."""
    try:
        return Tokenizer(Path(name) if Path(name).is_dir() else _cached(name) or _download(name, hub))
    except Exception as error:  # the hubs and the Rust parser share no narrower class
        raise InputError(
            f"The tokenizer of {name} cannot be loaded ({excerpt(str(error), 160)}). Check --base-model, or point "
            "policy.tokenizer at a folder. Where Hugging Face is out of reach, set TGRPO_MODEL_HUB=modelscope."
        ) from None


def _cached(name: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    found = [try_to_load_from_cache(name, file) for file in ("tokenizer.json", "tokenizer_config.json")]
    if isinstance(found[0], str) and isinstance(found[1], str):
        return Path(found[0]).parent
    import modelscope

    try:  # where the Trio SDK keeps the tokenizers that it has used
        folder = Path(modelscope.snapshot_download(name, local_files_only=True))
    except Exception:
        return None
    return folder if (folder / "tokenizer.json").is_file() else None


def _download(name: str, hub: str) -> Path:
    if hub == "modelscope":
        from modelscope import snapshot_download
    else:
        from huggingface_hub import snapshot_download
    return Path(snapshot_download(name, allow_patterns=_FILES + _OLD_STYLE_FILES))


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
    source = settings.get("chat_template") or _NO_TEMPLATE
    return str(source if isinstance(source, str) else {item["name"]: item["template"] for item in source}["default"])


def _compile(source: str) -> jinja2.Template:
    def refuse(message: str) -> NoReturn:
        raise jinja2.TemplateError(message)

    sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[jinja2.ext.loopcontrols]
    )
    sandbox.globals.update(raise_exception=refuse, strftime_now=lambda form: datetime.now().astimezone().strftime(form))
    return sandbox.from_string(
        _GENERATION_TAG.sub(lambda tag: tag[1] + ("endif" if tag[2] else "if true") + tag[3], source)
    )
