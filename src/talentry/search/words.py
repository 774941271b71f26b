"""Splits text into search terms."""

import functools
import itertools
import re
import sys
import unicodedata

from talentry._support import UNSPACED

_RUNS = re.compile(rf"[{UNSPACED}]+|[^\W\d_{UNSPACED}]+|\d+")
_IS_UNSPACED = re.compile(rf"[{UNSPACED}]").match
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_ACCENTS = re.compile("[\u0300-\u036f]")
_STOP_WORDS = """
    a about also am an and any are as at be been being but by can could d did do does for from had has have he her here
    him his how i if in into is it its just ll m me might must my of on or our re s shall she should so some such t than
    that the their them then there these they this those to us ve very was we were what when where which while who whom
    why will with would you your
    able given hello help hey hi kindly know let like need please tell thank thanks try trying use using want wish
"""
_IGNORED = frozenset(_STOP_WORDS.split())
_MAX_STEMMED_CHARS = 64


def terms(text: str) -> list[str]:
    """Return English stems and numbers, and for scripts without spaces, each character and pair of characters."""
    return list(itertools.chain.from_iterable(map(_terms_in_word, text.split())))


def spaced(name: str) -> str:
    """Split an identifier into words separated by spaces."""
    return " ".join(_CAMEL_CASE_BOUNDARY.sub(" ", run) for run in _RUNS.findall(name))


@functools.lru_cache(maxsize=2**15)
def _terms_in_word(word: str) -> tuple[str, ...]:
    plain = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", word)))
    return tuple(term for run in _RUNS.findall(plain) for term in _terms_in(run))


@functools.lru_cache(maxsize=2**15)
def _terms_in(run: str) -> tuple[str, ...]:
    if _IS_UNSPACED(run):
        return (*run, *(run[at : at + 2] for at in range(len(run) - 1)))
    parts = _CAMEL_CASE_BOUNDARY.split(run)
    # GitHub is also written github.
    words = (word.casefold() for word in ([*parts, run] if len(parts) == 2 else parts))
    return tuple(_stem(word) for word in words if word not in _IGNORED)


def _stem(word: str) -> str:
    if sys.version_info < (3, 15):
        from Stemmer import Stemmer
    else:  # PyStemmer has no wheel here. This is Snowball in pure Python, which is quadratic in a word's length.
        from snowballstemmer import stemmer as Stemmer
    # A stemmer is cheap to create, and not thread-safe.
    return word if len(word) > _MAX_STEMMED_CHARS else str(Stemmer("english").stemWord(word))
