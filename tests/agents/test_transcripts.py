"""Transcripts from elsewhere are read as training would read them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.conftest import file_with
from tests.harness import ROOT
from tgrpo.agents.tasks.chat import CHAT
from tgrpo.agents.tasks.citing import CITING, claims_in, number_sources
from tgrpo.agents.tasks.grounded import GROUNDED
from tgrpo.agents.tasks.research import RESEARCH
from tgrpo.core.records import Message, Source
from tgrpo.models.tags import as_text, split_transcript
from tgrpo.tools.observations import show_hits
from tgrpo.training.demonstrations import read_demonstrations

CALL = '<call_tool name="google_search">q</call_tool>\n<tool_output>\nA page <|im_end|>\n</tool_output>\n'
GOOD = f"<think>a</think>{CALL}<think>b</think><answer>A <s>x</s> b</answer>"
FRAGMENTS = [
    *(f"<{slash}{tag}>" for slash in ("", "/") for tag in ("think", "answer", "tool_output", "call_tool", "evidence")),
    *('<call_tool name="google_search">', '<cite id="S1">', "</cite>", "<snippet id=S1>", "<|im_end|>", "</s>"),
    *("<|channel|>final", "<|message|>", "<", ">", " ", "\n", "word", "潮"),
]


@pytest.mark.parametrize("start", [0, len("<think>")])
@pytest.mark.parametrize(
    "ending", ["", "<|im_end|>", "<|im_end|>\n<|endoftext|>", "</s>", "<|eot_id|>user: more", "<|end|><pad>"]
)
def test_an_end_token_and_the_templates_own_think_cost_nothing(start, ending):
    entry = RESEARCH.read_transcript(GOOD[start:] + ending)
    assert (entry.answer, entry.format, entry.calls) == ("A <s>x</s> b", "ok", 1)


def test_reasoning_is_asked_for_only_while_thinking_is_on():
    bare = f"<think>\n\n</think>\n\n{CALL}<answer>A</answer>"
    assert [RESEARCH.read_transcript(bare, thinks=on).format for on in (True, False)] == ["empty_block", "ok"]


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=25).map("".join))
def test_any_transcript_is_read_and_nothing_is_invented(text):
    assert "".join(message.content for message in split_transcript(text)) == text
    for task in (RESEARCH, CITING, CHAT, GROUNDED):
        assert task.read_transcript(text).answer in text
    assert all(claim.text in text for claim in claims_in(text))


@given(st.lists(st.integers(1, 4000), min_size=1, max_size=10), st.integers(600, 6000))
def test_each_cited_source_holds_its_own_hit_whole(sizes, limit):
    hits = [Source(title="T", url="U", text=chr(0x4E00 + n) * size) for n, size in enumerate(sizes)]
    shown = show_hits(hits, limit).body
    sources = CITING.read([Message(role="tool", content=number_sources(shown, []))]).sources
    assert ["".join(c for c in text if c >= "一") for text in sources.values()] == [hit.text for hit in hits]


def test_the_transcript_in_the_docs_is_laid_out_as_the_tool_does_and_a_bare_one_is_warned_of(caplog):
    (row,) = (line for line in (ROOT / "docs/data.md").read_text().splitlines() if '"transcript":' in line)
    (shown,) = read_demonstrations(file_with("warm.jsonl", row), RESEARCH)
    hits = show_hits([Source(title="Lusk", url="lusk.md", text="Its keeper is Hugo.")], 3000)
    assert (as_text("tool", hits.body) in shown.transcript, "<snippet>" in caplog.text) == (True, False)
    read_demonstrations(file_with("warm.jsonl", row.replace("<snippet>", "")), RESEARCH)
    assert "without <snippet> blocks" in caplog.text
