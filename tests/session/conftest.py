import os

import pytest

from tgrpo.core.settings import secrets

PLUGIN = '''
from pathlib import Path

from tgrpo import Source, Usage, plugin_settings, record


def count(item: str) -> str:
    """Returns the stock of an item."""
    record("warehouse", Usage(calls=1)) if plugin_settings("count").get("records") else None
    token = plugin_settings("count").get("token", "")
    Path("token-seen").write_text(token) if token else None
    return f"{Path('stock').read_text()} {token}".strip()


class Shelves:
    async def search(self, query, count):
        return [Source(title="Stock", url="stock", text=Path("stock").read_text())]
'''


@pytest.fixture(autouse=True)
def own_cache(own_environment, tmp_path, monkeypatch):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path / "home/.cache")
    monkeypatch.setattr(secrets, "_written_here", set())


@pytest.fixture
def plugin(hosted):
    """Installs the tool `count` and the search `shelves`, which both read the file `stock`."""
    (info := hosted.folder / "site/mine-1.dist-info").mkdir(parents=True)
    (info / "entry_points.txt").write_text("[tgrpo.tools]\ncount = mine:count\n[tgrpo.search]\nshelves = mine:Shelves")
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info.parent / "mine.py").write_text(PLUGIN)
    hosted.environment["PYTHONPATH"] += f":{info.parent}"


@pytest.fixture
def relays(standin):
    """Makes the policy call a tool once, and answer with what came back."""

    def use(tool):
        generate, trio, seen = standin.trio.generate, standin.trio, [""]

        async def noting(prompt, *rest):
            seen[0] = trio.tokenizer.decode(list(prompt)).rpartition("<tool_output>")[2].partition("</tool_output>")[0]
            return await generate(prompt, *rest)

        def turn(calls, rng):
            if calls:
                return f"Done.</think><answer>{trio._report(f'{rng.getrandbits(40):x}', rng)[:30]} {seen[0]}</answer>"
            return f'Look.</think><call_tool name="{tool}">bolts</call_tool>'

        trio.generate, trio._turn = noting, turn

    return use
