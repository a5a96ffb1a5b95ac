"""The terms that a passage is indexed and searched by in one language. They are part of the index's format."""

import re
import threading
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

import regex
import Stemmer
from bm25s import stopwords

from tgrpo.core.errors import InputError
from tgrpo.data.search.words import UNSPACED_RUN, plain_form, search_terms, without_invisibles

_STOP_WORDS = {
    "en": "EN_PLUS", "de": "GERMAN", "nl": "DUTCH", "fr": "FRENCH", "es": "SPANISH", "pt": "PORTUGUESE",
    "it": "ITALIAN", "ru": "RUSSIAN", "sv": "SWEDISH", "no": "NORWEGIAN", "da": "DANISH", "tr": "TURKISH",
}  # fmt: skip
_CODES = {name.lower(): code for code, name in _STOP_WORDS.items()} | {"english": "en", "nb": "no", "nn": "no"}
_COMPOUND = regex.compile(r"[\p{L}\p{M}\p{N}]++(?:[-_./,'’][\p{L}\p{M}\p{N}]++)*+(?:\+\+|#(?!\w))?")
_PIECE = regex.compile(r"[\p{L}\p{M}\p{N}]+")
_HUMP = regex.compile(r"\p{Lu}{2,}s?(?!\p{Ll})|\p{Lu}?[\p{Ll}\p{Lo}\p{Lm}\p{M}]+|\p{Lu}\p{M}*|\p{N}+")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:(?:,\d\d)*(?:,\d{3})+|(?:\.\d{3})+|(?:['’_]\d{3})+)(?=[.,]\d+$|$)")
_SPACED_NUMBER = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?: \d{3})+(?!\d)")
_RAISED = re.compile("(?<=[^⁰¹²³⁴-⁹])(?=[⁰¹²³⁴-⁹])")
_LONGEST_WORD = 64  # characters; longer ones are hashes and the like


def language_code(given: str) -> str:
    """Returns "de" for "DE", "de-AT" or "German"."""
    name = re.split("[-_]", given.strip().lower())[0]
    if not (re.fullmatch("[a-z]{2}", code := _CODES.get(name, name)) or code in Stemmer.algorithms() or _stemmer(code)):
        raise InputError(f"--language {given}: give a two-letter code, such as en, de or zh.")
    return code


def _stemmer(language: str) -> Stemmer.Stemmer | None:
    with suppress(KeyError, UnicodeError):
        return Stemmer.Stemmer(language, 0)
    return None


@lru_cache
def _stop_words(language: str) -> frozenset[str]:
    listed = getattr(stopwords, f"STOPWORDS_{_STOP_WORDS.get(language)}", ())
    return frozenset(plain_form(word.casefold()) for word in listed)


def likely_language(texts: Sequence[str]) -> str:
    """Returns the language whose stop words are a large share of the words, or nothing."""
    sample = (text[:2000] for text in texts[:: len(texts) // 200 + 1])
    words = Counter(plain_form(word) for text in sample for word in _PIECE.findall(text.casefold()))
    shares = {language: sum(words[word] for word in _stop_words(language) if word[1:]) for language in _STOP_WORDS}
    best = max(shares, key=shares.__getitem__)
    return best if shares[best] > max(words.total() / 8, 20) else ""


class Analyzer:
    """Gives each word as it is written and by its stem, and an identifier or a number in its other spellings too."""

    def __init__(self, language: str = "en") -> None:
        self._stemmer, self._stop_words = _stemmer(language), _stop_words(language)
        self._lower = str.maketrans({"I": "ı", "İ": "i"} if language in ("tr", "turkish", "az") else {})
        self._of_compound = lru_cache(200_000)(self._terms_of_compound)
        self._stemming = threading.Lock()  # a stemmer has state

    @property
    def has_stems(self) -> bool:
        return self._stemmer is not None

    def terms(self, text: str, *, is_query: bool = False) -> list[str]:
        found: list[str] = []
        if not text.isascii():
            text = without_invisibles(unicodedata.normalize("NFKC", _RAISED.sub(" ", text.replace("\u200b", " "))))
            found += (term for run in UNSPACED_RUN.findall(text) for term in search_terms(run, is_query=is_query))
            text = UNSPACED_RUN.sub(" ", text).replace("\u2010", "-")
        found += (number.replace(" ", "") for number in _SPACED_NUMBER.findall(text))
        for compound in _COMPOUND.findall(text):
            found += self._of_compound(compound)
        return found

    def query_terms(self, query: str) -> list[str]:
        """Leaves out stop words, unless the query has no others. One in capitals is kept, as a name such as IT."""

        def unless_stop_word(found: regex.Match[str]) -> str:
            is_a_name = len(found[0]) > 1 and found[0].isupper() and not query.isupper()
            return (
                " "
                if plain_form(found[0].casefold().replace("’", "'")) in self._stop_words and not is_a_name
                else found[0]
            )

        terms = self.terms(_COMPOUND.sub(unless_stop_word, query), is_query=True) or self.terms(query, is_query=True)
        return list(dict.fromkeys(terms))

    def _terms_of_compound(self, compound: str) -> tuple[str, ...]:
        """Such as "valves", "getDepotStock", "XR-200" or "1,250,000"."""
        if len(pieces := _PIECE.findall(compound)) > 1 and all(piece.isdecimal() for piece in pieces):
            grouped = _GROUPED.match(compound)
            whole = re.sub(r"\D", "", grouped[0]) + compound[grouped.end() :] if grouped else compound
            spellings = [whole, compound] if len(pieces) == 2 else [whole]  # 1.250 may be a decimal too
            return tuple(dict.fromkeys([*(each.replace(",", ".") for each in spellings), *pieces]))
        if "'" in compound or "’" in compound:  # what is joined on, as in "Ankara'da" or "l'eau", is grammar
            pieces = [p for p in pieces if p[1:] and plain_form(p.casefold()) not in self._stop_words] or pieces
        words = [*pieces, *(hump for piece in pieces for hump in _HUMP.findall(piece))]
        words += ["".join(pieces)] * (len(pieces) > 1) + [compound] * compound.endswith(("+", "#"))
        return tuple(dict.fromkeys(term for word in words for term in self._of_word(word)))

    def _of_word(self, word: str) -> list[str]:
        if word.endswith(("+", "#")) or len(word) > _LONGEST_WORD:
            return [word.casefold()]
        is_a_name = len(word) > 1 and word.isupper() and word.casefold() in self._stop_words  # such as IT or WHO
        forms = [word] * is_a_name + search_terms(word)
        if not (self._stemmer and word.isalpha()):
            return forms
        with self._stemming:
            stems = self._stemmer.stemWords([word.translate(self._lower).lower(), *forms[-1:]])
        return [*forms, *(f"{plain_form(stem.casefold())}~" for stem in stems)]
