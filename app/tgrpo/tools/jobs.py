"""The jobs that use a tool outside a rollout."""

from tgrpo.core.schema import Record
from tgrpo.core.settings.config import ServedTool
from tgrpo.runtime.kinds import JobKind, Text


class ServedTools(Record):
    tools: tuple[ServedTool, ...]


LIST_TOOLS = JobKind("list_tools", "rollout", Text, ServedTools, ("servers",), "searches")
LOOK_UP = JobKind("look_up", "rollout", Text, Text, ("tools",), "searches")
READ_PAGE = JobKind("read_page", "rollout", Text, Text, work="pages", reads_pages=True)
