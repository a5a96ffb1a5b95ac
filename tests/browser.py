"""A page in headless Chromium, which makes no requests of its own."""

import shutil
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright


def _is_snap(program):
    """Ubuntu's Chromium is a snap, or a script that starts one, and a snap cannot read the tests' folders."""
    with Path(program).open("rb") as file:
        return Path(program).resolve().name == "snap" or b"/snap/bin/" in file.read(4096)


_FOUND = filter(None, map(shutil.which, ("google-chrome", "chromium", "chromium-browser")))
CHROMIUM = next((program for program in _FOUND if not _is_snap(program)), None)
_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def has_chinese_font():
    return bool(shutil.which("fc-list") and subprocess.run(["fc-list", ":lang=zh"], capture_output=True).stdout)


@contextmanager
def browser_page(*, offline=True):
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=CHROMIUM, args=_QUIET)) as browser,
    ):
        yield browser.new_page(offline=offline)
