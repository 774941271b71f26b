import io
import shutil

import pypdf
import pytest
from hypothesis import given
from hypothesis import strategies as st

from talentry.library.knowledge import KnowledgeBase
from talentry.library.knowledge.passages import passages_of
from tests.library.office.support import observed, pdf
from tests.support import ROOT, call


@pytest.fixture
def folder(tmp_path):
    folder = shutil.copytree(ROOT / "examples" / "office" / "handbook", tmp_path / "handbook")
    (folder / "rules").mkdir()
    (folder / "rules" / "Fire.PDF").write_bytes(pdf("Contents", "The assembly point is the car park."))
    (folder / "tea.md").write_bytes("\ufeff# 茶\r\n\r\n```\r\n# no heading\r\n```\r\n绿茶要泡两分钟\r\n".encode())
    return folder


async def search(talent, query):
    return (await observed(talent, call("search_knowledge", query=query)))[0]


@pytest.mark.parametrize(
    ("query", "source", "words"),
    [
        ("How many days of leave do I get?", "leave.md, line 3, Leave > Annual leave", "28 days"),
        ('hotels: NEAR("cost" OR *', "travel.html, Trains and hotels", "140 euros"),
        ("replacing my laptop", "equipment.txt, line 1", "four years"),
        ("assembly point", "rules/Fire.PDF, page 2", "car park"),
        ("绿茶泡多久", "tea.md, line 1, 茶", "两分钟"),
    ],
)
async def test_the_best_passage_comes_first_with_its_source(folder, query, source, words):
    first = (await search(KnowledgeBase(folder), query)).split("\n\nSource:")[0]
    assert first.startswith(f"Source: {source}\n") and words in first


async def test_it_follows_the_folder(folder):
    talent = KnowledgeBase(folder)
    assert await search(talent, "bicycle") == await search(talent, "?") == "No passage has these words."
    (folder / "equipment.txt").write_text("Bicycles go in the cellar.")
    (folder / "travel.html").unlink()
    assert "cellar" in await search(talent, "bicycle")
    assert await search(talent, "laptop hotel") == "No passage has these words."


async def test_files_that_cannot_be_read_are_named(folder):
    (folder / "old.txt").write_bytes("café".encode("cp1252"))
    (folder / "scan.pdf").write_bytes(pdf(""))
    (folder / "torn.pdf").write_bytes(b"%PDF-1.4 and no more")
    found = await search(KnowledgeBase(folder), "hotel")
    assert "140 euros" in found
    assert all(
        it in found for it in ("old.txt: save it as UTF-8", "scan.pdf: the PDF has no text", "torn.pdf: the PDF")
    )


async def test_nothing_outside_or_hidden_is_read(folder):
    for file in (folder.parent / "pay.md", folder / ".pay.md"):
        file.write_text("Salaries are confidential.")
    (folder / "link.md").symlink_to(folder.parent / "pay.md")
    (folder / "up").symlink_to(folder.parent)
    names = ["../pay.md", str(folder.parent / "pay.md"), "link.md", "up/pay.md", ".pay.md", "rules/Fire.PDF"]
    *refused, whole = await observed(KnowledgeBase(folder), *(call("read_document", path=name) for name in names))
    assert all("no such document" in text for text in refused)
    assert whole == "[page 1]\nContents\n\n[page 2]\nThe assembly point is the car park."
    assert await search(KnowledgeBase(folder), "salaries") == "No passage has these words."


@given(st.lists(st.sampled_from(["# A", "\n", "\r\n\r\n", "```", " ", "word " * 200, "茶" * 1500, "b"]), max_size=20))
def test_passages_are_short_and_lose_nothing(tmp_path, pieces):
    (file := tmp_path / "any.md").write_bytes("".join(pieces).encode())
    texts = [passage.text for passage in passages_of(file)]
    assert "".join("".join(texts).split()) == "".join("".join(pieces).split())
    assert all(0 < len(text) <= 1_400 for text in texts)


@pytest.mark.parametrize(
    ("text", "queries"),
    [
        ("Hotels are reim-\nbursed.", ["reimbursement"]),
        ("Hotels are reim -\n bursed.", ["reimbursed"]),
        ("The self-\nemployed", ["self-employed", "employed", "selfemployed"]),
        ("A cost-reim-\nbursement deal", ["cost", "reimbursement"]),
        ("Ur\u00adlaubs\u00adan\u00ad\ntrag", ["Urlaubsantrag"]),
        ("The o\ufb03ce has \ufb01 nance and a certi \ufb01 cate", ["office", "finance", "certificate"]),
        ("Send an email", ["e-mail"]),
    ],
)
def test_broken_words_and_compounds_are_found(tmp_path, text, queries):
    (tmp_path / "a.txt").write_text(text, encoding="utf-8")
    if text.isascii():
        (tmp_path / "a.pdf").write_bytes(pdf(text))
    for query in queries:
        assert KnowledgeBase(tmp_path).search_knowledge(query).count("Source: a.") == 1 + text.isascii(), query


@given(st.lists(st.integers(1, 13), unique=True, max_size=4), st.sampled_from(["-\n", "\u00ad", "\u2010\r\n", "-\n\n"]))
def test_a_word_is_found_wherever_it_is_broken(tmp_path, cuts, mark):
    word = "".join(mark * (at in cuts) + letter for at, letter in enumerate("accommodations"))
    (tmp_path / "a.txt").write_text(f"Good {word} here", encoding="utf-8")
    assert KnowledgeBase(tmp_path).search_knowledge("accommodation").startswith("Source")


def test_a_word_across_pages_is_found_and_a_scanned_page_is_named(tmp_path):
    (tmp_path / "a.pdf").write_bytes(pdf("Hotels are reim-\n1", "bursed in full.", None, ""))
    talent = KnowledgeBase(tmp_path)
    assert talent.search_knowledge("reimbursed").startswith("Source: a.pdf, page 1")
    assert talent.unread_files() == {"a.pdf": "a scan needs OCR first, so there is no text on page 3"}
    assert "in full" in talent.read_document("a.pdf")


def test_every_unread_file_is_named_to_the_model_and_once_in_the_log(tmp_path, caplog):
    writer = pypdf.PdfWriter(clone_from=io.BytesIO(pdf("Pay")))
    writer.encrypt("word")
    writer.write(tmp_path / "z.pdf")
    (tmp_path / "z.doc").write_bytes(b"old")
    (tmp_path / "z.md").symlink_to(tmp_path / "gone.md")
    (tmp_path / "z.txt").write_bytes("tea".encode("utf-16-le"))
    for name in ("~$open.docx", "Thumbs.db", *(f"{number}.png" for number in range(100))):
        (tmp_path / name).write_bytes(b"x")
    talent = KnowledgeBase(tmp_path)
    found, everything = talent.search_knowledge("pay"), talent.list_unread_files()
    causes = ["z.pdf: the PDF is encrypted", "z.doc: save it as .docx", "z.md: it is a broken", "z.txt: save it as"]
    assert all(cause in found and cause in caplog.text for cause in causes) and len(caplog.records) == 1
    assert "more files, which list_unread_files names" in found and "99.png: this type" in everything
    assert len(talent.unread_files()) == len(everything.splitlines()) == 104


def test_text_is_read_as_windows_saves_it(tmp_path):
    (tmp_path / "a.txt").write_bytes("Café €5".encode("utf-16"))
    (tmp_path / "b.html").write_bytes("<meta charset=iso-8859-1>Café €5".encode("cp1252"))
    assert KnowledgeBase(tmp_path).search_knowledge("cafe").count("Café €5") == 2
