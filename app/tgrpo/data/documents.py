"""A user's corpus: a folder of documents, or a file with a row for each."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from tgrpo.core import registry
from tgrpo.core.errors import InputError
from tgrpo.core.files import MAX_DATA_BYTES, MEGABYTE, read_text
from tgrpo.core.records import Source
from tgrpo.core.text import valid_text
from tgrpo.data.conversion.converted import Converted, Unreadable
from tgrpo.data.conversion.formats import FORMATS, WORKBOOK_SUFFIXES, Outcome, convert, damaged, is_workbook
from tgrpo.data.folders import Listing, list_folder
from tgrpo.data.row_documents import RowDocuments, early_heading, one_line

_TEXT_SUFFIXES = (".txt", ".text")
_MARKDOWN_SUFFIXES = (".md", ".markdown")
_ROW_SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet", ".csv", ".tsv", *WORKBOOK_SUFFIXES)
_LITTLE_MARKDOWN = 20_000  # bytes in all, which take less time to convert than a worker takes to start


@dataclass(frozen=True)
class Skipped:
    """A file, or a part of one, that is not in the corpus."""

    file: str
    reason: str


def read_documents(
    path: Path, on_file: Callable[[int, int], None] = lambda done, total: None, without: Iterable[Path] = ()
) -> tuple[list[Source], list[Skipped]]:
    """Returns the documents, and what was skipped. In a folder, a bad file does not stop the rest.

    A document's text is light Markdown. A form feed stands between a PDF's pages, and nowhere else.
    """
    listing = list_folder(path, without) if path.is_dir() else Listing({one_line(path.name): path})
    names = {file: name for name, file in listing.files.items()}
    _check_size(sum(_size(file) for file in names if file.suffix.lower() in _TEXT_SUFFIXES + _ROW_SUFFIXES), path)
    alone = sum(map(_is_readable, names)) <= 1
    found, losses, size = dict[Path, list[Source]](), dict[Path, list[str]](), 0
    on_file(0, len(names))
    with closing(_outcomes(names)) as outcomes:
        for done, (file, outcome) in enumerate(outcomes, 1):
            try:
                found[file], losses[file] = _documents_in(file, names[file], outcome, alone, is_named=file == path)
            except Exception as error:  # the libraries raise all kinds for a damaged file
                if file == path and isinstance(error, InputError):
                    raise
                found[file], losses[file] = [], [_reason(error, file)]
            _check_size(size := size + sum(len(document.text) for document in found[file]), path)
            if done < len(names):
                on_file(done, len(names))
    documents = _with_distinct_urls([document for file in names for document in found[file]])
    skipped = [Skipped(name, valid_text(loss)) for file, name in names.items() for loss in losses[file]]
    skipped += [Skipped(*each) for each in listing.passed_over]
    if not documents:
        causes = "".join(f" {each.file}: {each.reason}." for each in skipped[:3])
        raise InputError(f"{path} holds no text.{causes or ' Give a folder of documents, or a file of rows.'}")
    return documents, skipped


def _outcomes(files: Mapping[Path, str]) -> Generator[tuple[Path, Outcome | None], None, None]:
    """Yields each file once it is converted, or with None if it is plain text or rows, which need no converter."""
    markdown = sum(_size(file) for file in files if file.suffix.lower() in _MARKDOWN_SUFFIXES)
    for_workers = []
    for file in files:
        try:
            if not _needs_a_converter(file):
                yield file, None
            elif markdown <= _LITTLE_MARKDOWN and file.suffix.lower() in _MARKDOWN_SUFFIXES:
                yield file, convert(file)
            else:
                for_workers.append(file)
        except InputError as error:
            yield file, error
        except OSError as error:
            yield file, InputError(f"{file} cannot be read: {error.strerror}.")
    if for_workers:
        from tgrpo.data.conversion.pool import convert_all

        yield from convert_all(for_workers)


def _needs_a_converter(file: Path) -> bool:
    """Raises if the converter is not installed."""
    if (known := FORMATS.get(suffix := file.suffix.lower())) and known.needs_extra:
        registry.require_extra("documents", f"a {suffix} file")
    return file.is_file() and (known is not None or is_workbook(file))


def _documents_in(
    file: Path, name: str, outcome: Outcome | None, alone: bool, *, is_named: bool
) -> tuple[list[Source], list[str]]:
    """Returns a file's documents, and what parts of it were lost."""
    suffix = file.suffix.lower()
    if isinstance(outcome, Exception):
        raise outcome
    if not is_named and not file.is_file():
        raise Unreadable("it is a broken link, or is no ordinary file")
    if not is_named and not _is_readable(file):
        raise Unreadable(f"{suffix or 'such'} files are not read. Save it as text, PDF, HTML or docx")
    if suffix in _TEXT_SUFFIXES:
        text = read_text(file).strip()
        outcome = Converted(early_heading(text), text)
    elif suffix in FORMATS and outcome is None:  # a pipe, which a worker could not open again
        return _documents_in(file, name, convert(file), alone, is_named=is_named)
    if not isinstance(outcome, Converted):
        rows = RowDocuments(file, "doc" if alone else one_line(name), is_strict=is_named)
        rows.read_file() if outcome is None else rows.read_sheets(outcome)
        return rows.documents, rows.losses or ([] if rows.documents else ["it has no text"])
    if not outcome.text.strip():
        return [], ["it has no text", *outcome.losses]
    text = valid_text(outcome.text if suffix == ".pdf" else outcome.text.replace("\f", "\n"))
    return [Source(title=one_line(outcome.title or file.stem), url=one_line(name), text=text)], list(outcome.losses)


def _with_distinct_urls(documents: list[Source]) -> list[Source]:
    """Rows cut from one page may share its address."""
    by_url, copies = dict[str, Source](), Counter[str]()
    for document in documents:
        url = document.url
        while url in by_url:
            copies[document.url] += 1
            url = f"{document.url}#{copies[document.url] + 1}"
        by_url[url] = document if url == document.url else document.model_copy(update={"url": url})
    return list(by_url.values())


def _size(file: Path) -> int:
    with suppress(OSError):
        return file.stat().st_size
    return 0


def _check_size(size: int, path: Path) -> None:
    if size > MAX_DATA_BYTES:
        raise InputError(f"{path} holds over {MAX_DATA_BYTES // MEGABYTE} MB of text. Index a part of it.")


def _is_readable(file: Path) -> bool:
    return file.suffix.lower() in (*_TEXT_SUFFIXES, *_ROW_SUFFIXES, *FORMATS)


def _reason(error: Exception, file: Path) -> str:
    error = error if isinstance(error, InputError | Unreadable) else damaged(error)
    return str(error).removeprefix(f"{file}, ").replace(str(file), "it").removesuffix(".")
