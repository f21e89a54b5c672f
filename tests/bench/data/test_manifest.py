import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.data.manifest import read_manifest, write_manifest
from bench.data.samples import clean_text
from bench.support.errors import InputError

PLAIN_CSV = 'image,writer,text\nw/a.png,007,"Grüße, ""Welt"""\nw/b.png,007,NA\n'
DIALECTS = {
    "clean": PLAIN_CSV.encode(),
    "windows": PLAIN_CSV.replace("\n", "\r\n").replace("/", "\\").encode("cp1252"),
    "byte-order mark": PLAIN_CSV.encode("utf-8-sig"),
    "utf-16": PLAIN_CSV.encode("utf-16"),
    "decomposed": PLAIN_CSV.replace("ü", "u\u0308").encode(),
    "title and empty rows": f"My lines\n\n{PLAIN_CSV},,\n\n".encode(),
    "a title with the word": f"Image, by hand\nsep=,\n{PLAIN_CSV}".encode(),
    "old mac": PLAIN_CSV.replace("\n", "\r").encode(),
    "semicolons": 'Image;WRITER;Text;\nw/a.png;007;"Grüße, ""Welt""";\nw/b.png;007;NA;\n'.encode(),
    "tabs": 'text\timage\twriter\nGrüße, "Welt"\tw/a.png\t007\nNA\tw/b.png\t007\n'.encode(),
    "json lines": (
        '{"image": "w/a.png", "writer": "007", "text": "Grüße, \\"Welt\\""}\n\n'
        '{"image": "w/b.png", "writer": "007", "text": "NA", "split": null, "reference": NaN}'
    ).encode(),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_manifest_dialects_give_the_same_entries(tmp_path, dialect):
    (tmp_path / "m").write_bytes(DIALECTS[dialect])
    assert [(entry.path, entry.writer, entry.text) for entry in read_manifest(tmp_path / "m")] == [
        (tmp_path / "w/a.png", "007", 'Grüße, "Welt"'),
        (tmp_path / "w/b.png", "007", "NA"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,text\na.png,x\n", "no column named 'image'"),
        ("image,text\na.png,one, two\n", "line 2: the row has more cells"),
        ('image,text\na.png,"open\nb.png,x\n', "inside double quotes"),
        ("image,text\na.png,x\na.png,y\n", "line 3: a.png is listed twice"),
        ("image,text\n,x\n", "line 2: the row names no image"),
        ("image,text,text\na.png,x,y\n", "two 'text' columns"),
        ("image,text\n", "lists no images"),
        ('{"image": "a.png"}\n{"image"\n', "line 2: not a JSON object"),
    ],
)
def test_invalid_manifest_error_names_the_cause(tmp_path, text, message):
    (tmp_path / "m").write_text(text)
    with pytest.raises(InputError, match=message):
        read_manifest(tmp_path / "m")


@given(st.text("aé漢 ,;\"'\\=#%", min_size=1).map(clean_text))
def test_text_round_trips(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("manifest") / "m.csv"
    write_manifest(path, [("a.png", text, text, "")])
    (entry,) = read_manifest(path)
    assert (entry.writer, entry.text) == (text, text)


CELLS = st.one_of(
    st.sampled_from(["007", "NA", "null", "None", "nan", "1.50", "1e3", "TRUE", "für", "déjà vu"]),
    st.text("abz019 ,;|'\"-", min_size=1).map(clean_text).filter(bool),
)


@given(
    rows=st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=4),
    order=st.permutations(range(3)),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_csv_writer_output_round_trips(
    tmp_path_factory, rows, order, separator, quoting, end, encoding
):
    path, table = tmp_path_factory.getbasetemp() / "written.csv", io.StringIO()
    cells = [
        ("Image", "WRITER", "text"),
        *((f"w\\{index}.png", *row) for index, row in enumerate(rows)),
    ]
    writer = csv.writer(table, delimiter=separator, quoting=quoting, lineterminator=end)
    writer.writerows([row[column] for column in order] for row in cells)
    path.write_bytes(table.getvalue().encode(encoding))
    assert [(entry.writer, entry.text) for entry in read_manifest(path)] == rows


@given(st.sampled_from(sorted(DIALECTS)), st.integers(0, 120), st.binary(max_size=3))
def test_corrupt_manifest_is_parsed_or_named_in_the_error(
    tmp_path_factory, dialect, position, noise
):
    path = tmp_path_factory.getbasetemp() / "corrupt"
    path.write_bytes(DIALECTS[dialect][:position] + noise + DIALECTS[dialect][position + 1 :])
    try:
        assert read_manifest(path)
    except InputError as error:
        assert str(path) in str(error)


def test_unclosed_quotation_mark_is_rejected(tmp_path):
    (tmp_path / "m.csv").write_text('image,text\na.png,"Yes he said\nb.png,no way"\n')
    with pytest.raises(InputError, match="line 3: an earlier quotation mark"):
        read_manifest(tmp_path / "m.csv")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("text", ["one\ntwo", '"one"\r\n\r\ntwo', "one\ttwo", "a\tb\nc", "one\n"])
@pytest.mark.parametrize("text_index", range(3))
def test_quoted_line_breaks_and_tabs_in_tsv_are_kept(tmp_path, text_index, text, encoding):
    rows = [["image", "writer"], ["a.png", "w"], ["b.png", "w"]]
    for row, cell in zip(rows, ["text", text, "last"], strict=True):
        row.insert(text_index, cell)
    with (tmp_path / "m.tsv").open("w", encoding=encoding, newline="") as stream:
        csv.writer(stream, csv.excel_tab).writerows(rows)
    assert [
        (entry.path.name, entry.writer, entry.text) for entry in read_manifest(tmp_path / "m.tsv")
    ] == [
        ("a.png", "w", " ".join(text.split())),
        ("b.png", "w", "last"),
    ]


@pytest.mark.parametrize("row_format", ["{0}\t{1}\n", "{1}\t{0}\n"])
@pytest.mark.parametrize(
    "texts", [['"Yes, he said', "and then", 'no way"'], ['"open', '"Hi" he said', '5" nail']]
)
def test_unpaired_quotation_marks_in_tsv_are_text(tmp_path, texts, row_format):
    rows = [("image", "text"), *((f"{index}.png", text) for index, text in enumerate(texts))]
    (tmp_path / "m.tsv").write_text("".join(row_format.format(*row) for row in rows))
    assert [entry.text for entry in read_manifest(tmp_path / "m.tsv")] == texts
