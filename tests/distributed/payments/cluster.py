"""Two `talentry serve` processes on one database, with or without two workers, and clients for them."""

import asyncio
import inspect
import itertools
import os
import re
import subprocess
import sys
import time
from contextlib import asynccontextmanager

import httpx2
from openai import AsyncOpenAI

from tests.support import ROOT

APP = "tests.distributed.payments.app"
PATIENCE = 120  # seconds; only a test that fails waits for as long


async def until(condition):
    """The first true value of a function, sync or async."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        await asyncio.sleep(0.05)
    raise TimeoutError(inspect.getsource(condition))


def http_client(**options):
    return httpx2.AsyncClient(
        timeout=PATIENCE, trust_env=False, verify=False, **options
    )  # loading certificates is slow


class Process:
    def __init__(self, log, env, *arguments):
        self._log, self._env, self._arguments = log, env, arguments
        self.start()

    def start(self):
        with self._log.open("a") as log:
            self._log_start = log.tell()
            command = [sys.executable, "-u", "-m", "talentry", *self._arguments]
            self.popen = subprocess.Popen(command, cwd=ROOT, env=self._env, stdout=log, stderr=log)

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def port(self):
        """None unless it is a server that is up."""
        said = re.search(rb"Serving \S+ at http://127.0.0.1:(\d+)\n", self._log.read_bytes()[self._log_start :])
        return int(said[1]) if said and self.popen.poll() is None else None

    async def takes_no_runs(self):
        if not (port := self.port()):
            return True
        async with http_client(headers={"Authorization": "Bearer operator"}) as http:
            try:
                response = await http.post(f"http://127.0.0.1:{port}/api/runs", json={"prompt": "Hello"})
            except httpx2.TransportError:
                return True
        return response.status_code == 503


class Cluster:
    def __init__(self, folder, postgres, temporal, service):
        self.folder, self.postgres, self.temporal, self.service = folder, postgres, temporal, service
        env = os.environ | {"PAYMENTS_URL": service.url, "AGENT_NAME": folder.name}
        self.store_url = postgres.new_database()
        shared = [f"{APP}:agent", "--store", self.store_url, *(["--temporal", temporal] if temporal else [])]
        serve = ["serve", *shared, "--auth", f"{APP}:authenticate", "--port", "0"]
        self.servers = [Process(folder / f"server-{n}.log", env, *serve) for n in range(2)]
        self.workers = [Process(folder / f"worker-{n}.log", env, "worker", *shared) for n in range(2 * bool(temporal))]
        self.payers = self.workers or self.servers  # the processes in which tools run

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for process in self.servers + self.workers:
            process.kill()

    async def start(self):
        """Replace the processes that have ended, and wait for both servers."""
        for process in self.servers + self.workers:
            if process.popen.poll() is not None:
                process.start()
        await until(lambda: all(server.port() for server in self.servers))

    def _http(self, servers, sent):
        """A client that takes the live servers in turn, as a load balancer would."""
        turns = itertools.cycle([self.servers[n] for n in servers])

        async def route(request):
            port = await until(lambda: next(turns).port())
            request.url = request.url.copy_with(port=port)
            sent.append(request)

        return http_client(event_hooks={"request": [route]})

    @asynccontextmanager
    async def openai(self, servers=(0, 1), sent=None, **options):
        http = self._http(servers, [] if sent is None else sent)
        async with AsyncOpenAI(base_url="http://127.0.0.1/v1", api_key="clerk", http_client=http, **options) as client:
            yield client

    async def chat(self, text, **options):
        async with self.openai(**options) as client:
            return await client.chat.completions.create(model="agent", messages=[{"role": "user", "content": text}])

    async def send(self, who, path, body=None, *, server=0, key=None):
        headers = {"Authorization": f"Bearer {who}"} | ({"Idempotency-Key": key} if key else {})
        async with self._http([server], []) as http:
            method = "GET" if body is None else "POST"
            return await http.request(method, f"http://127.0.0.1/api/{path}", json=body, headers=headers)

    async def api(self, *request, **options):
        response = await self.send(*request, **options)
        assert response.is_success, response.text
        return response.json()

    async def decide(self, run, action, *, who="lead", server=0, wait=True, **fields):
        body = {"decisions": [{"id": run["pending"][0]["id"], "action": action, **fields}], "wait": wait}
        return await self.send(who, f"runs/{run['id']}/decisions", body, server=server)

    async def runs(self, order=""):
        runs = (await self.api("operator", "runs?limit=200", server=1))["runs"]
        return [run for run in runs if order in run["prompt"]]

    async def crashed(self):
        return (await self.api("operator", "inbox"))["crashed"]

    async def settled(self, order):
        """The one run for this order, once it has ended or waits."""

        async def at_rest():
            [run] = await self.runs(order)
            return run["status"] != "running" and await self.api(
                "lead" if run["pending"] else "clerk", f"runs/{run['id']}"
            )

        return await until(at_rest)
