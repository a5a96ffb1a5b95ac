"""A file gives the same rows, or the same error, whether it is streamed or read whole."""

import json
import random
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tgrpo.core.errors import InputError
from tgrpo.core.settings.config import DataSettings
from tgrpo.data.questions import question_layout
from tgrpo.data.rows import piped_rows, read_rows, stream_rows


def outcome(read):
    try:
        return list(read(Path("rows.jsonl"), table=question_layout(DataSettings())))
    except InputError as error:
        return str(error).partition(": ")[0]


@pytest.mark.parametrize("seed", range(3))
def test_streaming_changes_no_row_and_no_place(seed):
    draws = random.Random(seed)
    row = {"Query": "月?", "answers": ["a}", "b\n]"], "rubrics": [{"description": "d"}]}
    good = [json.dumps(row, indent=indent, ensure_ascii=False) for indent in (None, None, 0, 2)] + ["", "  "]
    for _ in range(100):
        lines = draws.choices(good, k=4) + draws.choice(([], [], ["{oops}"], ['{"query": 1'], ["7"]))
        text = "\n".join(draws.sample(lines, len(lines))) + draws.choice(("", "\n"))
        saved = text.replace("\n", draws.choice(("\n", "\r\n", "\r")))
        Path("rows.jsonl").write_bytes(saved.encode(draws.choice(("utf-8", "utf-8-sig", "utf-16", "utf-16-le"))))
        assert outcome(stream_rows) == outcome(read_rows), saved


BAD_LINES = [b"{oops}", b'{"cut": "off', b'{"open": [1, ', b"plain words", b"7", b"\xff\xfe{", b"[1]", b"[]"]


@given(st.lists(st.sampled_from([*BAD_LINES, b"", b'{"query": "Why?"}', b'{\n "query": "Why?"\n}']), max_size=8))
def test_each_bad_line_of_a_pipe_is_one_error_and_swallows_no_other(lines):
    lines = [b"plain words", b"7", b'{"query": "Why?"}', b"{", b'{"query": "Why?"}', *lines]
    Path("piped").write_bytes(b"\n".join(lines))
    found = [
        isinstance(row, InputError) or row[1] for row in piped_rows(Path("piped"), question_layout(DataSettings()))
    ]
    assert found == [line in (*BAD_LINES, b"{") or {"query": "Why?"} for line in lines if line]


def test_a_bad_item_of_a_piped_array_names_its_line_and_swallows_no_other():
    Path("piped").write_text('{"query": "a"}\n[1, {"query": "b"}]\n')
    _, error, row = piped_rows(Path("piped"), question_layout(DataSettings()))
    assert (str(error).partition(":")[0], row) == ("piped, line 2", ("piped, line 2", {"query": "b"}))
