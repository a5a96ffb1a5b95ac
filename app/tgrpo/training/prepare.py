"""The recipe's data, in the recipe's layout."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from tgrpo.agents.screening import overlong
from tgrpo.agents.tasks.research import RESEARCH
from tgrpo.core.files import decode, json_line
from tgrpo.core.ownership import check_replaceable, write_output
from tgrpo.core.records import Question
from tgrpo.data.downloads import Download, fetch
from tgrpo.data.questions import QuestionReader
from tgrpo.data.rows import read_rows
from tgrpo.models.tokenizer import Tokenizer

BASE_URL = "https://raw.githubusercontent.com/PuffYang/Tournament_GRPO/eea826cf66705cac9ec81823f746d0ccd6074228"
AUTHORS_PROMPT = "raw/prompt.txt"
_SPLITS = {"train.jsonl": "raw/train_new_train_95.parquet", "val.jsonl": "raw/train_new_val_05.parquet"}
_BENCH = "deep_research_bench"
_BENCH_FILES = {
    "data/prompt_data/query.jsonl": "e7a17889b141d77130b04e16efb3d219d5a10cc8",
    "data/criteria_data/criteria.jsonl": "ed27360a47b40e6908d3b9098c339978bd8c313b",
    "data/test_data/cleaned_data/reference.jsonl": "0aed13de1b400d3e3538935f477b6b85c16a6339",
    "prompt/score_prompt_en.py": "de186abf49eb2c0900478daac95b213ef305dfad",
    "prompt/score_prompt_zh.py": "50d434aaf6fef406dd61d0a32bdf4743d884b9ea",
}
FILES = {
    _SPLITS["train.jsonl"]: Download("data/train_new_train_95.parquet", "4d01a7583db6e0755f86e6fb931a45bc82813afa"),
    _SPLITS["val.jsonl"]: Download("data/train_new_val_05.parquet", "ef153a3b30bf7a58f5e6b99a30a256f332dae491"),
    AUTHORS_PROMPT: Download("prompt.txt", "6a650909b84abdebd347bb7614aac06eabda677b"),
    **{f"{_BENCH}/{Path(path).name}": Download(f"{_BENCH}/{path}", blob) for path, blob in _BENCH_FILES.items()},
}


def _is_drawn_from(questions: list[Question], file: Path) -> bool:
    """Returns whether a file holds only these questions, as what the recipe or an earlier release prepared does."""
    known = {question.query for question in questions}
    return all(question.query in known for question in QuestionReader().read_all(read_rows(file)))


def prepare(
    folder: Path, base_url: str, tokenizer: Tokenizer, max_prompt_tokens: int, files: Mapping[str, Download] = FILES
) -> Iterator[str]:
    """Does the work, and yields a line about each file."""
    for name, download in files.items():
        fetch(download, base_url, folder / name)
        yield f"{folder / name}: verified"
    prompt = decode((folder / AUTHORS_PROMPT).read_bytes(), folder / AUTHORS_PROMPT).strip()
    for name, raw in _SPLITS.items():
        rows = read_rows(folder / raw)
        questions = [question.without_extras() for question in QuestionReader().read_all(rows)]
        skipped = set(overlong(questions, tokenizer, RESEARCH, prompt, max_prompt_tokens))
        lines = [
            json_line(question.model_dump(exclude_defaults=True) | {"data_source": row.get("data_source")})
            for index, (question, (_, row)) in enumerate(zip(questions, rows, strict=True))
            if index not in skipped
        ]
        check_replaceable(folder / name, partial(_is_drawn_from, questions))
        write_output(folder / name, lines)
        yield f"{folder / name}: {len(lines)} questions; {len(skipped)} over {max_prompt_tokens} tokens left out"
