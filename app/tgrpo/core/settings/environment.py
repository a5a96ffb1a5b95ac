"""The environment: where services are, and their keys. Each process reads its own; none of it enters Redis."""

import io
import os
import re
import threading
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from dotenv import dotenv_values
from dotenv.parser import parse_stream
from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from tgrpo.core.errors import InputError
from tgrpo.core.files import MEGABYTE, read_text
from tgrpo.core.scrubbing import guard_secrets
from tgrpo.core.settings.config import JudgeBackend
from tgrpo.core.text import suggestion

# Libraries read these themselves, and only in upper case.
_OTHERS_PREFIXES = ("HF_", "PYTRIO_", "TINKER_", "SWANLAB_", "WANDB_", "MODELSCOPE_")


def _address(value: str, schemes: tuple[str, ...] = ("http", "https")) -> str:
    try:
        parts = urlsplit(value)
        usable = parts.scheme in schemes and (parts.hostname or parts.scheme == "unix") and parts.port != 0
    except ValueError:
        usable = False
    if value and not usable:
        raise ValueError(f"write a full address that starts with {schemes[0]}://")
    return value


def _key(value: SecretStr) -> SecretStr:
    key = value.get_secret_value().strip()
    if not re.fullmatch(r"[!-~]*", key):
        raise ValueError("a key holds no spaces or non-ASCII characters. Paste it again")
    return SecretStr(key)


Url = Annotated[str, AfterValidator(lambda value: _address(value.strip()))]
Proxy = Annotated[str, AfterValidator(lambda url: _address(f"http://{url}" if url and "://" not in url else url))]
RedisUrl = Annotated[str, AfterValidator(lambda value: _address(value, ("redis", "rediss", "unix")))]
Key = Annotated[SecretStr, AfterValidator(_key)]
PerMinute = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_NONE = SecretStr("")


class Environment(BaseSettings):
    """The variables that this process reads, checked."""

    model_config = SettingsConfigDict(frozen=True, env_ignore_empty=True, extra="ignore")

    pytrio_api_key: Key = _NONE
    tinker_api_key: Key = _NONE
    swanlab_api_key: Key = _NONE

    tournament_judge_backend: JudgeBackend | None = None
    tournament_judge_api_url: Url = ""
    tournament_judge_model_name: str = ""
    tournament_judge_api_key: Key = _NONE
    tournament_judge_long_context: bool = False
    tgrpo_judge_proxy: Proxy = ""

    openai_api_key: Key = _NONE
    openai_base_url: Url = "https://api.openai.com/v1"
    openrouter_api_key: Key = _NONE
    openrouter_base_url: Url = "https://openrouter.ai/api/v1"

    race_judge_api_url: Url = "https://api.deepseek.com/v1/responses"
    race_judge_model_name: str = ""
    race_judge_api_key: Key = _NONE

    tgrpo_server_url: Url = ""
    tgrpo_server_api_key: Key = _NONE

    deepseek_api_key: Key = _NONE
    deepseek_search_url: Url = "https://api.deepseek.com/v1/tools/search"
    deepseek_search_proxy: Proxy = ""
    serper_api_key: Key = _NONE
    tgrpo_serper_url: Url = "https://google.serper.dev/search"
    tgrpo_serper_proxy: Proxy = ""
    tgrpo_searxng_url: Url = ""
    tgrpo_searxng_proxy: Proxy = ""
    s2_api_key: Key = _NONE
    tgrpo_scholar_url: Url = "https://api.semanticscholar.org/graph/v1"
    tgrpo_scholar_proxy: Proxy = ""

    jina_api_key: Key = _NONE
    jina_reader_base_url: Url = "https://r.jina.ai"
    jina_reader_proxy: Proxy = ""
    jina_reader_https_proxy: Proxy = ""  # this and the next are the recipe's other names for it
    jina_https_proxy: Proxy = ""
    jina_rate_limit_rpm: PerMinute | None = None

    tgrpo_judge_rpm: PerMinute = 0
    tgrpo_evaluator_rpm: PerMinute = 0
    tgrpo_search_rpm: PerMinute = 0
    tgrpo_scholar_rpm: PerMinute = 60
    tgrpo_sampler_rpm: PerMinute = 0

    tgrpo_mcp_config: str = ""
    tgrpo_serve_api_key: Key = _NONE
    tgrpo_view_key: Key = _NONE
    tgrpo_setting_variables: str = ""  # those that ${NAME} may read in settings that were written elsewhere

    tgrpo_redis_url: RedisUrl = ""
    tgrpo_redis_password: Key = _NONE
    tgrpo_redis_port: Annotated[int, Field(ge=1, le=65535)] = 6380
    tgrpo_metrics_port: Annotated[int, Field(ge=0, le=65535)] | None = None
    tgrpo_metrics_host: str = "127.0.0.1"
    tgrpo_data_url: Url = ""
    tgrpo_model_hub: Annotated[Literal["huggingface", "modelscope"], BeforeValidator(str.lower)] = "huggingface"
    tgrpo_trust_remote_code: str = ""  # the models whose own code may run in this process
    tgrpo_log_format: Annotated[Literal["text", "json"], BeforeValidator(str.lower)] = "text"
    tgrpo_test_data: str = ""

    @property
    def judge_backend(self) -> str:
        """The kind of judge that the variables name. An address for chat completions needs no backend beside it."""
        path = urlsplit(self.tournament_judge_api_url).path.rstrip("/")
        is_chat = re.search(r"/(completions|responses|openai|v\d\w*)$", path)
        return self.tournament_judge_backend or ("chat" if is_chat else "jev")

    def judge_access(self, backend: str | None) -> tuple[str, SecretStr]:
        """Returns the judge's address and key.

        At OpenAI's or OpenRouter's address, their usual key variable will do.
        """
        vendors = {
            "openai": (self.openai_base_url, self.openai_api_key),
            "openrouter": (self.openrouter_base_url, self.openrouter_api_key),
        }
        if backend in vendors:
            return vendors[backend]
        url, key = self.tournament_judge_api_url, self.tournament_judge_api_key
        usual = (theirs for base, theirs in vendors.values() if urlsplit(base)[:2] == urlsplit(url)[:2])
        return url, key if key.get_secret_value() else next(usual, key)

    def with_server(self, url: str) -> "Environment":
        """Returns this with the address that --server gave."""
        try:
            return self.model_copy(update={"tgrpo_server_url": _address(url.strip())})
        except ValueError as error:
            raise InputError(f"--server: {error}.") from None

    def rate_limits(self) -> dict[str, float]:
        """Returns the requests a minute that each service allows. 0 is no limit."""
        jina = 500 if bearer(self.jina_api_key) else 20
        return {
            "reader": jina if self.jina_rate_limit_rpm is None else self.jina_rate_limit_rpm,
            "judge": self.tgrpo_judge_rpm,
            "evaluator": self.tgrpo_evaluator_rpm,
            "search": self.tgrpo_search_rpm,
            "scholar": self.tgrpo_scholar_rpm,
            "sampler": self.tgrpo_sampler_rpm,
        }


def bearer(key: SecretStr) -> dict[str, str]:
    """Returns the header for a key. As in the recipe, the key EMPTY means that the service wants none."""
    value = key.get_secret_value()
    return {} if value.upper() in ("", "EMPTY") else {"Authorization": f"Bearer {value}"}


_from_dotenv: dict[str, str] = {}  # what earlier loads put in this process's variables
_loading = threading.Lock()


def load_environment(file: Path = Path(".env")) -> Environment:
    """Adds `file` to this process's variables, where the SDKs look too, and reads them. Variables already set win."""
    with _loading:
        return _load(file)


def _load(file: Path) -> Environment:
    known = [name.upper() for name in Environment.model_fields]
    from_file = read_dotenv(file) if file.is_file() else {}
    earlier = {name for name, value in _from_dotenv.items() if os.environ.get(_as_stored(name)) == _as_stored(value)}
    present = {name.upper() for name, value in os.environ.items() if value and name not in earlier}
    _from_dotenv.clear()
    for name, value in from_file.items():
        if value and name.upper() not in present:
            recognised = name.upper() in known or name.upper().startswith(_OTHERS_PREFIXES)
            _from_dotenv[name.upper() if recognised else name] = value
    os.environ.update({_as_stored(name): _as_stored(value) for name, value in _from_dotenv.items()})
    for name in earlier - set(_from_dotenv):  # a notebook's next call sees an edited file
        del os.environ[_as_stored(name)]
    for name, value in os.environ.items():
        guard_secrets(name, value, is_ours=name.upper() in known or name.upper().startswith(_OTHERS_PREFIXES))

    written = {name.upper() for name in from_file}
    for name in sorted((present | written) - set(known)):
        where = file if name in written else "the environment"
        if name.startswith("TGRPO_"):
            raise InputError(f"{where}: unknown variable {name}.{suggestion(name, known)}")
        if name in written and (hint := suggestion(name, set(known) - present - written, cutoff=0.92)):
            raise InputError(f"{where}: unknown variable {name}.{hint}")
    try:
        return Environment.model_validate({name.lower(): value for name, value in _from_dotenv.items()})
    except ValidationError as error:  # its own text would show the values
        lines = (f"{str(p['loc'][0]).upper()}: {p['msg'].removeprefix('Value error, ')}." for p in error.errors())
        raise InputError("\n".join(lines)) from None


def _as_stored(text: str) -> str:
    """Returns text as os.environ holds its UTF-8 bytes, which differs from the text itself under an ASCII locale."""
    return os.fsdecode(text.encode())


def read_dotenv(file: Path) -> dict[str, str]:
    text = read_text(file, MEGABYTE)
    for binding in parse_stream(io.StringIO(text)):
        if binding.error or (binding.key and binding.value is None) or "\0" in binding.original.string:
            statement = binding.original.string
            line = binding.original.line + statement[: len(statement) - len(statement.lstrip())].count("\n")
            raise InputError(f"{file}, line {line}: write NAME=value, and close any quote.")
    return {name: value or "" for name, value in dotenv_values(stream=io.StringIO(text)).items()}
