"""Semantic search, with a disk cache so that each document is embedded once."""

import contextlib
import hashlib
import logging
import sqlite3
from collections.abc import Collection
from pathlib import Path
from typing import Any

from talentry._support import encodable, import_extra
from talentry.search import embeddings
from talentry.search.lexical import Document
from talentry.search.words import spaced

logger = logging.getLogger("talentry")
_BATCH_SIZE = 256


class SemanticIndex:
    """An index of document embeddings. Searching blocks, and downloads the model on first use."""

    def __init__(self) -> None:
        self._numpy = import_extra("numpy", "semantic")
        self._texts: dict[str, tuple[str, str]] = {}
        self._vectors: dict[str, bytes] = {}
        self._matrix: Any = None

    def add(self, key: str, document: Document) -> None:
        """Index a document as the mean of two vectors, with and without details, which help only some queries."""
        brief = encodable(f"{spaced(document.name)}: {document.description} {spaced(document.parameters)}".strip())
        self._texts[key], self._matrix = (brief, encodable(f"{brief} {document.details}".strip())), None

    def remove(self, key: str) -> None:
        self._texts.pop(key, None)
        self._matrix = None

    def scores(self, query: str) -> dict[str, float]:
        """Return the cosine similarity between the query and each document."""
        wanted = embeddings.embed(encodable(query))
        if self._matrix is None:
            texts = [text for pair in self._texts.values() for text in pair]
            known = self._vectors | _vectors_of(set(texts) - self._vectors.keys())
            self._vectors = {text: known[text] for text in texts}
            rows = self._numpy.frombuffer(b"".join(known[text] for text in texts), dtype="float32")
            self._matrix = rows.reshape(-1, 2, len(wanted)).mean(axis=1)
        return dict(zip(self._texts, (self._matrix @ wanted).tolist(), strict=True))


def cache_file() -> Path:
    assets = import_extra("huggingface_hub", "semantic").cached_assets_path("talentry", namespace=embeddings.REPO)
    return Path(assets) / "vectors.sqlite"


def _vectors_of(texts: Collection[str]) -> dict[str, bytes]:
    vectors: dict[str, bytes] = {}
    try:
        with contextlib.closing(sqlite3.connect(cache_file())) as cache:
            cache.execute("CREATE TABLE IF NOT EXISTS vectors (digest BLOB PRIMARY KEY, vector BLOB NOT NULL)")
            for text in texts:
                if row := cache.execute("SELECT vector FROM vectors WHERE digest = ?", [_digest(text)]).fetchone():
                    vectors[text] = row[0]
            missing = [text for text in texts if text not in vectors]
            for start in range(0, len(missing), _BATCH_SIZE):
                made = {text: embeddings.embed(text).tobytes() for text in missing[start : start + _BATCH_SIZE]}
                vectors |= made
                with cache:
                    rows = zip(map(_digest, made), made.values(), strict=True)
                    cache.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", rows)
    except (sqlite3.Error, OSError) as error:
        logger.warning("Embeddings cannot be cached on disk, so each start works them out again: %s", error)
    return {text: vectors.get(text) or embeddings.embed(text).tobytes() for text in texts}


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()
