"""The research agent's two tools: searching, and reading a page."""

from typing import Any

from tgrpo.core.records import Observation
from tgrpo.models.tags import BROWSE, SEARCH
from tgrpo.tools.base import Tool, ToolContext, one_string
from tgrpo.tools.observations import show_hits, show_page
from tgrpo.tools.paging import split_address


async def _search(context: ToolContext, asked: dict[str, Any]) -> Observation:
    hits = await context.search.search(asked["query"], context.settings.results)
    return show_hits(hits, context.settings.max_result_chars)


async def _browse(context: ToolContext, asked: dict[str, Any]) -> Observation:
    (url, start), limit = split_address(asked["url"]), context.settings.max_result_chars
    if not (page := context.long_pages.get(url) if start else None):
        page = await context.reader.read(url)
        if limit < len(page.text) <= context.long_pages.maxsize:
            context.long_pages[url] = page
    return show_page(page, limit, start)


GOOGLE_SEARCH = Tool(
    SEARCH, "Returns snippets, each with a title and a URL.", one_string("query"), _search, is_cached=True
)
BROWSE_WEBPAGE = Tool(BROWSE, "Returns the text of a page.", one_string("url"), _browse, is_cached=True)
