"""Finding the right passage, and reading on from it."""

import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.search import xquad
from tests.conftest import file_with
from tgrpo.core.errors import InputError
from tgrpo.core.records import Source, ToolCall
from tgrpo.core.settings.config import Config
from tgrpo.core.settings.environment import Environment
from tgrpo.data.search.passages import passages_of
from tgrpo.data.search.retrievers import DEFAULT_EMBEDDINGS, best_first
from tgrpo.data.search.terms import Analyzer, language_code, likely_language
from tgrpo.tools.base import ToolContext
from tgrpo.tools.browsing import BROWSE_WEBPAGE
from tgrpo.tools.observations import titled_texts
from tgrpo.tools.retrieval.building import build_index
from tgrpo.tools.retrieval.corpus import Corpus
from tgrpo.tools.retrieval.index_folder import describe_index
from tgrpo.tools.toolbox import make_toolbox

pytestmark = pytest.mark.anyio
FILLER = "Nothing of note is written in this sentence. " * 13 + "\n\n"


def corpus_of(texts, **options):
    documents = [Source(title="Manual", url=f"{n}.md", text=text) for n, text in enumerate(texts)]
    build_index(documents, Path("index"), **options)
    return Corpus(Path("index"))


SPELLINGS = {
    "Close the valve.": ["valves", "VALVE", "closing"],
    "Call getDepotStock() first.": ["depot stock", "get_depot_stock", "getdepotstock"],
    "Set max_retry_count or parseHTMLPage.": ["maxRetryCount", "retry", "html"],
    "The XR-200 pump.": ["XR200", "xr 200"],
    "The ZK9 motor.": ["ZK-9"],
    "It costs 1,250,000 in all.": ["1250000", "1.250.000"],
    "We sold 7 340 118 units.": ["7340118", "7,340,118"],
    "We made 9876543 more.": ["9,876,543"],
    "A gap of 3.75 mm.": ["3,75"],
    "Written in C++.": ["c++"],
    "Ask the IT desk by e-mail.": ["what is IT", "email"],
    "To be or not to be.": ["to be or not to be"],
}


def test_words_identifiers_and_numbers_are_found_in_their_usual_spellings():
    corpus = corpus_of([*SPELLINGS, "Written in C, 375 or 105 times."])
    for text, queries in SPELLINGS.items():
        for query in queries:
            assert corpus.find(query, 1)[0].shown.text == text, query
    assert "105" not in Analyzer().terms("10⁵")


@pytest.mark.parametrize(
    ("language", "text", "query"),
    [
        ("de", "Die Häuser stehen am Fluss.", "Haus"),
        ("ru", "Насосы закрыты.", "насосом"),
        ("tr", "IŞIKLARI kapatın.", "ışık"),
        ("fr", "L'électricité des maisons.", "electricite maison"),
        ("pl", "Zawory są zamknięte.", "zaworów"),
        ("vi", "Chợ mở cửa.", "cho"),
    ],
)
def test_stems_are_those_of_the_indexs_language(language, text, query):
    assert [hit.shown.text for hit in corpus_of([text, "Other."], language=language).find(query, 3)] == [text]


def test_a_language_is_named_in_any_usual_way_and_guessed_from_stop_words():
    assert [language_code(name) for name in ("DE", "pt-BR", "zh_CN", "German")] == ["de", "pt", "zh", "de"]
    with pytest.raises(InputError, match="two-letter code"):
        language_code("Klingon")
    assert [
        likely_language([text * 9]) for text in ("Das ist nicht der Weg zu dir. ", "It is not the way. ", "x y")
    ] == ["de", "en", ""]


def test_a_passage_full_of_stop_words_does_not_win():
    corpus = corpus_of(["How do I do what I do? Do it, do.", "Restart the printer with its switch."])
    assert [hit.document for hit in corpus.find("How do I restart?", 3)] == ["1.md"]


def test_fences_within_fences_hide_no_heading_and_a_heading_keeps_its_sharp():
    text = "# A #\n````md\n```sh\n# no\n```\n````\n## B\n```x``` is code\n## C#\n```\n```sh\n# no\n```\n## D\nend"
    assert [passage.heading for passage in passages_of(text)] == ["A", "A > B", "A > C#", "A > D"]


def test_one_document_gives_several_passages_each_with_its_heading_or_page():
    manual = f"# Manual\n## Pumps\n{FILLER}### Seals\nOil the gasket.\n"
    manual += "```sh\n# no heading\ngasket --new\n```\n## Fans\nA gasket fits."
    table = "| Part | Price |\n|---|---|\n" + "| bolt | 1 |\n" * 80 + "| flange | 9 |"
    corpus = corpus_of([manual, "\fFirst.\f\fA gasket leaks.", table])
    assert {hit.shown.title for hit in corpus.find("gasket", 5)} == {
        "Manual > Pumps > Seals",
        "Manual > Fans",
        "Manual, page 4",
    }
    assert corpus.find("seals", 1)[0].shown.text.startswith("### Seals")
    assert corpus.find("flange", 1)[0].shown.text.startswith("| Part | Price |\n| bolt")


@given(
    st.lists(
        st.sampled_from(["word ", "句。", "\n\n", "x" * 700, "End. ", "\n# Head\n", "\f", "\n```\n"]), max_size=300
    ).map("".join)
)
def test_passages_hold_all_of_a_text_once_and_are_never_too_long(text):
    passages = list(passages_of(text))
    assert "".join("".join(passage.text.split()) for passage in passages) == "".join(text.split())
    for passage in passages:
        assert 0 < len(passage.text) <= 600
        assert (passage.text, "\f" in passage.text) == (text[passage.start : passage.end].strip(), False)
        assert passage.page == (text.count("\f", 0, passage.start + 1) + 1 if "\f" in text else 0)


@given(st.lists(st.integers(0, 5), max_size=30), st.integers(1, 40))
def test_the_best_are_those_of_a_stable_sort(scores, count):
    assert best_first(scores, count) == sorted(range(len(scores)), key=lambda index: -scores[index])[:count]


async def test_a_hit_is_shown_whole_and_its_address_opens_the_document_there():
    corpus_of([FILLER * 200 + "The keeper is Hugo. " + FILLER * 200, "Hugo is short."])
    tools = make_toolbox(Config(tools={"search": "corpus", "index": "index", "results": 10}), Environment())
    shown = (await tools.use(ToolCall("google_search", "keeper Hugo"))).body
    first, second = re.findall("URL: (.*)", shown)
    assert (first.startswith("0.md#at="), second, "cut" in shown) == (True, "1.md", False)
    assert "Content: The keeper is Hugo." in (await tools.use(ToolCall("browse_webpage", first))).body
    assert (await tools.use(ToolCall("browse_webpage", "1.md#at=99"))).failed


@pytest.mark.parametrize(("limit", "word"), [(3000, "word{} "), (3000, "潮{}"), (500, "line {}\n")])
async def test_a_long_page_is_read_to_its_end_in_parts_and_fetched_once(limit, word):
    text, fetched = "".join(map(word.format, range(limit * 10))), []

    async def read(url):
        fetched.append(url)
        return Source(title="A long page", url=url, text=text)

    context = ToolContext(Config(tools={"max_result_chars": limit}).tools, None, SimpleNamespace(read=read), None)
    address, parts = ["https://example.org/long"], []
    while address:
        shown = (await BROWSE_WEBPAGE.call(context, {"url": address[0]})).body
        assert len(shown) <= limit
        parts.append(titled_texts(shown)[0][1].rpartition("[Characters")[0])
        address = re.findall(r"To read on, browse (\S+)\]", shown)
    assert ("".join("".join(parts).split()), fetched) == ("".join(text.split()), ["https://example.org/long"])


def test_the_command_shows_hits_and_counts_what_is_found(keyless):
    corpus_of(["Close the valve with the red lever.", "The valve was made in 1987 by Okafor.", "Cats sleep."])
    (row,) = map(json.loads, keyless.run("search", "index", "valves", "--results", 1, "--json").out.splitlines())
    assert (row["query"], [list(hit) for hit in row["hits"]]) == ("valves", [["title", "url", "text", "document"]])
    file_with(
        "asked.csv",
        "Question;Answer;Document\nWhich lever?;RED lever;0.md\nClose which valve?;1987;1\nWho naps?;cats;\n",
    )
    shown = " ".join(keyless.run("search", "index", "--file", "asked.csv").out.split())
    assert "Missed the answer: 'Who naps?'" in shown
    assert "answer 3 1 (33%) 2 (67%) 2 (67%) document 2 1 (50%) 2 (100%) 2 (100%)" in shown
    file_with("asked.csv", "Question;Document\nWhy?;7.md\n")
    assert "7.md, which is not in the index" in keyless.run("search", "index", "--file", "asked.csv", status=2).err


def test_a_damaged_index_is_named():
    corpus_of(["Some words."])
    Path("index/indptr.csc.index.npy").write_bytes(b"")
    with pytest.raises(InputError, match="index is damaged"):
        Corpus(Path("index"))


@pytest.mark.slow
def test_search_by_meaning_embeds_only_what_changed(local):
    Path("notes").mkdir()
    for number, text in enumerate(["The automobile would not start.", "Bake the loaf for an hour.", "Part XR-200."]):
        file_with(f"notes/{number}.txt", text)
    assert (
        f"{DEFAULT_EMBEDDINGS} embedded 3 of them"
        in local.run("data", "index", "--embeddings", "notes", "--output", "index").err
    )
    corpus, before = Corpus(Path("index")), describe_index(Path("index"))
    assert [corpus.find(query, 1)[0].document for query in ("broken car", "making bread", "xr200")] == [
        "0.txt",
        "1.txt",
        "2.txt",
    ]
    file_with("notes/0.txt", "The vessel sank at sea.")
    assert (
        "embedded 1 of them"
        in local.run("data", "index", "notes", "--output", "index", "--embeddings", DEFAULT_EMBEDDINGS).err
    )
    assert [Corpus(Path("index")).find(query, 1)[0].document for query in ("shipwreck", "making bread")] == [
        "0.txt",
        "1.txt",
    ]
    shutil.rmtree("index")
    assert (
        len(
            {
                before.ranking,
                corpus_of(["a b"]).description.ranking,
                corpus_of(["a b"], passage_chars=300).description.ranking,
            }
        )
        == 3
    )


@pytest.mark.slow
@pytest.mark.parametrize("in_one", [False, True])
@pytest.mark.parametrize(("language", "least"), [("en", 0.96), ("de", 0.91), ("ru", 0.93), ("tr", 0.91), ("zh", 0.97)])
def test_peoples_questions_find_their_answers_in_the_top_5(public_data, language, least, in_one):
    assert xquad(public_data, language, in_one=in_one)[0][-1] >= least
