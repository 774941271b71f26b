import asyncio
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import urllib.request

import pytest

from benchmarks.serving import streams
from tests.framework import Framework, policy
from tests.support import ROOT

APP = "from tests.server.desk import authenticate, make_agent\nagent = make_agent()\n"


@pytest.fixture
def talentry(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    with contextlib.ExitStack() as started:

        def start(*arguments, token=""):
            env = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "src")]), "TALENTRY_TOKEN": token}
            command, pipes = [sys.executable, "-m", "talentry", *arguments], dict.fromkeys(["stdout", "stderr"], -1)
            process = started.enter_context(subprocess.Popen(command, cwd=tmp_path, env=env, text=True, **pipes))
            started.callback(process.kill)
            return process

        yield start


def opened(url, token, body=None):
    request = urllib.request.Request(url, body and json.dumps(body).encode(), {"Authorization": f"Bearer {token}"})
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_serve_makes_a_token_and_stops_with_a_stream_open(talentry, stop):
    server = talentry("serve", "app:agent", "--port", "0")
    url, token = re.search(
        r"(http://127.0.0.1:\d+)/#token=(\S+)", server.stderr.readline() + server.stderr.readline()
    ).groups()
    with opened(f"{url}/api/runs", token, {"prompt": "a|b"}) as response:
        run_id = json.load(response)["id"]
    with opened(f"{url}/api/runs/{run_id}/events", token) as stream:
        assert any(b"TextDelta" in line for line in stream)
        server.send_signal(stop)
        assert b'"status":"stopped"' in stream.read()
    assert "Traceback" not in server.communicate(timeout=60)[1]
    arguments = (run_id, "--html") if stop == signal.SIGINT else ("--html", run_id)
    page = talentry("runs", "show", *arguments).communicate(timeout=60)[0]
    assert page.startswith("<!doctype html>") and '"status": "stopped"' in page


def test_a_given_token_is_not_printed_and_a_taken_port_is_named(talentry):
    server = talentry("serve", "app:agent", "--port", "0", token="chosen-one")
    welcome = "".join(server.stderr.readline() for _ in range(5))
    assert "chosen-one" not in welcome
    port = re.search(r":(\d+)", welcome)[1]
    second = talentry("serve", "app:agent", "--port", port, "--auth", "app:authenticate")
    assert second.communicate(timeout=60)[1].startswith(f"talentry: Cannot listen on 127.0.0.1, port {port}: ")


def test_the_benchmark_loses_nothing_on_a_small_crowd(monkeypatch):
    monkeypatch.chdir(ROOT)
    assert streams.main(25) == 0


def test_an_enforcer_is_served_without_the_chat_protocols(talentry, tmp_path):
    (tmp_path / "rules.py").write_text("from tests.framework import policy\nenforcer = policy(store='sqlite:///r.db')")
    asyncio.run(Framework(policy(store=f"sqlite:///{tmp_path / 'r.db'}")).ask_for_refund())
    server = talentry("serve", "rules:enforcer", "--port", "0", token="chosen-one")
    welcome = [server.stderr.readline().split() for _ in range(3)]
    assert [line[0] for line in welcome] == ["Serving", "Studio", "Token"]
    with opened(f"{welcome[0][-1]}/api/inbox", "chosen-one") as response:
        assert [run["tool"] for run in json.load(response)["runs"]] == ["refund"]
