"""The docs name every setting, and their links lead somewhere."""

import re

from scripts.settings_table import up_to_date
from tests.harness import ROOT
from tgrpo.core.settings.environment import Environment
from tgrpo.core.settings.loading import known_keys


def test_the_settings_page_has_every_key_and_variable_and_no_other_key():
    page = (ROOT / "docs/settings.md").read_text()
    keys = {re.sub(r"prices\.\w+\.", "prices.SERVICE.", key) for key in known_keys()} - {"plugins"}
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", page, re.MULTILINE))
    assert set(re.findall(r"`(\w+\.[\w.]+)`", first_cells)) == keys
    assert [name for name in Environment.model_fields if f"`{name.upper()}`" not in page] == []


def test_links_lead_somewhere():
    for page in (*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (path or page.name)
            assert target.exists(), (page, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
                assert anchor in anchors, (page, anchor)


def test_the_settings_page_says_what_each_setting_declares():
    """`python scripts/settings_table.py` brings it up to date."""
    page = (ROOT / "docs/settings.md").read_text()
    assert up_to_date(page.replace(" ✓ |", " |")) == page


def test_the_docs_stay_short():
    words = {page.stem: len(page.read_text().split()) for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md"))}
    assert sum(words[journey] for journey in ("demo", "own-agent", "own-documents")) < 2500
    assert sum(words.values()) < 21_000
