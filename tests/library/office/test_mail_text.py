import base64

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from talentry.library.assistant import Mail, folder_names
from talentry.library.assistant.mail_text import parsed, text_of
from tests.library.office.mail_server import PASSWORD, USER
from tests.library.office.support import observed
from tests.support import call


@pytest.mark.parametrize(
    ("text", "real", "label"),
    [
        ("Grüße", "utf-8", "us-ascii"),
        ("Grüße", "utf-8", "iso-8859-1"),
        ("Grüße", "utf-8", "unknown-8bit"),
        ("绿茶", "utf-8", "gb2312"),
        ("“5 €”", "cp1252", "ISO-8859-1"),
        ("朱镕基", "gbk", "gb2312"),
        ("茅", "gbk", "gb2312"),
        ("①髙橋", "cp932", "shift_jis"),
        ("똠방", "cp949", "ks_c_5601-1987"),
        ("お茶", "iso-2022-jp", "iso-2022-jp"),
        ("Чай", "koi8-r", "koi8-r"),
    ],
)
def test_headers_file_names_and_bodies_are_read_whatever_the_label(text, real, label):
    data, name = text.encode(real), label.encode()
    word, percents = b"=?%s?B?%s?=" % (name, base64.b64encode(data)), b"".join(b"%%%02X" % byte for byte in data)
    lines = [b"From: " + data, b"Subject: Re: " + word, b"Content-Type: text/plain; charset=" + name]
    lines += [b"Content-Disposition: inline; filename*=%s''%s" % (name, percents), b"", data]
    assert text_of(parsed(b"\r\n".join(lines))) == f"From: {text}\nSubject: Re: {text}\nAttachment: {text}\n\n{text}"


@pytest.mark.parametrize(
    ("message", "text"),
    [
        ("Subject: Voilà =?utf-8?q?=C3?=\n =?utf-8?q?=A9?=\n\nGrüße".encode(), "Subject: Voilà é\n\nGrüße"),
        (b"Content-Type: text/plain; charset=utf-8\n\nCaf\xe9", "\nCafé [The charset is missing or wrong"),
        ("\nGrüße".encode() + b"\xff", "\nGrüße\ufffd [The charset"),
        ("Content-Type: text/html\n\n<meta charset=koi8-r> Чай".encode("koi8-r"), "Чай"),
        (b"Subject: =?utf-8?b?A?=\n\n", "Subject: =?utf-8?b?A?="),
        (b"Content-Type: multipart/mixed; boundary=b\n\n--b\n\nOne\n--b\n\nTwo\n--b--", "\nOne\n\nTwo"),
        (
            b"Content-Type: multipart/alternative; boundary=b\n\n--b\n\n \n--b\nContent-Type: text/html\n\nTea\n--b--",
            "\nTea",
        ),
        (b"Content-Type: message/rfc822\n\nSubject: Old\n\nTea", "\n[An enclosed message]\nSubject: Old\n\nTea"),
    ],
)
def test_no_text_is_lost_and_a_guess_is_marked(message, text):
    assert text in text_of(parsed(message))


PIECES = (
    b"Subject: |Content-Type: |text/html|multipart/mixed|; charset=|; name*=|utf-7|''|=?|?q?|?b?|?=|\n|\xe9|+2AA-|*0"
)


@given(st.lists(st.sampled_from(PIECES.split(b"|")) | st.binary(max_size=3), max_size=30))
@example([b"Content-Type: multipart/mixed; name*0*=a; name*=b\n\nTea"])
def test_any_message_gives_text_that_can_be_sent_on(pieces):
    assert b"\n" in text_of(parsed(b"".join(pieces))).encode()


@given(st.text())
@example("R&D/台北 🍵")
def test_any_folder_name_survives_encoding(name):
    assert (sent := folder_names.encoded(name)).isascii() and folder_names.decoded(sent) == name


async def test_folders_have_the_names_that_people_see(post):
    with post.inbox() as imap:
        for name in ("Entw&APw-rfe", "R&-D", '"&U,BTFw- 1"'):
            imap.create(name)
            imap.append(name, None, None, b"Subject: Tea\r\n\r\n")
    names = ["Entwürfe", "entwu\u0308rfe", "Entw&APw-rfe", "R&D", "台北 1", "Müll"]
    talent = Mail(USER, imap=post.imap, password=PASSWORD)
    *found, missing = await observed(talent, *(call("list_emails", folder=name) for name in names))
    assert all("Tea" in each for each in found) and all(name in missing for name in ("Entwürfe", "R&D", "台北 1"))
