"""Pinned, verified and atomic downloads."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import httpx
import tenacity

from tgrpo.core.errors import Stopped
from tgrpo.core.files import MAX_DATA_BYTES
from tgrpo.core.ownership import check_replaceable, write_output
from tgrpo.core.scrubbing import scrub


@dataclass(frozen=True)
class Download:
    """A file to fetch, and the checksum that it must have."""

    source: str  # under the base address
    blob_id: str  # git's id of the content


def blob_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False).hexdigest()


def fetch(download: Download, base: str, target: Path) -> bytes:
    """Returns the file's content. A good copy at `target` is kept; a bad download is never written."""
    if target.is_file() and blob_id(content := target.read_bytes()) == download.blob_id:
        return content
    url = f"{base.rstrip('/')}/{download.source}"
    content = get(url)
    if blob_id(content) != download.blob_id:
        raise Stopped(scrub(f"{url} is not the pinned file (git blob {download.blob_id}). Try another --base-url."))
    check_replaceable(target, lambda file: content.startswith(file.read_bytes()))  # a download that broke off
    write_output(target, content)
    return content


def get(url: str, advice: str = "Try again, or name a mirror with --base-url.") -> bytes:
    def is_transient(error: BaseException) -> bool:
        refused = isinstance(error, httpx.HTTPStatusError) and error.response.status_code < 500
        return isinstance(error, httpx.HTTPError) and not refused

    content = bytearray()
    try:
        retry, stop = tenacity.retry_if_exception(is_transient), tenacity.stop_after_attempt(3)
        for attempt in tenacity.Retrying(retry=retry, stop=stop, wait=tenacity.wait_exponential(0.5), reraise=True):
            with attempt, httpx.stream("GET", url, follow_redirects=True, timeout=60) as response:
                content.clear()
                for chunk in response.raise_for_status().iter_bytes():
                    content += chunk
                    if len(content) > 2 * MAX_DATA_BYTES:
                        raise httpx.InvalidURL("it is far larger than expected")
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        cause = f"HTTP {error.response.status_code}" if isinstance(error, httpx.HTTPStatusError) else error
        raise Stopped(scrub(f"{url} cannot be downloaded ({cause}). {advice}".strip())) from None
    return bytes(content)
