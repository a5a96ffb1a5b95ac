"""Which addresses may be sent to a hosted reader. Only the address is looked at: no name is resolved."""

import ipaddress
import re
import unicodedata
from urllib.parse import quote, unquote, urlsplit

from tgrpo.core.scrubbing import scrub, secrets_in_addresses
from tgrpo.tools.base import Unusable

_PRIVATE_DOMAINS = (
    *("localhost", "localdomain", "local", "internal", "intranet", "intra", "private", "corp", "home", "lan", "arpa"),
    *("test", "svc", "consul", "onion", "ts.net"),
    *("nip.io", "sslip.io", "xip.io", "localtest.me", "lvh.me"),  # public names for private numbers
)
_NUMBER = re.compile(r"\d+|0x[\da-f]*")
_WEB_TOKEN = re.compile(r"eyJ[\w-]{8,}\.[\w-]{8,}\.")


def web_address(url: str) -> str:
    """Returns a public `url` in a form that can only be a path under the reader's base address."""
    url = (url if "://" in url else f"https://{url}").partition("#")[0]
    try:
        parts = urlsplit(url)
        host = unicodedata.normalize("NFKC", parts.hostname or "").lower().removesuffix(".")
        usable = parts.scheme in ("http", "https") and re.fullmatch(r"[\w:-]+(\.[\w-]+)*", host) and parts.port != 0
    except ValueError:
        usable = False
    if not usable or len(url) > 2000 or re.search(r"/(\.|%2e){2}(/|\?|$)", url, re.IGNORECASE):
        raise Unusable("This is not a web address. Give one full URL.")
    plain = unquote(url)
    if "@" in parts.netloc or secrets_in_addresses(plain) or _WEB_TOKEN.search(plain) or scrub(plain) != plain:
        raise Unusable("This address holds a login or a token, so it was not read. Give a public address without it.")
    if not _is_public(host):
        raise Unusable("This is not a public web address, so it was not read. Give one full URL of a public page.")
    return quote(url, safe="%/:?&=@+,;$!*'()~")


def _is_public(host: str) -> bool:
    if not _NUMBER.fullmatch(host.rpartition(".")[2]):
        return "." in host and ":" not in host and not f".{host}".endswith(tuple(f".{d}" for d in _PRIVATE_DOMAINS))
    try:
        number = ipaddress.IPv4Address(host)
    except ValueError:  # another spelling of a number, such as 127.1
        return False
    return number.is_global and not number.is_multicast
