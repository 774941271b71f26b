"""Finds facts by meaning. Their embeddings stay in this process, so that no copy on disk outlives an erasure."""

import hashlib
import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Iterable
from typing import Any

from talentry._support import described, encodable
from talentry.library.memory.file import Fact
from talentry.search import embeddings
from talentry.search.words import spaced

logger = logging.getLogger("talentry")
_RELATED_COSINE = 0.3
_CACHED = 30_000
_RETRY_SECONDS = 600
_downloads: list[float] = []
_vectors: OrderedDict[bytes, Any] = OrderedDict()
_lock = threading.Lock()


def related(facts: list[Fact], query: str, max_new: int | None = None) -> list[Fact]:
    """Return the facts that are close to the query in meaning, the closest first. It never raises.

    Args:
        max_new: How many facts may be embedded now. The others wait for a later call, and so does a download.
    """
    try:
        if not (facts and query.strip() and (embeddings.is_available() or (max_new is None and _may_download()))):
            return []
        wanted, vectors = embeddings.embed_uncached(encodable(query)), _vectors_of(facts, max_new)
    except Exception as error:  # onnxruntime's errors share no base, and the keywords still work
        logger.warning("Memory searches by keywords only: %s", described(error))
        return []
    cosines = {fact: float(wanted @ vector) for fact, vector in vectors.items()}
    return sorted((fact for fact in cosines if cosines[fact] >= _RELATED_COSINE), key=lambda fact: -cosines[fact])


def _may_download() -> bool:
    """Say yes only now and then, so that not every search waits for a network that is not there."""
    now = time.monotonic()
    if not embeddings.is_installed() or (_downloads and now - _downloads[-1] < _RETRY_SECONDS):
        return False
    _downloads[:] = [now]
    return True


def drop_embeddings(facts: Iterable[Fact] | None = None) -> None:
    """Drop the embeddings of these facts, or of all."""
    with _lock:
        for digest in list(_vectors) if facts is None else map(_digest, facts):
            _vectors.pop(digest, None)


def _vectors_of(facts: list[Fact], max_new: int | None) -> dict[Fact, Any]:
    digests = {fact: _digest(fact) for fact in facts}
    with _lock:
        found = {fact: _vectors[digest] for fact, digest in digests.items() if digest in _vectors}
    for fact in [fact for fact in facts if fact not in found][:max_new]:
        found[fact] = embeddings.embed_uncached(_text(fact))
    with _lock:
        for fact, vector in found.items():
            _vectors[digests[fact]] = vector
            _vectors.move_to_end(digests[fact])
        while len(_vectors) > _CACHED:
            _vectors.popitem(last=False)
    return found


def _text(fact: Fact) -> str:
    return encodable(f"{spaced(fact.key)}: {fact.text}")


def _digest(fact: Fact) -> bytes:
    return hashlib.sha256(_text(fact).encode()).digest()
