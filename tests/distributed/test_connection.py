"""How the namespace, TLS and the key reach Temporal's client."""

import os

import pytest

from talentry import QueueError, ReActAgent
from talentry.cli import main
from talentry.distributed import work
from talentry.distributed.connection import Temporal, connect
from tests.support import Script

KEY, ADDRESS = "PRIVATE-key", "127.0.0.1:1"


@pytest.fixture(autouse=True)
def config_file(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(path := tmp_path / "temporal.toml"))
    return path


@pytest.fixture
def attempts(monkeypatch):
    async def refuse(**settings):
        seen.append(settings)
        raise RuntimeError(f"Refused {settings.get('api_key')}")

    seen = []
    monkeypatch.setattr(Temporal, "connect", refuse)
    return seen


def test_the_workers_flags_and_the_environment_add_up(attempts, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("TEMPORAL_API_KEY", f"{KEY}\n")
    monkeypatch.setenv("TEMPORAL_NAMESPACE", "from-the-environment")
    command = ["worker", "tests.distributed.app:agent", "--temporal", ADDRESS, "--store", f"sqlite:///{tmp_path}/r.db"]
    for flags in ([], ["--namespace", "flag"]):
        with pytest.raises(SystemExit):
            main([*command, *flags])
    common = {"target_host": ADDRESS, "api_key": KEY, "tls": True}
    assert attempts == [common | {"namespace": "from-the-environment"}, common | {"namespace": "flag"}]
    assert KEY not in str(capsys.readouterr())


async def test_a_key_for_another_server_is_not_sent(attempts, config_file):
    config_file.write_text(f'[profile.default]\naddress = "127.0.0.1:2"\napi_key = "{KEY}"\n')
    with pytest.raises(QueueError):
        await connect(ADDRESS, tls=True)
    assert attempts == [{"target_host": ADDRESS, "tls": True}]


async def test_bad_settings_are_named_without_the_key(attempts, config_file, monkeypatch):
    config_file.write_text(f"[profile.default]\napi_key = {KEY}\n")
    with pytest.raises(QueueError, match="not valid") as raised:
        await connect(ADDRESS)
    assert KEY not in str(raised.value)
    config_file.unlink()
    monkeypatch.setenv("TEMPORAL_TLS_CLIENT_CERT_PATH", str(config_file))
    with pytest.raises(QueueError, match="cannot be read"):
        await connect(ADDRESS)


async def test_a_worker_names_an_unknown_namespace(temporal, tmp_path):
    agent = ReActAgent(Script(), store=f"sqlite:///{tmp_path}/runs.db")
    with pytest.raises(QueueError, match="Namespace nope was not found"):
        await work(agent, await connect(temporal, "nope"))


async def test_tls_never_falls_back_to_plain_text(temporal):
    with pytest.raises(QueueError, match="cannot be reached"):
        await connect(temporal, tls=True)
