"""Resolves the name after `local:` to a GGUF file on disk."""

import json
import re
from pathlib import Path

from talentry import hub
from talentry._support import import_extra
from talentry.errors import ModelUnavailableError

TINY = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMALL = "HuggingFaceTB/SmolLM3-3B"
_ALIASES = {"tiny": TINY, "small": SMALL}
# Where a checkpoint's ready GGUF is, if not beside it under NAME-GGUF. ggml-org is the maker of llama.cpp.
_PUBLISHED = {TINY.lower(): None, SMALL.lower(): "ggml-org/SmolLM3-3B-GGUF"}
_HUB_NAME = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(?::(?P<choice>.+))?")
_SHARD = re.compile(r"-\d{5}-of-\d{5}\.gguf$")
_PREFERRED = ("q4_k_m", "q8_0")


def gguf_for(name: str) -> Path:
    """Return the GGUF for `tiny`, `small`, a file, or a hub repository with an optional `:file` or `:quantisation`."""
    path = Path(name).expanduser()
    if name.lower() not in _ALIASES and path.is_file():
        return _checked(path.resolve())
    named = _HUB_NAME.fullmatch(_ALIASES.get(name.lower(), name))
    if named is None or named["repo"].lower().endswith(".gguf"):
        raise ModelUnavailableError(
            f"There is no model file {name}. After `local:` comes tiny, small, a GGUF file, or owner/repository."
        )
    repo, choice = named["repo"], named["choice"]

    # Remembering the choice lets every later start go without the network.
    assets = import_extra("huggingface_hub", "local").cached_assets_path("talentry", namespace=repo)
    note = Path(assets) / f"{re.sub(r'[^A-Za-z0-9_.-]', '_', choice or 'default')}.json"
    if note.exists() and (known := Path(json.loads(note.read_text()))).is_file():
        return known
    found = _fetch(repo, choice, Path(assets))
    note.write_text(json.dumps(str(found)))
    return found


def choose_files(files: list[str], choice: str | None, repo: str) -> list[str]:
    """Return the one GGUF file that matches `choice`, or all of its shards."""
    models: dict[str, list[str]] = {}
    for file in sorted(files):
        if file.lower().endswith(".gguf") and "mmproj" not in file.lower():
            models.setdefault(_SHARD.sub(".gguf", file), []).append(file)
    for wanted in [choice.lower()] if choice else [*_PREFERRED, ""]:
        for fits in (lambda m, w: m == w, lambda m, w: m.endswith(f"{w}.gguf"), lambda m, w: w in m):
            matching = [model for model in models if fits(model.lower(), wanted)]
            if len(matching) == 1:
                return models[matching[0]]
    raise ModelUnavailableError(
        f"Name one GGUF of {repo}, as local:{repo}:FILE. It has: {', '.join(models) or 'none'}."
    )


def _fetch(repo: str, choice: str | None, assets: Path) -> Path:
    files = hub.list_files(repo)
    if any(file.lower().endswith(".gguf") for file in files):
        return _download(repo, files, choice)
    if published := _PUBLISHED.get(repo.lower(), f"{repo}-GGUF"):
        try:
            ready = hub.list_files(published)
        except ModelUnavailableError:
            pass  # there is none, or a mirror lacks it
        else:
            return _download(published, ready, choice)
    if choice:
        return _download(repo, files, choice)
    import_extra("gguf", "local")
    from talentry.providers.local.convert import convert

    return convert(repo, files, assets / "model.gguf")


def _download(repo: str, files: list[str], choice: str | None) -> Path:
    shards = [hub.download(repo, file) for file in choose_files(files, choice, repo)]
    return _checked(shards[0])


def _checked(path: Path) -> Path:
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise ModelUnavailableError(f"{path} is not a GGUF file.")
    return path
