import email
import email.policy
import json
import socket
import ssl

import pytest
import trustme

from talentry import ChatModel, DefinitionError, ReActAgent
from talentry.library.assistant import Mail
from tests.library.office.mail_server import PASSWORD, USER
from tests.library.office.support import observed
from tests.support import Script, call

# aiosmtpd warns of its own attribute at each login.
pytestmark = pytest.mark.filterwarnings("ignore:Session.login_data")


def mail(post, **options):
    return Mail(f"Ann <{USER}>", **{"smtp": post.smtp, "imap": post.imap, "password": PASSWORD} | options)


def send(**changes):
    return call("send_email", **{"to": ["bob@office.test"], "subject": "Grüße", "body": "绿茶\n.\nBye"} | changes)


async def approved(talent, *calls):
    agent = ReActAgent(ChatModel(script := Script(*calls)), talents=[talent])
    run = await agent.run("Send it.")
    if run.status == "waiting":
        run = await agent.resume(run.id, approve=[run.pending[0].id])
    return run, script.observations[0]


@pytest.fixture
def elsewhere(post, monkeypatch):
    """mail.test counts as another machine, and is the loopback server."""
    fenced = socket.getaddrinfo
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda host, *rest: fenced(host.replace("mail.test", "127.0.0.1"), *rest)
    )


async def test_a_message_goes_out_once_approved_and_is_read_back(post, tmp_path):
    (tmp_path / "menu.pdf").write_bytes(b"%PDF-")
    talent = mail(post, attachments=tmp_path)
    sending = send(cc=["cat@office.test"], attachments=["menu.pdf"], in_reply_to="<1@office.test>")
    agent = ReActAgent(ChatModel(Script(sending)), talents=[talent])
    run = await agent.run("Send it.")
    assert (run.status, post.delivered, post.logins) == ("waiting", [], [])
    run = await agent.resume(run.id, approve=[run.pending[0].id])
    [envelope] = post.delivered
    assert (envelope.mail_from, envelope.rcpt_tos) == (USER, ["bob@office.test", "cat@office.test"])
    assert email.message_from_bytes(envelope.content)["In-Reply-To"] == "<1@office.test>"
    assert "Bye" not in run.to_json() and post.greeting == "[127.0.0.1]"

    [listed] = json.loads((await observed(talent, call("list_emails", unread=True, since="2020-01-01")))[0])["messages"]
    assert (listed["From"], listed["Subject"]) == (f"Ann <{USER}>", "Grüße")
    text, unread = await observed(talent, call("read_email", id=listed["id"]), call("list_emails", unread=True))
    assert text.endswith("Attachment: menu.pdf\n\n绿茶\n.\nBye")
    assert json.loads(unread)["matching"] == 1


async def test_a_rejected_message_is_not_sent(post):
    agent = ReActAgent(ChatModel(Script(send())), talents=[mail(post)])
    run = await agent.run("Send it.")
    assert (await agent.resume(run.id, reject=[run.pending[0].id])).status == "done"
    assert post.delivered == []


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"subject": "Hi\r\nBcc: eve@office.test"}, "subject"),
        ({"subject": "=?utf-8?q?Hi=0D=0ABcc:_eve@office.test?="}, "subject"),
        ({"to": ["bob@office.test\n"]}, "to"),
        ({"to": ["bob@office.test <eve@office.test>"]}, "to"),
        ({"cc": ["nobody@office.test"]}, "refused nobody@office.test: 550"),
        ({"attachments": ["../private.txt"]}, "has no file"),
        ({"attachments": ["link.txt"]}, "has no file"),
    ],
)
async def test_nothing_is_sent(post, tmp_path, change, problem):
    (tmp_path / "private.txt").write_text("private")
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "link.txt").symlink_to(tmp_path / "private.txt")
    _, seen = await approved(mail(post, attachments=tmp_path / "out"), send(**change))
    assert problem in seen and post.delivered == []


async def test_an_unconfirmed_message_is_not_called_unsent_or_sent_again(post):
    post.hangs_up = True
    run, seen = await approved(mail(post), send(), send())
    assert "may have been sent" in seen and (run.status, len(post.delivered)) == ("waiting", 1)


async def test_searching_and_reading_mail_as_it_comes(post):
    post.put(
        b"From: <\r\nMessage-ID: <\r\nSubject: =?iso-8859-1?q?caf=E9?=\r\nContent-Type: text/html\r\n\r\n<p>Hot<br>tea"
    )
    post.put("Subject: Menu\r\nContent-Type: text/plain; charset=utf-8\r\n\r\n绿茶".encode())
    both, chinese, odd, folder, missing = await observed(
        mail(post),
        call("list_emails"),
        call("list_emails", text="绿茶"),
        call("list_emails", text='"\r\nA1 DELETE INBOX'),
        call("list_emails", folder='Sent" x'),
        call("read_email", id=99_999),
    )
    newer, older = json.loads(both)["messages"]
    assert (newer["Subject"], older["Subject"]) == ("Menu", "café")
    assert (json.loads(chinese)["messages"], json.loads(odd)["matching"]) == ([newer], 0)
    assert "There are: INBOX" in folder and "no message 99999" in missing
    assert (await observed(mail(post), call("read_email", id=older["id"])))[0].endswith("\n\nHot\ntea")


async def test_a_wrong_password_is_named_and_not_shown(post):
    talent = mail(post, password="wrong-one")
    seen = [(await approved(talent, send()))[1], *await observed(talent, call("list_emails"))]
    assert "Authentication" in seen[0] and "cannot be read" in seen[1]
    assert "wrong-one" not in f"{seen}{vars(talent)}" and post.delivered == []


async def test_no_password_goes_to_another_machine_in_the_clear(post, elsewhere):
    talent = mail(post, **{name: getattr(post, name).replace("127.0.0.1", "mail.test") for name in ("smtp", "imap")})
    assert "STARTTLS" in (await approved(talent, send()))[1]
    assert "TLS not supported" in (await observed(talent, call("list_emails")))[0]
    assert (post.logins, post.delivered) == ([], [])


@pytest.mark.parametrize(("scheme", "option"), [("smtp", "tls_context"), ("smtps", "ssl_context")])
async def test_certificates_are_verified(post, elsewhere, scheme, option):
    authority, server, client = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert("mail.test").configure_cert(server)
    authority.configure_trust(client)
    url = f"{scheme}://mail.test:{post.start_smtp(**{option: server})}"
    assert "CERTIFICATE_VERIFY_FAILED" in (await approved(mail(post, smtp=url), send()))[1]
    assert post.logins == []
    assert (await approved(mail(post, smtp=url, tls=client), send()))[1] == "Sent to bob@office.test."


async def test_without_smtp_there_is_no_sending(post):
    run, _ = await approved(mail(post, smtp=None), send())
    assert (run.status, post.delivered) == ("done", [])
    with pytest.raises(DefinitionError, match="smtps://host"):
        Mail(USER, smtp="mail.test")
