import pytest

pytest.register_assert_rewrite("tests.examples.bank_desk")

from tests.examples.bank_desk import Desk  # noqa: E402


@pytest.fixture(params=["memory", "sqlite"])
async def desk(request, tmp_path):
    desk = Desk(f"sqlite:///{tmp_path}/runs.db" if request.param == "sqlite" else None)
    yield desk
    desk.agent.store.close()
