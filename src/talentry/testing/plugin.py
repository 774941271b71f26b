"""The pytest plugin: a `scripted_model` fixture, and a `recorded` marker. It does nothing to other tests."""

import re
from collections.abc import Generator, Iterator
from pathlib import Path

import pytest

from talentry.providers.names import digest
from talentry.testing import ScriptedModel, record, replay, use_model


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("talentry").addoption(
        "--talentry-record",
        action="store_true",
        help="let tests marked `recorded` call their real models, and save the replies",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "recorded(ignore=()): answer the test's model calls from its recording")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    if not (marker := item.get_closest_marker("recorded")):
        return (yield)
    play = record if item.config.getoption("talentry_record") else replay
    with play(_recording_of(item), **marker.kwargs):
        return (yield)


@pytest.fixture
def scripted_model() -> Iterator[ScriptedModel]:
    """Replace every model with a ScriptedModel for the length of the test. Give it steps with `add`."""
    model = ScriptedModel()
    with use_model(model):
        yield model


def _recording_of(item: pytest.Item) -> Path:
    name = item.nodeid.partition("::")[2].replace("::", ".")
    # Parameters may hold anything, and some file systems ignore letter case.
    plain = re.sub(r"[^a-z0-9_.-]+", "-", name.lower()).strip("-")[:100]
    stem = name if plain == name else f"{plain}-{digest(name)[:8]}"
    return item.path.parent / "recordings" / item.path.stem / f"{stem}.json"
