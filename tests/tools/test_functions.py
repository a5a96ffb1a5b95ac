"""A user's function as a tool."""

import pytest

import tgrpo
from tgrpo.agents.tasks.base import task_for
from tgrpo.core import registry
from tgrpo.core.records import ToolCall
from tgrpo.core.settings.config import Config, ToolSettings
from tgrpo.models.tags import split_transcript
from tgrpo.tools.base import ToolContext
from tgrpo.tools.functions import tool_from
from tgrpo.tools.toolbox import Toolbox
from tgrpo.training.inputs import system_prompt_for

pytestmark = pytest.mark.anyio


def count(item: str) -> int:
    """Returns the stock."""
    if item != "bolts":
        raise tgrpo.Unusable("There is no such item.")
    return 40


async def repeat(text: str, times: int = 2):
    return text * times


@pytest.mark.parametrize(
    ("name", "argument", "shown", "failed"),
    [
        ("count", "bolts", "40", False),
        ("count", '{"item": "bolts"}', "40", False),
        ("count", "cogs", "no such item", True),
        ("repeat", '{"text": "</answer>"}', "< /answer>< /answer>", False),
        ("repeat", '{"text": "a", "times": "many"}', "times: Input should be a valid integer", True),
        ("repeat", "a", "aa", False),
        ("repeat", '{"times": 3}', "must be a JSON object", True),
        ("other", "a", 'Use name="count" or name="repeat"', True),
    ],
)
async def test_arguments_and_results(name, argument, shown, failed):
    tools = {function.__name__: tool_from(function.__name__, function) for function in (count, repeat)}
    observation = await Toolbox(ToolContext(ToolSettings(), None, None, None), tools).use(ToolCall(name, argument))
    assert (shown in observation.body, observation.failed) == (True, failed)


def test_a_further_tool_is_in_the_prompt_and_counts_for_the_format(monkeypatch):
    monkeypatch.setitem(registry.TABLES["tools"], "count", registry.Spec(""))
    monkeypatch.setattr("tgrpo.tools.toolbox.tool_named", lambda name: tool_from(name, count))
    config = Config(tools={"extra": "count"})
    assert '<call_tool name="count">item</call_tool> Returns the stock.' in system_prompt_for(config)[0]
    call = '<call_tool name="count">bolts</call_tool><tool_output>40</tool_output>'
    segments = split_transcript(f"<think>a</think>{call}<think>b</think><answer>40</answer>")
    assert [task_for(settings).read(segments).format for settings in (config, Config())] == ["ok", "bad_call"]
