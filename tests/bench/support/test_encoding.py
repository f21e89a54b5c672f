import pytest

from bench.cli import COMMANDS, CommandParser
from bench.cli_options import serialize_arguments
from bench.data.directories import list_entries
from bench.data.manifest import read_manifest
from bench.support.encoding import AmbiguousEncodingError, use_encoding
from bench.support.errors import InputError
from bench.support.files import read_text
from tests.helpers import save_line

WESTERN_TEXTS = [
    "Grüße aus Köln",
    "déjà vu, garçon à côté",
    "¿Qué pasó, señor Muñoz?",
    "São João",
    "Åsa, García, crème, Bäckerei, café",
    "Muñoz, Müller, René, Søren",
    "perché è così",
    "blåbærsyltetøy",
    "Það er góður dagur",
    "“£5” or 6 €, 30°C, 2 m²",
]
OTHER_TEXTS = [
    ("Ağaçlı", "cp1254"),  # noqa: RUF001
    ("geçerli değil", "cp1254"),
    ("İstanbul", "cp1254"),
    ("Łódź", "cp1250"),
    ("Příliš", "cp1250"),
    ("Dvořák", "cp1250"),
    ("šķūnis", "cp1257"),
    ("Привет", "cp1251"),
    ("καλημέρα", "cp1253"),
    ("שלום", "cp1255"),
    ("مرحبا", "cp1256"),
    ("你好", "gbk"),
    ("Händel tűzoltó", "cp1250"),
    ("grüßt", "mac_roman"),
    ("café", "cp850"),
]


def write_manifest_bytes(directory, text, encoding):
    """Write a manifest in which only the last of 200 rows has `text`."""
    rows = [f"w/{index}.png;w;plain text" for index in range(199)]
    path = directory / "manifest.csv"
    path.write_bytes(
        "\r\n".join(["image;writer;text", *rows, f"w/a.png;w;{text}"]).encode(encoding)
    )
    return path


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("text", WESTERN_TEXTS)
def test_western_and_unicode_files_need_no_flag(tmp_path, caplog, text, encoding):
    assert read_manifest(write_manifest_bytes(tmp_path, text, encoding))[-1].text == text
    assert not caplog.records


@pytest.mark.parametrize(("text", "encoding"), OTHER_TEXTS)
def test_other_code_pages_are_rejected_until_declared(tmp_path, text, encoding):
    path = write_manifest_bytes(tmp_path, text, encoding)
    with pytest.raises(AmbiguousEncodingError) as raised:
        read_manifest(path)
    misread_word = text.encode(encoding).decode("cp1252").split()[-1]
    assert all(part in str(raised.value) for part in (str(path), misread_word, "--encoding"))
    with use_encoding(encoding):
        assert read_manifest(path)[-1].text == text


def test_one_turkish_word_in_german_text_is_rejected(tmp_path):
    text = "Grüße für die schöne Tür über München und Ağaçlı"  # noqa: RUF001
    with pytest.raises(AmbiguousEncodingError, match=r"'Aðaçlý' in cp1252 but 'Ağaçl.' in cp1254"):
        read_manifest(write_manifest_bytes(tmp_path, text, "cp1254"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_declared_encoding_does_not_apply_to_unicode_files(tmp_path, encoding):
    (tmp_path / "a.txt").write_text("§ 3 שלום", encoding)
    with use_encoding("cp1254"):
        assert read_text(tmp_path / "a.txt") == "§ 3 שלום"


def test_use_encoding_nests_and_resets(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("Привет", "cp1251")
    with use_encoding("cp1251"), use_encoding(None):
        assert read_text(path) == "Привет"
    with pytest.raises(AmbiguousEncodingError):
        read_text(path)


@pytest.mark.parametrize(
    "data",
    [
        "Grüße, café".encode() + b" \xe9",
        "Grüße".encode("utf-16")[:-1],
        "Grüße".encode("utf-16-le"),
        b"a\x81b",
        b"\x89PNG\r\n\x1a\n\0\0",
    ],
)
def test_corrupt_or_binary_file_is_rejected(tmp_path, data):
    (tmp_path / "a.txt").write_bytes(data)
    with pytest.raises(InputError, match=r"a\.txt.*--encoding"):
        read_text(tmp_path / "a.txt")


def test_empty_file_is_empty_text(tmp_path):
    (tmp_path / "a.txt").touch()
    assert read_text(tmp_path / "a.txt") == ""


def test_label_files_of_a_directory_are_checked_together(tmp_path):
    texts = ["Það", "góður"]  # Without the second, the first could be Turkish.
    for index, text in enumerate(texts):
        save_line(tmp_path / f"{index}.png").with_suffix(".txt").write_text(text, "cp1252")
    with pytest.raises(AmbiguousEncodingError):
        read_text(tmp_path / "0.txt")
    assert [entry.text for entry in list_entries(tmp_path)] == texts


def test_encoding_flag_decodes_text_file(run_cli, tmp_path):
    (tmp_path / "texts.txt").write_text("güneş", "cp1254")
    style = save_line(tmp_path / "style.png")
    flags = ["--method=font", "--style", style, "--text-file", tmp_path / "texts.txt"]
    flags += ["--out", tmp_path / "out"]
    assert "'güneþ'" in run_cli("generate", *flags, expect_error=True)
    for name in ("turkish", "base64", ""):
        assert "not a text encoding" in run_cli(
            "generate", *flags, "--encoding", name, expect_error=True
        )
    run_cli("generate", *flags, "--encoding=windows-1254")
    assert list_entries(tmp_path / "out")[0].text == "güneş"


@pytest.mark.parametrize("name", sorted(set(COMMANDS) - {"report", "cache"}))
def test_encoding_flag_changes_fingerprint_only_if_set(name):
    parser = CommandParser(name, "", runs_networks=name != "study")
    assert "encoding" not in serialize_arguments(parser.parse_args([]))
    assert "cp1254" in serialize_arguments(parser.parse_args(["--encoding=cp1254"]))
