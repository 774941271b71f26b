"""Model files from the Hugging Face hub, by way of its cache."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from talentry._support import import_extra
from talentry.errors import ModelUnavailableError


def list_files(repo: str) -> list[str]:
    client = import_extra("huggingface_hub", "semantic")
    with _explained(repo):
        return list(client.list_repo_files(repo))


def download(repo: str, file: str) -> Path:
    """Return the path of a file, downloading it if it is not cached. A download shows its progress on a terminal."""
    client = import_extra("huggingface_hub", "semantic")
    with _explained(f"{repo}/{file}"):
        return cached(repo, file) or Path(client.hf_hub_download(repo, file))


def cached(repo: str, file: str) -> Path | None:
    """Return the path of a file if it has been downloaded. The hub is not asked."""
    found = import_extra("huggingface_hub", "semantic").try_to_load_from_cache(repo, file)
    return Path(found) if isinstance(found, str) else None


def progress(title: str, total_bytes: int) -> Any:
    """Return a progress bar like that of downloads. It shows off a terminal too: the wait is long and happens once."""
    return import_extra("huggingface_hub.utils", "semantic").tqdm(
        desc=title, total=total_bytes, unit="B", unit_scale=True, mininterval=1
    )


@contextlib.contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the client lets its transport's errors through, which share no base
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ModelUnavailableError(
            f"{what} cannot be downloaded from the Hugging Face hub: {cause} "
            "(check the name and the network, and set HF_TOKEN for a gated model)"
        ) from error
