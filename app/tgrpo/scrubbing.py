"""Keeps this process's keys and passwords out of the text that it logs, stores or sends."""

import re
from urllib.parse import unquote

_SECRET_NAME = re.compile(r"(API_KEY|TOKEN|PASSWORD)$", re.IGNORECASE)
_ADDRESS_NAME = re.compile(r"(URL|PROXY)$", re.IGNORECASE)
_secrets: set[str] = set()


def guard_secrets(name: str, value: str) -> None:
    """Makes `scrub` hide what is secret in a variable: a key's value, or the password in an address."""
    found = {value.strip()} if _SECRET_NAME.search(name) else set()
    if _ADDRESS_NAME.search(name) and (login := re.match(r"(?:\w+://)?[^:/@]*:([^@]+)@", value)):
        found |= {login[1], unquote(login[1])}
    _secrets.update(secret for secret in found if len(secret) >= 8)  # a shorter one would blank out ordinary words


def scrub(text: str) -> str:
    """Returns `text` without this process's keys and passwords."""
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, "[hidden]")
    return text
