"""One account's SMTP and IMAP servers. Off this machine, nothing is sent before TLS is up and verified."""

import contextlib
import email.utils
import imaplib
import itertools
import re
import smtplib
import ssl
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from email.message import EmailMessage
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from talentry._support import described
from talentry.errors import DefinitionError, ToolError
from talentry.library.assistant import folder_names
from talentry.search.folding import folded

MAX_MESSAGE_BYTES = 50 * 2**20
_PORTS = {"smtp": 587, "smtps": 465, "imap": 143, "imaps": 993}
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")


class MailEndpoint(NamedTuple):
    host: str
    port: int
    starts_in_tls: bool

    @classmethod
    def of(cls, url: str, protocol: str) -> "MailEndpoint":
        parts = urlsplit(url)
        if parts.scheme not in (protocol, f"{protocol}s") or not parts.hostname or "@" in parts.netloc:
            raise DefinitionError(f"{protocol}= takes {protocol}s://host or {protocol}://host:port, with no password.")
        return cls(parts.hostname, parts.port or _PORTS[parts.scheme], parts.scheme != protocol)

    @property
    def needs_starttls(self) -> bool:
        return not self.starts_in_tls and self.host not in ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True)
class Account:
    username: str
    password: str | None = field(repr=False)
    tls: ssl.SSLContext
    timeout: float

    def failure(self, doing: str, error: Exception) -> ToolError:
        # An encoding error would quote the password.
        cause = "a login takes ASCII only" if isinstance(error, UnicodeError) else described(error)
        return ToolError(f"{doing}: {cause.replace(self.password, '[password]') if self.password else cause}")


def send(account: Account, server: MailEndpoint, message: EmailMessage, sender: str, recipients: Sequence[str]) -> None:
    """Send the message to all recipients or to none. A ToolError means that nothing was sent."""
    with contextlib.ExitStack() as stack:
        try:
            smtp = stack.enter_context(contextlib.closing(_smtp(account, server)))
            if server.needs_starttls:
                smtp.starttls(context=account.tls)
            smtp.ehlo_or_helo_if_needed()
            if account.password and smtp.has_extn("auth"):
                smtp.login(account.username, account.password)
            _check_accepted(smtp.mail(sender), sender)
            for recipient in recipients:
                _check_accepted(smtp.rcpt(recipient), recipient)
        except (OSError, UnicodeError) as error:
            raise account.failure(f"Nothing was sent through {server.host}", error) from None
        try:
            _check_accepted(smtp.data(message.as_bytes()), "the message")
        except smtplib.SMTPDataError as error:
            raise account.failure("Nothing was sent", error) from None
        except OSError as error:
            # The engine treats a timeout as a write that may have happened.
            raise TimeoutError("The server did not confirm the message, so it may have been sent.") from error
        with contextlib.suppress(OSError):
            smtp.quit()


def _smtp(account: Account, server: MailEndpoint) -> smtplib.SMTP:
    # Without a name, smtplib would look this machine's up. It sends none before the first command.
    if server.starts_in_tls:
        smtp: smtplib.SMTP = smtplib.SMTP_SSL(*server[:2], "unset", timeout=account.timeout, context=account.tls)
    else:
        smtp = smtplib.SMTP(*server[:2], "unset", timeout=account.timeout)
    # RFC 5321 has a client with no public name greet with its address. Servers may refuse "localhost".
    assert smtp.sock
    address = smtp.sock.getsockname()[0].partition("%")[0]
    smtp.local_hostname = f"[IPv6:{address}]" if ":" in address else f"[{address}]"
    return smtp


def _check_accepted(reply: tuple[int, bytes], what: str) -> None:
    code, text = reply
    if code not in (250, 251):
        raise ToolError(f"Nothing was sent. The server refused {what}: {code} {text.decode(errors='replace')}")


class ImapFolder:
    """An IMAP folder that is open read-only, so that not even a message's read flag can change."""

    def __init__(self, imap: imaplib.IMAP4) -> None:
        self._imap = imap

    def search(self, text: str, unread: bool, since: date | None) -> list[int]:
        criteria = ["UNSEEN" if unread else "ALL"]
        if since:
            criteria += ["SINCE", f"{since.day}-{_MONTHS[since.month - 1]}-{since.year:04}"]
        if text:
            # A literal goes with its length, so nothing in it can be read as a command.
            criteria, self._imap.literal = ["CHARSET", "UTF-8", *criteria, "TEXT"], text.encode()  # type: ignore[assignment]
        return sorted(int(uid) for line in self._command("SEARCH", *criteria) for uid in (line or b"").split())

    def headers(self, uids: Sequence[int]) -> dict[int, bytes]:
        return self._fetch(uids, "BODY.PEEK[HEADER]") if uids else {}

    def message(self, uid: int) -> bytes:
        found = self._fetch([uid], f"BODY.PEEK[]<0.{MAX_MESSAGE_BYTES + 1}>")
        if uid not in found:
            raise ToolError(f"There is no message {uid} in this folder.")
        if len(found[uid]) > MAX_MESSAGE_BYTES:
            raise ToolError(f"The message is larger than {MAX_MESSAGE_BYTES // 2**20} MB.")
        return found[uid]

    def _fetch(self, uids: Sequence[int], part: str) -> dict[int, bytes]:
        items = self._command("FETCH", ",".join(map(str, uids)), f"(UID {part})")
        # A server may name the UID before the content or after it.
        return {
            int(uid[1]): item[1]
            for item, rest in itertools.pairwise(items)
            if isinstance(item, tuple) and (uid := re.search(rb"UID (\d+)", item[0] + rest))
        }

    def _command(self, command: str, *arguments: str) -> list[Any]:
        status, lines = self._imap.uid(command, *arguments)
        if status != "OK":
            raise imaplib.IMAP4.error(lines)
        return lines


@contextlib.contextmanager
def opened(account: Account, server: MailEndpoint, folder: str) -> Iterator[ImapFolder]:
    try:
        with contextlib.ExitStack() as stack:
            if server.starts_in_tls:
                imap: imaplib.IMAP4 = imaplib.IMAP4_SSL(*server[:2], ssl_context=account.tls, timeout=account.timeout)
            else:
                imap = imaplib.IMAP4(*server[:2], timeout=account.timeout)
            stack.callback(_log_out, imap)
            if server.needs_starttls:
                imap.starttls(account.tls)
            imap.login(_quoted(account.username), account.password or "")
            _select(imap, folder)
            yield ImapFolder(imap)
    except (imaplib.IMAP4.error, OSError, UnicodeError) as error:
        raise account.failure(f"The mail on {server.host} cannot be read", error) from None


def _select(imap: imaplib.IMAP4, folder: str) -> None:
    def selects(name: bytes) -> bool:
        quoted: Any = b'"%s"' % re.sub(rb'["\\]', rb"\\\g<0>", name)
        return imap.select(quoted, readonly=True)[0] == "OK"

    if selects(folder_names.encoded(folder)):
        return
    known = {name: folder_names.decoded(name) for name in folder_names.listed(imap.list()[1])}
    # A person does not see whether an accent is one character or two, and may not mind the case.
    alike = [name for name, shown in known.items() if folded(shown) == folded(folder) or name == folder.encode()]
    if len(alike) != 1 or not selects(alike[0]):
        raise ToolError(f"There is no folder {folder}. There are: {', '.join(known.values())}")


def _log_out(imap: imaplib.IMAP4) -> None:
    try:
        imap.logout()
    except (imaplib.IMAP4.error, OSError):
        with contextlib.suppress(OSError):
            imap.shutdown()


def _quoted(text: str) -> str:
    return f'"{email.utils.quote(text)}"'
