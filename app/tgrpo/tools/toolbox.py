"""From the policy's call to what it sees."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tgrpo import registry as plugins
from tgrpo.settings.config import ToolSettings
from tgrpo.settings.environment import Environment
from tgrpo.tasks.observations import Observation, show_failure, show_hits, show_page
from tgrpo.tasks.protocol import BROWSE, SEARCH, Call
from tgrpo.tools.base import Reader, Search, Unusable
from tgrpo.tools.jina import JinaReader
from tgrpo.tools.web import DeepSeekSearch, SearxngSearch, SerperSearch

_WEB_SEARCHES: dict[str, Callable[[Environment], Search]] = {
    "deepseek": DeepSeekSearch,
    "serper": SerperSearch,
    "searxng": SearxngSearch,
}


@dataclass(frozen=True)
class Toolbox:
    settings: ToolSettings
    search: Search
    reader: Reader

    async def use(self, call: Call) -> Observation:
        limit = self.settings.max_result_chars
        if call.tool not in (SEARCH, BROWSE):
            return show_failure(f'There is no such tool. Use name="{SEARCH}" or name="{BROWSE}".')
        if not call.argument:
            return show_failure("The call is empty.")
        try:
            if call.tool == SEARCH:
                return show_hits(await self.search.search(call.argument, self.settings.results), limit)
            return show_page(await self.reader.read(call.argument), limit)
        except Unusable as reason:
            return show_failure(str(reason))


def make_toolbox(settings: ToolSettings, environment: Environment) -> Toolbox:
    if settings.search == "corpus":
        from tgrpo.tools.corpus import Corpus

        corpus = Corpus(Path(settings.index))
        return Toolbox(settings, corpus, corpus)
    if plugin := plugins.load("search", settings.search):
        provider = plugin()
        return Toolbox(settings, provider, provider if hasattr(provider, "read") else JinaReader(environment))
    return Toolbox(settings, _WEB_SEARCHES[settings.search](environment), JinaReader(environment))
