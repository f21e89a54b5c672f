import numpy as np
import pytest

from bench.data.page_xml import is_page_xml, xml_tree
from bench.data.page_xml.layout import read_layout
from bench.support.errors import InputError
from tests.bench.data.page_xml.helpers import (
    format_page_line,
    make_box,
    wrap_alto,
    wrap_page,
    write_file,
)

BOX = make_box(10, 20, 110, 50)
POINT_CHILDREN = "".join(f'<Point x="{x:g}" y="{y:g}"/>' for x, y in BOX)
ALTO_BOX = 'HPOS="10" VPOS="20.0" WIDTH="100" HEIGHT="30"'


@pytest.fixture
def read_line(tmp_path):
    return lambda xml: read_layout(write_file(tmp_path / "p.xml", xml)).lines[0]


@pytest.mark.parametrize(
    "xml",
    [
        wrap_page(f"<TextLine><Coords>{POINT_CHILDREN}</Coords></TextLine>", version="2010-03-19"),
        wrap_page(format_page_line(BOX), version="2013-07-15"),
        wrap_page(f"<TextRegion>{format_page_line(BOX)}</TextRegion>"),
        wrap_page(format_page_line(BOX))
        .replace("<", "<pc:")
        .replace("<pc:/", "</pc:")
        .replace("<pc:?", "<?"),
        wrap_alto(f'<TextLine {ALTO_BOX} BASELINE="45"/>', version=2),
        wrap_alto(f"<TextLine {ALTO_BOX}/>", version=3),
        *(
            wrap_alto(f'<TextLine><Shape><Polygon POINTS="{points}"/></Shape></TextLine>')
            for points in (
                "10 20 110 20 110 50 10 50",
                "10,20 110,20\n110,50 10,50 ",
                "(10,20) (110,20) (110,50) (10,50)",
            )
        ),
    ],
)
def test_every_schema_version_gives_the_polygon(xml, read_line, tmp_path):
    line = read_line(xml)
    assert is_page_xml(tmp_path / "p.xml")
    np.testing.assert_array_equal(line.polygon, BOX)
    assert not len(line.baseline)


def format_text_equiv(text, attributes=""):
    return f"<TextEquiv {attributes}><Unicode>{text}</Unicode></TextEquiv>"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (format_text_equiv("b", 'index="10"') + format_text_equiv("a", 'index="2"'), "a"),
        (format_text_equiv("a") + format_text_equiv("b"), "a"),
        ("".join(f"<Word>{format_text_equiv(word)}</Word>" for word in "ab"), "a b"),
        (f"<Word>{format_text_equiv('old')}</Word>{format_text_equiv('new')}", "new"),
        ("<TextEquiv><PlainText>a</PlainText><Unicode/></TextEquiv>", "a"),
        (format_text_equiv(" e&#769; &amp;\n&lt;"), "é & <"),
        ("", ""),
    ],
)
def test_page_text(body, expected, read_line):
    assert read_line(wrap_page(f"<TextLine>{body}</TextLine>")).text == expected


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ('<String CONTENT="a"/><String CONTENT="b"/>', "a b"),
        ('<String CONTENT="a"/><SP/><String CONTENT="b"/><String CONTENT=","/>', "a b,"),
        ('<String CONTENT="hy" SUBS_CONTENT="hyphen"/><SP/><HYP CONTENT="¬"/>', "hy¬"),
        ('<String CONTENT="hy-"/><HYP CONTENT="-"/>', "hy-"),
        ('<String CONTENT="hy"/><HYP CONTENT="&#173;"/>', "hy-"),
        ('<String CONTENT="汉"/><String CONTENT="字"/>', "汉字"),
        ('<String CONTENT="汉 字"/>', "汉 字"),
        ('<String CONTENT="שלום"/><SP/><String CONTENT="עולם"/>', "שלום עולם"),
    ],
)
def test_alto_text(body, expected, read_line):
    assert read_line(wrap_alto(f"<TextLine>{body}</TextLine>")).text == expected


@pytest.mark.parametrize(
    ("declared", "actual"),
    [
        ("UTF-8", "utf-8-sig"),
        ("UTF-8", "utf-16"),
        ("UTF-8", "cp1252"),
        ("UTF-16", "utf-8"),
        ("UTF-16", "utf-16"),
        ("ISO-8859-1", "utf-8"),
        ("ISO-8859-2", "iso-8859-2"),
    ],
)
def test_text_survives_any_encoding(declared, actual, tmp_path):
    path, xml = tmp_path / "p.XML", wrap_page(format_page_line(BOX, "schöne Grüße"))
    path.write_bytes(f"\r\n{xml.replace('UTF-8', declared)}".encode(actual))
    assert is_page_xml(path)
    assert read_layout(path).lines[0].text == "schöne Grüße"


@pytest.mark.parametrize(
    "xml",
    [
        '<ns3:mets xmlns:ns3="http://www.loc.gov/METS/"><alto/></ns3:mets>',
        '<?xml version="1.0"?><trpDocMetadata><docId>1</docId></trpDocMetadata>',
        "<!-- <alto> --><TEI/>",
        '<!DOCTYPE form SYSTEM "form.dtd"><form/>',
        "",
    ],
)
def test_other_xml_is_not_a_page(xml, tmp_path):
    assert not is_page_xml(write_file(tmp_path / "p.xml", xml))


@pytest.mark.parametrize(
    "doctype",
    [
        '<!DOCTYPE alto [<!ENTITY e "text">]>',
        '<!DOCTYPE alto [<!ENTITY e SYSTEM "entity.txt">]>',
        '<!DOCTYPE alto SYSTEM "entities.dtd">',
    ],
)
@pytest.mark.parametrize("body", ["&e;", '<TextLine><String CONTENT="a&e;"/></TextLine>'])
def test_entities_are_rejected(doctype, body, read_line, tmp_path):
    write_file(tmp_path / "entity.txt", "text")
    write_file(tmp_path / "entities.dtd", '<!ENTITY e "text">')
    with pytest.raises(InputError, match=r"p\.xml.*entity"):
        read_line(doctype + wrap_alto(body))


def test_doctype_without_entities_is_ignored(read_line):
    xml = wrap_alto('<TextLine><String CONTENT="a&amp;&#98;"/></TextLine>')
    assert read_line(f'<!DOCTYPE alto SYSTEM "absent.dtd">{xml}').text == "a&b"


def test_invalid_files_are_named(read_line, monkeypatch):
    with pytest.raises(InputError, match=r"p\.xml is not well-formed XML .*line 3"):
        read_line(wrap_page("")[:-3])
    with pytest.raises(InputError, match="describes 2 pages"):
        read_line("<alto><Layout><Page/><Page/></Layout></alto>")
    monkeypatch.setattr(xml_tree, "MAX_XML_BYTES", 10)
    with pytest.raises(InputError, match="limit"):
        read_line(wrap_page(""))
