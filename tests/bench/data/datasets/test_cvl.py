import csv
import io
import zipfile

import pytest

from bench.data.datasets import cvl
from bench.data.loading import load_dataset
from bench.support.assets import Assets
from bench.support.errors import CorruptFileError, DownloadError, InputError
from tests.bench.data.helpers import CVL_NAMES, build_cvl_archive, load_labels
from tests.helpers import serve_asset


@pytest.fixture
def word_filenames(reference_data_directory):
    path = reference_data_directory / "data/cvl/word_filenames.txt"
    return path.read_text(encoding="utf-8").splitlines()


def assert_expected_dataset(dataset):
    assert (dataset.train.texts, dataset.test.texts) == (["Mailüfterl sub-variety-"], ["Dorian"])
    assert dataset.to_summary()["skipped"] == {"German text": 1, "line without words": 1}


@pytest.mark.slow
def test_published_file_names_give_the_expected_splits(
    reference_data_directory, word_filenames, tmp_path
):
    with (reference_data_directory / "data/cvl/lines.tsv").open(encoding="utf-8") as table:
        rows = list(csv.DictReader(table, delimiter="\t", quoting=csv.QUOTE_NONE))
    directories = {row["writer"]: tmp_path / "some/where" / row["folder"] for row in rows}
    line_filenames = [f"{row['line_id']}.tif" for row in rows]
    for kind, names in (("lines", line_filenames), ("words", word_filenames)):
        for writer, directory in directories.items():
            (directory / kind / writer).mkdir(parents=True)
        for name in names:
            (directories[name[:4]] / kind / name[:4] / name).touch()

    index = cvl.build_line_index(tmp_path, Assets())
    train, test = (
        [entry for entry in index.entries if entry.split == split] for split in ("train", "test")
    )
    assert [(len({entry.writer for entry in split}), len(split)) for split in (train, test)] == [
        (283, 9584),
        (27, 1396),
    ]
    expected_texts = {row["line_id"]: row["text"] for row in rows if row["text_id"] != "6"}
    assert {entry.path.stem: entry.text for entry in index.entries} == expected_texts
    train_texts = {entry.text for entry in train}
    assert sum(entry.text in train_texts for entry in test) == 896
    assert len(index.unseen_text_paths) == 470


@pytest.mark.parametrize("umlaut", ["ü", "u\u0308", "Ã¼", "├╝", "ⁿ", "\x81"])
def test_garbled_umlauts_are_decoded(tmp_path, umlaut):
    content = build_cvl_archive([name.replace("ü", umlaut) for name in CVL_NAMES])
    zipfile.ZipFile(io.BytesIO(content)).extractall(tmp_path)
    assert_expected_dataset(load_dataset("cvl", tmp_path, Assets()))


def test_download_resumes_and_runs_once(file_server, monkeypatch):
    serve_asset(file_server, monkeypatch, "cvl", build_cvl_archive())
    file_server.drop_after = 500
    with pytest.raises(DownloadError, match=r"cvl-database-1-1\.zip.*resumes.*--data-root"):
        load_dataset("cvl", None, Assets())
    file_server.drop_after = None
    for _ in range(2):
        assert_expected_dataset(load_dataset("cvl", None, Assets()))
    assert file_server.ranges == [None, "bytes=500-"]


def test_local_archive_is_used_from_root_or_flag(tmp_path):
    path = tmp_path / "cvl-database-1-1.zip"
    path.write_bytes(build_cvl_archive())
    assert_expected_dataset(load_dataset("cvl", tmp_path, Assets()))
    assert_expected_dataset(load_dataset("cvl", None, Assets({"cvl": path})))
    assert path.exists()


def test_cropped_edition_is_rejected(tmp_path):
    path = tmp_path / "cvl-database-cropped-1-1.zip"
    path.write_bytes(build_cvl_archive(["0001-1-cropped.tif"]))
    for root, assets in ((tmp_path, Assets()), (None, Assets({"cvl": path}))):
        with pytest.raises(InputError, match="cropped edition"):
            load_dataset("cvl", root, assets)


def test_archive_members_are_extracted_only_inside_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HTGBENCH_CACHE", str(tmp_path / "a/b/cache"))
    path = tmp_path / "cvl.zip"
    path.write_bytes(build_cvl_archive([*CVL_NAMES, "../../../../lines/up.tif"]))
    with zipfile.ZipFile(path, "a") as zip_file:
        zip_file.writestr(f"{tmp_path}/lines/absolute.tif", "")
    assert_expected_dataset(load_dataset("cvl", None, Assets({"cvl": path})))
    (directory,) = tmp_path.glob("a/b/cache/datasets/cvl-*")
    assert all(directory in image_path.parents for image_path in tmp_path.rglob("*.tif"))


def test_corrupt_archive_is_rejected_and_not_cached(tmp_path, reset_cache):
    cache, path, content = reset_cache(), tmp_path / "cvl.zip", build_cvl_archive()
    for corrupt in (b"", content[:-99], content[:80] + bytes(9) + content[89:]):
        path.write_bytes(corrupt)
        with pytest.raises(CorruptFileError, match=r"cvl\.zip is corrupt"):
            load_dataset("cvl", None, Assets({"cvl": path}))
    assert not list(cache.rglob("*.tif"))


def test_missing_cached_file_is_extracted_again(file_server, monkeypatch, tmp_path):
    serve_asset(file_server, monkeypatch, "cvl", build_cvl_archive())
    load_dataset("cvl", None, Assets())
    next(tmp_path.rglob("*variety*")).unlink()
    assert_expected_dataset(load_dataset("cvl", None, Assets()))
    assert not list(tmp_path.rglob("*.zip"))


@pytest.mark.slow
def test_cvl_words_have_the_expected_counts(word_filenames, tmp_path):
    for name in word_filenames:
        directory = tmp_path / ("trainset" if int(name[:4]) <= 50 else "testset")
        directory.mkdir(exist_ok=True)
        (directory / name).touch()
    splits = [entry.split for entry in cvl.build_word_index(tmp_path, Assets()).entries]
    assert (splits.count("train"), splits.count("test")) == (73_716, 10_798)


def test_word_set_has_the_english_words(tmp_path):
    (tmp_path / "cvl-database-1-1.zip").write_bytes(build_cvl_archive())
    train = [("0052", "Mailüfterl"), ("0052", "sub-variety-")]
    assert load_labels("cvl-words", tmp_path) == (train, [("0001", "Dorian")], {"German text": 1})
