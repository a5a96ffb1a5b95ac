"""Keeps this process's keys and passwords out of the text that it logs, stores or sends."""

import re
from urllib.parse import unquote

_SECRET_NAME = re.compile(r"(API_KEY|TOKEN|PASSWORD)$", re.IGNORECASE)
_ADDRESS_NAME = re.compile(r"(URL|PROXY)$", re.IGNORECASE)
_NO_WORD = re.compile(r"(?=.*[\d_-])(?=.*[A-Za-z])\S{16,}")
_secrets: set[str] = set()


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
