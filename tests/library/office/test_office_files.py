import io
import sys
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from talentry.library.knowledge import KnowledgeBase, office_text

SCHEMAS = "http://schemas.openxmlformats.org"
RELATIONSHIPS = f"{SCHEMAS}/officeDocument/2006/relationships"


def links(**targets):
    each = (f'<Relationship Id="{it}" Type="{RELATIONSHIPS}/{it}" Target="{to}"/>' for it, to in targets.items())
    return f'<Relationships xmlns="{SCHEMAS}/package/2006/relationships">{"".join(each)}</Relationships>'


def package(kind, parts):
    """An Office file whose main part is the first."""
    main, data = next(iter(parts)), io.BytesIO()
    content_type = f"application/vnd.openxmlformats-officedocument.{kind}.main+xml"
    types = f'<Types xmlns="{SCHEMAS}/package/2006/content-types">'
    types += f'<Override PartName="/{main}" ContentType="{content_type}"/></Types>'
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in {"[Content_Types].xml": types, "_rels/.rels": links(officeDocument=main), **parts}.items():
            archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)
    return data.getvalue()


def docx(body):
    document = f'<w:document xmlns:w="{SCHEMAS}/wordprocessingml/2006/main"><w:body>{body}</w:body></w:document>'
    return package("wordprocessingml.document", {"word/document.xml": document})


def run(text, style=""):
    return f'<w:r><w:rPr>{style}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def xlsx(*rows):
    main = f'xmlns="{SCHEMAS}/spreadsheetml/2006/main" xmlns:r="{RELATIONSHIPS}"'
    cells = ("".join(f'<c t="inlineStr"><is><t>{text}</t></is></c>' for text in row) for row in rows)
    data = "".join(f"<row>{row}</row>" for row in cells)
    sheets = '<sheets><sheet name="Rates" sheetId="1" r:id="worksheet"/></sheets>'
    parts = {
        "xl/workbook.xml": f"<workbook {main}>{sheets}</workbook>",
        "xl/_rels/workbook.xml.rels": links(worksheet="sheet.xml"),
        "xl/sheet.xml": f"<worksheet {main}><sheetData>{data}</sheetData></worksheet>",
    }
    return package("spreadsheetml.sheet", parts)


def pptx(text):
    names = f'xmlns:p="{SCHEMAS}/presentationml/2006/main" xmlns:a="{SCHEMAS}/drawingml/2006/main"'
    slides = f'<p:sldIdLst xmlns:r="{RELATIONSHIPS}"><p:sldId id="256" r:id="slide"/></p:sldIdLst>'
    shape = f"<p:sp><p:txBody><a:p><a:r><a:t>{text}</a:t></a:r></a:p></p:txBody></p:sp>"
    parts = {
        "ppt/presentation.xml": f"<p:presentation {names}>{slides}</p:presentation>",
        "ppt/_rels/presentation.xml.rels": links(slide="slide.xml"),
        "ppt/slide.xml": f"<p:sld {names}><p:cSld><p:spTree>{shape}</p:spTree></p:cSld></p:sld>",
    }
    return package("presentationml.presentation", parts)


def base(folder, name, data):
    (folder / name).write_bytes(data)
    return KnowledgeBase(folder)


def test_a_word_file_has_its_headings_tables_and_accepted_changes(tmp_path):
    heading = f'<w:p><w:pPr><w:outlineLvl w:val="0"/></w:pPr>{run("Leave")}</w:p>'
    changes = f"<w:del><w:r><w:delText>twelve</w:delText></w:r></w:del><w:ins>{run('sixteen')}</w:ins>"
    text = f"<w:p>{run('Pa', '<w:b/>')}{run('rents get ')}{changes}{run(' weeks.')}</w:p>"
    table = f"<w:tbl><w:tr><w:tc><w:p>{run('Oslo')}</w:p></w:tc><w:tc><w:p>{run('7')}</w:p></w:tc></w:tr></w:tbl>"
    talent = base(tmp_path, "a.DOCX", docx(heading + text + table))
    found = talent.search_knowledge("parents")
    assert found.startswith("Source: a.DOCX, Leave\n") and "Parents get sixteen weeks." in found
    assert "| Oslo | 7 |" in found and talent.search_knowledge("twelve") == "No passage has these words."


def test_a_row_far_down_a_sheet_comes_with_its_column_names(tmp_path):
    rows = [("Hotels", ""), ("City", "Rate"), *((f"Town {number}", number) for number in range(12_000)), ("Oslo", 140)]
    found = base(tmp_path, "a.xlsx", xlsx(*rows)).search_knowledge("Oslo")
    assert found.startswith("Source: a.xlsx, Rates\n| Hotels |  |\n| City | Rate |\n") and found.endswith(
        "| Oslo | 140 |"
    )


@pytest.mark.parametrize("text", ["2*3*4 and **x**", r"a_b_ [c](d) C:\new\*", "`x` ~5 #1", "Grüße 绿茶"])
def test_text_stays_as_it_was_typed(text):
    files = {".docx": docx(f"<w:p>{run(text)}</w:p>"), ".xlsx": xlsx([text], [1]), ".pptx": pptx(text)}
    assert [suffix for suffix, data in files.items() if text not in office_text.office_text(data, suffix)] == []


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "damaged"),
        (docx("<w:p/>")[:200], "damaged"),
        (docx(f"<w:p>{run('Half')}</w:p><w:p"), "damaged"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "encrypted"),
        (docx("<w:p/>"), "no text"),
        (docx(" " * 11 * 2**20), "too large"),
        (docx("<w:tbl><w:tr><w:tc>" * 200 + "</w:tc></w:tr></w:tbl>" * 200), "too deeply"),
    ],
    ids=range(7),
)
def test_a_file_that_cannot_be_read_whole_is_named(tmp_path, data, cause):
    [line] = base(tmp_path, "a.docx", data).search_knowledge("half").splitlines()[2:]
    assert line.startswith("Not searched: a.docx: ") and cause in line


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "office_oxide", None)
    assert "talentry[office]" in base(tmp_path, "a.pptx", pptx("Tea")).search_knowledge("tea")


@given(st.integers(0, 10_000), st.integers(0, 255))
def test_a_changed_byte_gives_the_same_text_or_an_error(place, value):
    data = bytearray(docx(f"<w:p>{run('Tea at five')}</w:p>"))
    data[place % len(data)] = value
    try:
        assert office_text.office_text(bytes(data), ".docx").strip() == "Tea at five"
    except ValueError as error:
        assert str(error).startswith("it ")
