"""Indexing, searching and reading a user's documents, and the local judge."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import write_jsonl
from tgrpo.core.errors import InputError
from tgrpo.core.records import Question, Rubric, ToolCall
from tgrpo.core.settings.config import Config
from tgrpo.core.settings.environment import Environment
from tgrpo.data.documents import read_documents
from tgrpo.data.search.passages import PASSAGE_CHARS, passage_spans
from tgrpo.rewards.judges.local import CoverageJudge
from tgrpo.tools.retrieval.building import build_index
from tgrpo.tools.retrieval.index_folder import describe_index
from tgrpo.tools.toolbox import make_toolbox

pytestmark = pytest.mark.anyio


@pytest.fixture
def notes(tmp_path):
    folder = tmp_path / "notes"
    (folder / "sub").mkdir(parents=True)
    (folder / "tides.MD").write_text("# Ocean tides\n" + "Filler words here. " * 80 + "Neap tides are weak.")
    (folder / "sub" / "潮汐.txt").write_text("月球引力引起潮汐。", encoding="utf-16")
    (folder / "photo.png").write_bytes(b"\x89PNG")
    (folder / ".hidden.txt").write_text("neap")
    write_jsonl(folder / "more.jsonl", [{"Text": "Volcanoes erupt.", "url": "u"}, {"text": "Lava cools.", "url": "u"}])
    return folder


async def test_indexing_searching_and_reading(keyless, notes):
    message = keyless.run("data", "index", notes, "--output", "index").err
    assert "4 documents" in message
    assert "photo.png" in message
    tools = make_toolbox(Config(tools={"search": "corpus", "index": "index"}), Environment())

    (hit,) = await tools.context.search.search("NEAP", 3)
    assert (hit.title, hit.url, hit.text.endswith("Neap tides are weak.")) == ("Ocean tides", "tides.MD", True)
    assert len(hit.text) <= PASSAGE_CHARS < len((await tools.context.reader.read(hit.url)).text)
    assert [hit.url for hit in await tools.context.search.search("是什么引起了潮汐？", 3)] == ["sub/潮汐.txt"]
    assert (
        await tools.context.reader.read((await tools.context.search.search("lava", 1))[0].url)
    ).text == "Lava cools."
    assert "found nothing" in (await tools.use(ToolCall("google_search", "zzz ???"))).body
    for call in (ToolCall("browse_webpage", "../../etc/passwd"), ToolCall("bing", "x"), ToolCall("google_search", "")):
        assert (await tools.use(call)).failed


def test_an_index_replaces_only_an_index(notes, tmp_path):
    documents, _ = read_documents(notes)
    build_index(documents, tmp_path / "index")
    before = describe_index(tmp_path / "index").content
    build_index(documents[:1], tmp_path / "index")
    assert describe_index(tmp_path / "index").content != before
    with pytest.raises(InputError, match="is not an index"):
        build_index(documents, notes)
    assert (notes / "tides.MD").exists()


def test_a_row_without_text_is_named(tmp_path):
    with pytest.raises(InputError, match=r'line 2: "text" must'):
        read_documents(write_jsonl(tmp_path / "rows.jsonl", [{"text": "a"}, {"txt": "b"}]))


@given(st.lists(st.sampled_from(["word ", "句。", "\n\n", "x" * 700, "End. "]), max_size=300).map("".join))
def test_passages_cover_a_text_exactly(text):
    parts = [text[start:end] for start, end in passage_spans(text)]
    assert "".join(parts) == text
    assert all(0 < len(part) <= PASSAGE_CHARS for part in parts)


async def test_the_local_judge_measures_coverage():
    judge = CoverageJudge("cross-encoder/ms-marco-MiniLM-L6-v2", threshold=-4)
    rubrics = ["Says that the Moon's gravity causes tides.", "Explains that volcanoes erupt lava."]
    question = Question(id="", query="Tides and volcanoes?", rubrics=[Rubric(description=text) for text in rubrics])
    one, both = "Tides are caused by the gravity of the Moon.", "The Moon's gravity causes tides. Volcanoes erupt lava."
    assert (await judge.compare(question, one, both)).winner == 1
    assert (await judge.compare(question, both, one)).winner == 0
    assert (await judge.compare(question, "I like cake.", "Shoes are cheap.")).winner is None
    assert (await judge.compare(question, one, " ".join(rubrics))).winner == 0
