"""The research agent's two tools: searching, and reading a page."""

from tgrpo.schema import Record
from tgrpo.tasks.observations import Observation, show_hits, show_page
from tgrpo.tasks.protocol import BROWSE, SEARCH
from tgrpo.tools.base import Tool, ToolContext


class _Query(Record):
    query: str


class _Address(Record):
    url: str


async def _search(context: ToolContext, asked: _Query) -> Observation:
    hits = await context.search.search(asked.query, context.settings.results)
    return show_hits(hits, context.settings.max_result_chars, apart=context.keeps_hits_apart)


async def _browse(context: ToolContext, asked: _Address) -> Observation:
    return show_page(await context.reader.read(asked.url), context.settings.max_result_chars)


GOOGLE_SEARCH = Tool(SEARCH, "Returns snippets, each with a title and a URL.", _Query, _search, is_cached=True)
BROWSE_WEBPAGE = Tool(BROWSE, "Returns the text of a page.", _Address, _browse, is_cached=True)
