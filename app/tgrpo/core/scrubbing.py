"""Keeps this process's keys and passwords out of the text that it logs, stores or sends."""

import re
from urllib.parse import unquote

_SECRET_NAME = re.compile(r"(API_KEY|TOKEN|PASSWORD)$", re.IGNORECASE)
_ADDRESS_NAME = re.compile(r"(URL|PROXY)$", re.IGNORECASE)
_NO_WORD = re.compile(r"(?=.*[\d_-])(?=.*[A-Za-z])\S{16,}")
_secrets: set[str] = set()

# These match a name's words, in lower case and joined by "_".
_NAMES_A_SECRET = re.compile(
    r"(token|pass(word|wd|phrase)s?|secrets?|authorization|(^|_)(pwd|cookie|bearer|jwt)"
    r"|(api|access|secret|private|auth|account|licen[cs]e|subscription)_?(key|token)s?)(_\d+|_value)?$"
)
_MAY_NAME_A_SECRET = re.compile(r"(^|_)(key|auth|pass|pat|sig|signature|secrets?|credentials?)(_|$)")
_NAMES_NO_SECRET = re.compile(
    r"(^|_)(max|min|num|per|bos|eos|eot|pad|unk|sep|cls|mask|stop|start|end|think|page)_token$|cache_key$"
)
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+=:%-][\w+=:%/.-]{15,}")
_SCHEME_AND_TOKEN = re.compile(r"Bearer \S{12,}")
_LOGIN = re.compile(r"://[^\s:/@]*:([^\s/@]+)@")
_PARAMETER = re.compile(r"(?:^|[?&; ])([\w.-]{1,60})=([^\s&;#]+)")


def is_secret(name: str, value: str) -> bool:
    """Returns whether a value looks like a secret, under a name such as `apiKey` or `plugins.wiki.password`."""
    words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", name).lower()
    if value.strip().upper() in ("", "EMPTY", "NONE") or _NAMES_NO_SECRET.search(words):
        return False
    is_random = _MAY_NAME_A_SECRET.search(words) and _RANDOM.fullmatch(value)
    return bool(_NAMES_A_SECRET.search(words) or is_random or _SCHEME_AND_TOKEN.fullmatch(value))


def secrets_in_addresses(text: str) -> list[str]:
    """Returns the passwords, tokens and signatures in a URL or a connection string."""
    return [*_LOGIN.findall(text), *(value for name, value in _PARAMETER.findall(text) if is_secret(name, value))]


def guard_secrets(name: str, value: str, *, is_ours: bool = True) -> None:
    """Makes `scrub` hide what is secret in a variable: a key's value, or the password in an address.

    Another program's variable may be a plugin's key, so it is hidden too, but only if it cannot be an ordinary word.
    """
    found = {value.strip()} if _SECRET_NAME.search(name) else set()
    if _ADDRESS_NAME.search(name) and (login := re.match(r"(?:\w+://)?[^:/@]*:([^@]+)@", value)):
        found |= {login[1], unquote(login[1])}
    _secrets.update(secret for secret in found if (len(secret) >= 8 if is_ours else _NO_WORD.fullmatch(secret)))


def scrub(text: str, within: str | None = None) -> str:
    """Returns `text` without this process's keys and passwords, or without only those that `within` holds."""
    for secret in sorted(_secrets, key=len, reverse=True):
        if within is None or secret in within:
            text = text.replace(secret, "[hidden]")
    return text
