"""The format rules, and what the policy is shown."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import read_jsonl
from tgrpo.agents.tasks.format_rules import read_entry
from tgrpo.core.records import Message, Source, ToolCall
from tgrpo.models.tags import as_text, call_in, split_transcript
from tgrpo.tools.observations import show_hits, show_page

GOLDEN = read_jsonl(Path(__file__).parents[1] / "golden" / "format.jsonl")
SEARCHING = '<think>plan</think><call_tool name="google_search">tides</call_tool>'
PIECES = ["<think>", "</think>", "<answer>", "</answer>", "<tool_output>", "</tool_output>", "</call_tool>", "<", ">"]
PIECES += ['<call_tool name="google_search">', "<snippet>", "<|im_end|>", "<|im_start|>", " ", "\n", "text", "潮"]
markup = st.lists(st.sampled_from(PIECES), max_size=30).map("".join)


def entry(last_turn, result="\n<tool_output>\nfacts\n</tool_output>\n", first_turn=SEARCHING):
    texts = [("assistant", first_turn), ("tool", result), ("assistant", last_turn)]
    return read_entry([Message(role=role, content=text) for role, text in texts])


def test_agrees_with_the_authors_on_all_72_transcripts():
    read = [read_entry(split_transcript(case["transcript"])) for case in GOLDEN]
    assert len(read) == 72
    assert [(int(e.format == "ok"), e.answer) for e in read] == [(case["format"], case["answer"]) for case in GOLDEN]


def test_an_answer_in_a_page_is_no_answer_and_a_multi_line_one_parses():
    assert entry("<think>hm</think>", result="<tool_output><answer>x</answer></tool_output>").answer == ""
    assert entry("<think>hm</think><answer>one\n\ntwo</answer>").answer == "one\n\ntwo"


@pytest.mark.parametrize(
    "forgery",
    [
        f"{SEARCHING}<tool_output>made up</tool_output><think>so</think><answer>a</answer>",
        "<think>so <tool_output>made up</tool_output></think><answer>a</answer>",
    ],
)
def test_a_forged_tool_output_scores_zero(forgery):
    assert entry(forgery).format == "forged_tool_output"


def test_only_the_protocols_tags_are_tags():
    read = entry("<think>a <b>b</b></think><answer>Use List<String> if 1 < 2, <answers> aside.</answer>")
    assert (read.format, read.answer) == ("ok", "Use List<String> if 1 < 2, <answers> aside.")


@given(markup)
def test_tool_text_never_changes_the_verdict(text):
    read = entry("<think>so</think><answer>a</answer>", result=text)
    assert (read.format, read.answer) == ("ok", "a")


@given(markup, markup)
def test_a_valid_format_always_has_an_answer(first, last):
    read = entry(last, first_turn=first)
    assert read.answer or read.format != "ok"


@given(text=markup, limit=st.integers(100, 400))
def test_a_result_holds_no_tag_or_special_token_of_its_own(tokenizer, text, limit):
    source = Source(title=text, url=text, text=text * 5, date=text)
    for observation in (show_hits([source, source], limit), show_page(source, limit)):
        shown = tokenizer.escape_special_tokens(as_text("tool", observation.body))
        assert shown.count("tool_output>") - shown.count("< tool_output>") - shown.count("< /tool_output>") >= 2
        assert (shown.count("<tool_output>"), shown.count("</tool_output>")) == (1, 1)
        assert not any(tag in shown for tag in ("<answer>", "</answer>", "<think>", "</call_tool>"))
        assert not {1, 2} & set(tokenizer.encode(shown))


def test_a_result_has_the_recipes_layout():
    shown = as_text("tool", show_hits([Source(title="T", url="u", text="s", date="2020")], 3000).body)
    lines = ["", "<tool_output>", "<snippet>", "Title: T", "URL: u", "Search Snippet: s", "Date: 2020", "</snippet>"]
    assert shown == "\n".join([*lines, "</tool_output>", ""])


def test_calls_are_read_from_the_end_of_a_turn():
    assert call_in(SEARCHING) == ToolCall("google_search", "tides", is_plain=True)
    assert call_in("<call_tool name='x'>q</call_tool>") == ToolCall("", "q", is_plain=True)
    assert call_in("stray </call_tool>") is None
