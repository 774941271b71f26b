import contextlib
import multiprocessing

import pytest

from talentry import MemoryStore
from talentry.stores import open_store


@pytest.fixture(params=["memory", "sqlite", "postgresql"])
def open_again(request, tmp_path):
    if request.param == "memory":
        url = MemoryStore()
    else:
        is_file = request.param == "sqlite"
        url = f"sqlite:///{tmp_path}/runs.db" if is_file else request.getfixturevalue("postgres").new_database()
    with contextlib.ExitStack() as opened:
        yield lambda: opened.enter_context(contextlib.closing(open_store(url)))


@pytest.fixture(scope="session")
def processes():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.stores.crashing", "tests.stores.racing", "talentry.stores.sqlite"])
    return context
