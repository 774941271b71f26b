"""A real SMTP server (aiosmtpd) that delivers to a real IMAP server (pymap), both on loopback."""

import contextlib
import imaplib
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from benchmarks.services import free_port

USER, PASSWORD = "ann@office.test", 'pass "word" 7'


@pytest.fixture(scope="session")
def imap_port():
    port = free_port()
    command = [Path(sys.executable).parent / "pymap", "--host", "127.0.0.1", "--port", str(port), "--no-tls"]
    command += ["--no-service", "managesieve", "--no-service", "admin"]
    with subprocess.Popen([*command, "dict", "--demo-user", USER, "--demo-password", PASSWORD]) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            yield port
        finally:
            process.kill()


class PostOffice:
    def __init__(self, imap_port, fence):
        self.imap_port, self.fence, self.delivered, self.logins = imap_port, fence, [], []
        self.imap = f"imap://127.0.0.1:{imap_port}"
        self.hangs_up = False
        self.stack = contextlib.ExitStack()

    def start_smtp(self, **options):
        self.fence.add(("127.0.0.1", port := free_port()))
        options = {"authenticator": self.authenticate, "auth_require_tls": False, **options}
        controller = Controller(self, hostname="127.0.0.1", port=port, server_hostname="office.test", **options)
        controller.start()
        self.stack.callback(controller.stop)
        return port

    @contextlib.contextmanager
    def inbox(self):
        with imaplib.IMAP4("127.0.0.1", self.imap_port) as imap:
            imap.login(USER, PASSWORD)
            imap.select()
            yield imap

    def put(self, message):
        with self.inbox() as imap:
            imap.append("INBOX", None, None, message)

    def authenticate(self, server, session, envelope, mechanism, login):
        self.logins.append(login)
        return AuthResult(success=login == (USER.encode(), PASSWORD.encode()), handled=False)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("nobody@"):
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.delivered.append(envelope)
        self.greeting = session.host_name
        self.put(envelope.content)
        if self.hangs_up:
            server.transport.close()
        return "250 OK"


@pytest.fixture
def post(imap_port, fence):
    fence.add(("127.0.0.1", imap_port))
    post = PostOffice(imap_port, fence)
    with post.stack:
        post.smtp = f"smtp://127.0.0.1:{post.start_smtp()}"
        yield post
    with post.inbox() as imap:
        imap.store("1:*", "+FLAGS", "\\Deleted")
        imap.expunge()
