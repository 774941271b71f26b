"""What the tests of the web, memory and office Talents share."""

import socket

import pytest
from aiohttp import web

from talentry import ChatModel, ReActAgent
from tests.support import Script


async def observed(talent, *calls, **options):
    """What a model reads after it makes these calls, one to a reply."""
    script = Script(*calls)
    await ReActAgent(ChatModel(script), talents=[talent], max_steps=len(calls) + 2).run("Go on.", **options)
    return script.observations


class Site:
    """A loopback server. `pages` maps paths to handlers, and `requests` is what has arrived."""

    def __init__(self):
        self.pages, self.requests = {}, []

    def serve(self, path, body="", content_type="text/html", status=200, **headers):
        async def handler(request):
            data = body.encode() if isinstance(body, str) else body
            return web.Response(body=data, status=status, headers={"Content-Type": content_type, **headers})

        self.pages[path] = handler

    async def handle(self, request):
        self.requests.append(request)
        return await self.pages[request.path](request) if request.path in self.pages else web.Response(status=404)


@pytest.fixture
def fence(monkeypatch):
    """The set of sockets that may be connected to. Whatever a guard lets through, nothing else is reached."""
    own = set()
    connect = socket.socket.connect

    def fenced_connect(self, address):
        if tuple(address[:2]) not in own:
            pytest.fail(f"{address} is not one of this test's servers")
        return connect(self, address)

    def no_dns(host, port, *options, **named):
        if (host, port) not in own:
            pytest.fail(f"{host} was looked up")
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (host, port))]

    monkeypatch.setattr(socket.socket, "connect", fenced_connect)
    monkeypatch.setattr(socket, "getaddrinfo", no_dns)
    return own


@pytest.fixture
async def new_site(fence):
    runners = []

    async def start():
        site = Site()
        runners.append(runner := web.ServerRunner(web.Server(site.handle, handler_cancellation=True)))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        fence.add(runner.addresses[0])
        site.port = runner.addresses[0][1]
        site.url = f"http://127.0.0.1:{site.port}"
        return site

    yield start
    for runner in runners:
        await runner.cleanup()


@pytest.fixture
async def site(new_site):
    return await new_site()


def pdf(*pages):
    """A PDF with this text on each page. None gives a page that is one image."""
    font = "<< /Font << /F << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >> >>"
    kids = " ".join(f"{3 + 2 * at} 0 R" for at in range(len(pages)))
    objects = ["<< /Type /Catalog /Pages 2 0 R >>", f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} >>"]
    for text in pages:
        lines = " T* ".join(f"({line}) Tj" for line in (text or "").split("\n"))
        image = "BI /W 1 /H 1 /BPC 8 /CS /G ID x EI"
        stream, box = image if text is None else f"BT /F 12 Tf 14 TL 72 720 Td {lines} ET", "/MediaBox [0 0 612 792]"
        objects.append(f"<< /Type /Page /Parent 2 0 R {box} /Resources {font} /Contents {len(objects) + 2} 0 R >>")
        objects.append(f"<< /Length {len(stream)} >>\nstream\n{stream}\nendstream")
    body, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, content in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{content}\nendobj\n"
    return f"{body}{table}trailer\n<< /Size {len(objects) + 1} /Root 1 0 R >>\nstartxref\n{len(body)}\n%%EOF\n".encode()
