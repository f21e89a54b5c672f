import pytest

from bench.generation.text_files import read_texts
from bench.support.errors import InputError

TEXTS = ["Grüße, Welt", "NA", ",", "007"]
PLAIN = "\n".join(TEXTS)
LABELS = "".join(f"168,c04-110-0{number} {text}\n" for number, text in enumerate(TEXTS))
FILE_CONTENTS = {
    "plain.txt": PLAIN,
    "gaps.txt": "\r\n" + PLAIN.replace("\n", " \r\n\t\r\n"),
    "labels.txt": LABELS,
    "titled.txt": f"Test lines\n\n{LABELS}# the end\n",
    "tabs.txt": LABELS.replace("8,", "8\t").replace("-00 ", "-00\t"),
    "named.txt": LABELS.replace("168,c04-110", "anna;0001-1"),
    "manifest.txt": "Image;Text\n" + "".join(f"{n}.png;{text}\n" for n, text in enumerate(TEXTS)),
    "column.csv": "text\n" + "".join(f'"{text}"\n' for text in TEXTS),
    "tasks.jsonl": "".join(f'{{"writer": 1, "text": "{text}"}}\n' for text in TEXTS),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", FILE_CONTENTS)
def test_read_texts_returns_only_the_texts(tmp_path, name, encoding):
    (tmp_path / name).write_bytes(FILE_CONTENTS[name].encode(encoding))
    assert read_texts(tmp_path / name) == TEXTS


@pytest.mark.parametrize(
    "rows",
    [
        ["1,000-odd people came"],
        ["12 2024-01-31 paid"],
        ["text", "writer"],
        ["Dated 2020-01-31 in ink"],
        ["{sic}, he said"],
        ["Paris, 12 May 1890", "Monday, 3rd June"],
    ],
)
def test_prose_is_not_a_label_file(tmp_path, rows):
    (tmp_path / "texts.txt").write_text("\n".join(rows))
    assert read_texts(tmp_path / "texts.txt") == rows


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("stray.txt", f"{LABELS}a row that was broken\n", "label file, but line 5"),
        ("bare.txt", "168,c04-110-00\n168,c04-110-01\n", "label file, but line 1"),
        ("words.txt", "anna,left Dear Sir\nanna,right Yours", "looks like a label file"),
        ("amounts.txt", "12,50 Euro\n3,20 Euro\n", "looks like a label file"),
        ("lines.txt", "# IAM\na01-000u-00 ok 154 19 408 746 1661 89 A|MOVE\n", "looks like a"),
        ("table.csv", '"Hello, world"\n', "no column named 'text'"),
    ],
)
def test_ambiguous_file_is_rejected(tmp_path, name, text, message):
    (tmp_path / name).write_text(text, "utf-8")
    with pytest.raises(InputError, match=message):
        read_texts(tmp_path / name)


@pytest.mark.parametrize("name", ["diffbrush-test-labels.txt", "gan.iam.test.gt.filter27"])
def test_published_label_files_give_their_texts(reference_data_directory, name):
    path = reference_data_directory / "data/iam/splits" / name
    assert read_texts(path) == [" ".join(row.split()[1:]) for row in path.read_text().splitlines()]


def test_quoted_line_break_in_tsv_joins_one_text(tmp_path):
    (tmp_path / "texts.tsv").write_text('writer\ttext\nw\t"one\ntwo"\nw\tthree\n')
    assert read_texts(tmp_path / "texts.tsv") == ["one two", "three"]


@pytest.mark.parametrize("is_tokenized", [False, True])
@pytest.mark.parametrize(
    "id_format", ["hand2/l{}", "a01-000u-0{}", "page_00{}", "scan{}.png", "train\\{}"]
)
@pytest.mark.parametrize("texts", [["Schloßvippach", "Jübar"], ["A move to", "I", "stop Mr. G"]])
def test_pylaia_table_gives_texts_without_ids(tmp_path, texts, id_format, is_tokenized):
    tokenized = [" ".join("<space>" if char == " " else char for char in text) for text in texts]
    rows = enumerate(tokenized if is_tokenized else texts)
    table = "".join(f"{id_format.format(index)} {text}\n" for index, text in rows)
    (tmp_path / "table.txt").write_text(table, "utf-8")
    assert read_texts(tmp_path / "table.txt") == texts


def test_space_token_identifies_pylaia_table_with_any_ids(tmp_path):
    (tmp_path / "table.txt").write_text("0001 o n <space> i t\n0002 s o\n")
    assert read_texts(tmp_path / "table.txt") == ["on it", "so"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("img1 first line\nimg2 second line\n", "looks like a label file"),
        ("hand2/l1 the only row\n", "looks like a label file"),
        ("w/1 one\nw/2 two\nw/3\n", "PyLaia table, but line 3"),
        ("w/1 one\nw/2 two\nand three\n", "PyLaia table, but line 3"),
        ("w/1 a b c d <space> e\nw/2 a <unk> b\n", "PyLaia table, but line 2"),
    ],
)
def test_ambiguous_pylaia_table_is_rejected(tmp_path, table, message):
    (tmp_path / "table.txt").write_text(table)
    with pytest.raises(InputError, match=message):
        read_texts(tmp_path / "table.txt")


@pytest.mark.parametrize(
    "rows",
    [
        ["1st place", "2nd place"],
        ["01067 Dresden", "04109 Leipzig"],
        ["12/03/1901 paid", "13/03/1901 owed"],
        ["Vitamin A", "Plan B"],
        ["A1 road", "B12 vitamin"],
        ["a b c", "d e f"],
        ["and/or else"],
        ["Halle/Saale Nord", "Frankfurt/Oder West"],
    ],
)
def test_prose_is_not_a_pylaia_table(tmp_path, rows):
    (tmp_path / "texts.txt").write_text("\n".join(rows))
    assert read_texts(tmp_path / "texts.txt") == rows


@pytest.mark.parametrize(
    ("name", "source", "expected"),
    [
        ("a.tsv", "id\ttext\nline_001\tDear Sir\nline_002\tYours", ["Dear Sir", "Yours"]),
        ("a.csv", "text\nno_1 one\nno_2 two\nno_3 six", ["no_1 one", "no_2 two", "no_3 six"]),
        ("a.txt", "12/Jan/2020 Rent\n13/Jan/2020 Tea", ["12/Jan/2020 Rent", "13/Jan/2020 Tea"]),
    ],
)
def test_text_column_and_dates_are_not_parsed_as_pylaia_ids(tmp_path, name, source, expected):
    (tmp_path / name).write_text(source)
    assert read_texts(tmp_path / name) == expected


@pytest.mark.parametrize(
    "label", ["002,scan_left_2{}", "002, scan_{}", "007,0001{}", "w1,line{}.png", "anna;p/{}"]
)
def test_label_list_with_any_ids_gives_its_texts(tmp_path, label):
    rows = [f"{label.format(index)} {text}" for index, text in enumerate(TEXTS)]
    for header in ([], ["writer,id text"]):
        (tmp_path / "labels.txt").write_text("\n".join(header + rows), "utf-8")
        assert read_texts(tmp_path / "labels.txt") == TEXTS


@pytest.mark.parametrize("labels", [["anna,left", "anna,right"], ["img1", "img2"]])
def test_ambiguous_ids_are_confirmed_by_their_images(tmp_path, labels):
    for label in labels:
        (tmp_path / f"{label.removeprefix('anna,')}.png").touch()
    (tmp_path / "labels.txt").write_text("".join(f"{label} Dear Sir\n" for label in labels))
    assert read_texts(tmp_path / "labels.txt") == ["Dear Sir"] * 2
