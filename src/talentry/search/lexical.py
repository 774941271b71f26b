"""BM25 over weighted fields."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from talentry.search.words import terms


class Document(NamedTuple):
    name: str
    description: str
    parameters: str = ""
    """The parameters' names."""
    details: str = ""
    """The parameters' descriptions and defaults."""
    choices: str = ""
    """The parameters' enum values."""


class _Field(NamedTuple):
    weight: float
    usual_length: int
    """A constant in place of BM25's mean field length, so that adding a document changes no other's weights."""
    length_penalty: float


# In Document's order. Tuned on half of the benchmark's queries: see benchmarks/gateways.py.
_FIELDS = (_Field(2.5, 3, 0.5), _Field(1.5, 9, 0.7), _Field(0.6, 4, 0.3), _Field(0.6, 19, 0.3), _Field(1.5, 5, 0.2))
_SATURATION = 1.5
_NUMBER_WEIGHT = 0.4
"""The weight of a numeric query term. It is low, since a number in a request is usually an argument."""


class LexicalIndex:
    def __init__(self) -> None:
        self._postings: dict[str, dict[str, float]] = {}
        self._terms: dict[str, tuple[str, ...]] = {}

    def add(self, key: str, document: Document) -> None:
        self.remove(key)
        counts: dict[str, float] = {}
        for text, (weight, usual_length, penalty) in zip(document, _FIELDS, strict=True):
            found = terms(text)
            increment = weight / (1 - penalty + penalty * len(found) / usual_length)
            for term in found:
                counts[term] = counts.get(term, 0) + increment
        for term, count in counts.items():
            self._postings.setdefault(term, {})[key] = count / (count + _SATURATION)
        self._terms[key] = tuple(counts)

    def remove(self, key: str) -> None:
        for term in self._terms.pop(key, ()):
            del self._postings[term][key]
            if not self._postings[term]:
                del self._postings[term]

    def scores(self, query: str, beside: Sequence["LexicalIndex"] = ()) -> dict[str, float]:
        """Score the documents that share a term with the query, counting those `beside` towards the IDF too."""
        indexes = {self, *beside}
        total = sum(len(index._terms) for index in indexes)
        scores: dict[str, float] = {}
        so_far = scores.get
        for term in dict.fromkeys(terms(query)):
            if postings := self._postings.get(term):
                idf = _idf(sum(len(index._postings.get(term, ())) for index in indexes), total)
                weight = idf * (_NUMBER_WEIGHT if term.isdigit() else 1)
                for key, strength in postings.items():
                    scores[key] = so_far(key, 0.0) + weight * strength
        return scores


def _idf(matching: int, total: int) -> float:
    """Return the inverse document frequency, scaled to at most 1 so that index size does not affect its weight."""
    return math.log((max(total, matching) + 1) / (matching + 0.5)) / math.log((total + 1) / 1.5)
