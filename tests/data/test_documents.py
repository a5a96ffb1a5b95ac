"""A folder as people have them, and searching it in any script."""

from pathlib import Path

import pytest

from tests.conftest import file_with
from tests.documents import write_docx, write_pdf
from tests.harness import read_jsonl, write_jsonl
from tgrpo.core.records import Source
from tgrpo.data.documents import read_documents
from tgrpo.tools.retrieval.building import build_index
from tgrpo.tools.retrieval.corpus import Corpus
from tgrpo.tools.retrieval.index_folder import documents_in

PAGE = """<html><head><meta charset="windows-1252"><title>Café</title><style>p {}</style></head><body>
<nav>Home</nav><script>var a</script><p>Open <b>every</b>
day.</p><!-- no --><table><tr><td>Tea</td><td><p>2 &euro;</p></td></tr></table><pre>a
b</pre></body></html>"""


def test_each_kind_is_read_and_each_bad_file_is_listed(keyless):
    (folder := Path("docs")).mkdir()
    write_pdf(folder / "tides.PDF", "The Moon pulls.", None, title="On tides")
    write_pdf(folder / "plain name.pdf", "Lava cools.", title="Microsoft Word - x.doc")
    write_pdf(folder / "scan.pdf", None)
    write_pdf(folder / "secret.pdf", "Hidden.", password="word")
    write_docx(folder / "leave.docx", "Leave", "Ask first.", ["Days", "25"])
    file_with("docs/cafe.htm", PAGE.encode("cp1252"))
    file_with("docs/faq.csv", "Title;Text\nKeys;At the desk.\nEmpty;")
    for name in ("broken.pdf", "broken.docx", "broken.jsonl", "old.doc", "~$leave.docx"):
        file_with(f"docs/{name}", "{not what it says")
    file_with("docs/latin.txt", b"caf\xe9")

    for _ in range(2):  # the second time, the index is inside the folder
        said = keyless.run("data", "index", "docs", "--output", "docs/index").err
    assert [(d.url, d.title, d.text) for d in documents_in(folder / "index")] == [
        ("cafe.htm", "Café", "Open every day.\n\n| Tea | 2 € |\n| --- | --- |\n\n```\na\nb\n```"),
        ("faq.csv/1", "Keys", "At the desk."),
        ("leave.docx", "Leave", "# Leave\n\nAsk first.\n\n| Days | 25 |\n| --- | --- |"),
        ("plain name.pdf", "plain name", "Lava cools."),
        ("tides.PDF", "On tides", "The Moon pulls.\f"),
    ]
    reasons = {row["file"]: row["reason"] for row in read_jsonl(folder / "index/skipped.jsonl")}
    expected = {"scan.pdf": "scan", "secret.pdf": "password", "tides.PDF": "1 of its 2 pages", "old.doc": "not read"}
    expected |= {"broken.pdf": "damaged", "broken.docx": "damaged", "broken.jsonl": "line 1: not valid JSON"}
    expected |= {"latin.txt": "UTF-8", "faq.csv": "1 of its rows", "~$leave.docx": "hidden"}
    assert reasons.keys() == expected.keys()
    assert all(words in reasons[name] and f"Skipped {name}: " in said for name, words in expected.items())


def test_beirs_ids_and_flashrags_titles_are_kept():
    rows = [
        {"_id": "MED-10", "title": "Statins", "text": "A study."},
        {"id": "7", "contents": '"Ada Byron"\nShe wrote.'},
    ]
    assert read_documents(write_jsonl("corpus.jsonl", rows))[0] == [
        Source(title="Statins", url="doc/MED-10", text="A study."),
        Source(title="Ada Byron", url="doc/7", text="She wrote."),
    ]


SCRIPTS = {
    "ตลาดเปิดทุกวัน": ["ตลาด", "วัน"],
    "ฉันดื่มน้ำเย็น": ["น้ำ"],
    "ຕະຫຼາດເປີດທຸກມື້": ["ຕະຫຼາດ"],
    "ផ្សារបើករាល់ថ្ងៃ": ["ផ្សារ"],
    "ဈေးနေ့တိုင်းဖွင့်သည်": ["ဈေး"],
    "बाज़ार हर दिन खुलता है": ["दिन", "बाज़ार"],
    "दान देना अच्छा": ["दान"],
    "சந்தை தினமும் திறக்கும்": ["சந்தை"],
    "يَفْتَحُ السُّوقُ كُلَّ يَوْمٍ": ["السوق", "سوق"],
    "השׁוּק פתוח כל יום": ["שוק"],
    "Η ΑΓΟΡΑ είναι ανοιχτή": ["αγορά"],
    "Ёлка стоит на площади": ["елка"],
    "İSTANBUL pazarı": ["istanbul"],
    "Chợ mở cửa mỗi ngày": ["chợ", "cho"],
    "Die Straße zum Cafe\u0301 am Markt\u00adplatz": ["STRASSE", "café", "marktplatz"],
    "시장은 매일 엽니다": ["시장"],
    "東京のスーパーは毎日開く": ["スーパー", "ｽｰﾊﾟｰ"],
    "月球引起潮汐，GPT4也知道𠮷野": ["潮汐", "gpt4", "𠮷"],
}


@pytest.mark.anyio
async def test_search_in_every_common_script():
    build_index([Source(title="", url=text, text=text) for text in SCRIPTS], Path("index"))
    corpus = Corpus(Path("index"))
    for text, queries in SCRIPTS.items():
        for query in queries:
            assert [hit.url for hit in await corpus.search(query, 3)] == [text], query
