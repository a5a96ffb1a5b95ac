"""Indexing a user's documents."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from tgrpo.core import registry
from tgrpo.core.errors import InputError
from tgrpo.core.log import log
from tgrpo.data.documents import read_documents
from tgrpo.data.search.retrievers import DEFAULT_EMBEDDINGS, MULTILINGUAL_EMBEDDINGS, embedder_named
from tgrpo.data.search.terms import Analyzer, language_code, likely_language
from tgrpo.runtime.status import Progress
from tgrpo.tools.retrieval.building import build_index
from tgrpo.tools.retrieval.index_folder import SKIPPED, describe_index, index_folder

GUESS = "auto"  # in place of a language
_SKIPPED_SHOWN = 20


def index_documents(
    source: Path,
    output: Path,
    given_language: str | None,
    embeddings: str | None,
    passage_chars: int,
    show: Callable[[Progress], None],
    without: Sequence[Path] = (),
) -> Iterator[str]:
    """Does its work as it is iterated, and yields lines to report. Empty `embeddings` stand for the usual model."""

    def on_file(done: int, total: int) -> None:
        show(Progress(phase="reading", done=done, total=total, unit="files"))

    def on_passages(phase: str, done: int, total: int) -> None:
        show(Progress(phase=phase, done=done, total=total, unit="passages"))

    if source.resolve().is_relative_to(output.resolve()):
        raise InputError(f"--output {output} holds the documents themselves. Choose another --output.")
    index_folder(output).check()
    guesses = given_language == GUESS
    language = language_code("en" if guesses else given_language or "en")
    model = _model_for(embeddings, language, output)
    documents, skipped = read_documents(source, on_file, without=[output, *without])
    seen = "" if given_language and not guesses else likely_language([document.text for document in documents])
    language = seen if guesses and seen else language
    options = {"language": language, "embeddings": model}
    built = build_index(documents, output, skipped, **options, passage_chars=passage_chars, on_progress=on_passages)
    yield from (f"Skipped {each.file}: {each.reason}." for each in skipped[:_SKIPPED_SHOWN])
    if skipped[_SKIPPED_SHOWN:]:
        yield f"{len(skipped) - _SKIPPED_SHOWN:,} more were skipped. {output / SKIPPED} lists them all."
    yield f"Indexed {len(documents):,} documents in {built.passages:,} passages."
    if model:
        yield (
            f"{model} embedded {built.embedded:,} of them"
            + ", and the rest were known" * (built.embedded < built.passages)
            + "."
        )
    if not Analyzer(language).has_stems:
        yield f"There are no stems for the language {language}, so words are found as they are written."
    if guesses and language != "en":
        yield f"Their language was taken to be {language}."
    elif seen not in ("", "en"):
        yield f"They were indexed as English, but do not look it. To find more, index again with --language {seen}."


def _model_for(given: str | None, language: str, output: Path) -> str:
    """Returns the embedding model, if one is wanted, having made sure that it loads."""
    if given is None:
        with suppress(InputError):
            if earlier := describe_index(output).embeddings:
                log.warning(f"{output} will lose its embeddings. To keep them, stop now and add --embeddings {earlier}")
        return ""
    registry.require_extra("local", "--embeddings")
    model = given or (DEFAULT_EMBEDDINGS if language == "en" else MULTILINGUAL_EMBEDDINGS)
    embedder_named(str(Path(model).resolve()) if Path(model).is_dir() else model)
    return model
