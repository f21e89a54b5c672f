import io
import os
import zipfile
from pathlib import Path

import pytest

from bench.data.datasets import copiste
from bench.data.datasets.shared_passages import find_unseen_text_paths
from bench.data.samples import SampleInfo
from bench.data.writer_ids import select_held_out_writers
from bench.support.assets import Assets
from bench.support.errors import DownloadError, InputError
from bench.support.files import list_files
from tests.bench.data.helpers import load_labels
from tests.bench.data.page_xml.helpers import write_page
from tests.helpers import serve_asset

PAGES = {
    "wikitexte_0022_1": ["Wiki texte_0022", "the quick fox"],
    "wikitexte_0022_2": ["a >tost< line", "a test line"],
    "imp_wikitexte_0022": ["wholly unlike", "so <> it"],
}
EXPECTED_LABELS = (
    [("wikitexte_0022", "a test line"), ("wikitexte_0022", "the quick fox")],
    [("imp_wikitexte_0022", "wholly unlike")],
    {"page ID": 1, "crossed-out or illegible word": 2},
)


@pytest.fixture
def root(tmp_path, monkeypatch):
    root = tmp_path / "copy"
    for stem, texts in PAGES.items():
        write_page(root / f"alto/{stem}.xml", root / f"jpg/{stem}.jpg", texts, is_alto=True)
    monkeypatch.setattr(copiste, "CONTENT_DIGEST", copiste.compute_content_digest(list_files(root)))
    return root


def build_archive(root, compression=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        archive.writestr("Copiste-a36/README.md", "not a page")
        for path in list_files(root):
            archive.write(path, f"Copiste-a36/{path.relative_to(root)}")
    return buffer.getvalue()


def test_partial_copy_keeps_the_split_and_states_its_counts_and_terms(root, caplog):
    with caplog.at_level("INFO", "htgbench"):
        assert load_labels("copiste", root) == EXPECTED_LABELS
    for expected in ("3 lines by 2 writers", "BAnQ", "CC BY 4.0", "non-commercial"):
        assert expected in caplog.text


def test_root_without_pages_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"no Copiste page.*--data-root"):
        load_labels("copiste", tmp_path)


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_download_resumes_and_runs_once(compression, root, file_server, monkeypatch, tmp_path):
    serve_asset(file_server, monkeypatch, "copiste", build_archive(root, compression))
    file_server.drop_after = 500
    with pytest.raises(DownloadError, match="--data-root"):
        load_labels("copiste", None)
    file_server.drop_after = None
    for _ in range(2):
        assert load_labels("copiste", None) == EXPECTED_LABELS
    assert file_server.ranges == [None, "bytes=500-"]
    assert not list(tmp_path.rglob("*.zip"))


def test_wrong_download_is_discarded_and_a_local_archive_is_kept(root, file_server, monkeypatch):
    correct = build_archive(root)
    write_page(root / "alto/wikitexte_0022_1.xml", None, is_alto=True)
    local_path = root / "changed.zip"
    local_path.write_bytes(build_archive(root))
    for body, message in ((local_path.read_bytes(), "checksum"), (b"<html>", "corrupt")):
        serve_asset(file_server, monkeypatch, "copiste", body)
        with pytest.raises(InputError, match=message):
            load_labels("copiste", None)
    with pytest.raises(InputError, match="checksum"):
        copiste.build_line_index(None, Assets({"copiste": local_path}))
    assert local_path.exists()
    serve_asset(file_server, monkeypatch, "copiste", correct)
    assert load_labels("copiste", None) == EXPECTED_LABELS


def test_shared_passage_is_seen_wherever_its_lines_break():
    train = ["J'ai lu les conditions de", "participation et j'y consens.", "Un film de 1964.", "2"]
    seen = ["J'AI LU LES", "conditions de participation", "et j'y", "consens", "2"]
    unseen = ["Un film muet de Hongrie,", "les conditions du marché"]
    entries = [
        SampleInfo(Path(text), split, text, split)
        for split, texts in (("train", train), ("test", seen + unseen))
        for text in texts
    ]
    assert find_unseen_text_paths(entries) == set(map(Path, unseen))


def test_real_sample_has_the_expected_writers(reference_data_directory):
    index = copiste.build_line_index(
        reference_data_directory / "data/pages/copiste-sample", Assets()
    )
    writers = {entry.writer for entry in index.entries}
    assert writers == {"imp_wikitexte_0022", "imp_wikitexte_0051", "wikitexte_0278"}
    assert "(26688) Wangenevieve est un astéroïde" in {entry.text for entry in index.entries}


@pytest.mark.slow
@pytest.mark.skipif("HTGBENCH_COPISTE" not in os.environ, reason="set HTGBENCH_COPISTE to a clone")
def test_whole_dataset_has_the_documented_counts():
    root = Path(os.environ["HTGBENCH_COPISTE"])
    paths = [*root.glob("alto/*.xml"), *root.glob("jpg/*.jpg")]
    assert copiste.compute_content_digest(paths) == copiste.CONTENT_DIGEST
    index = copiste.build_line_index(root, Assets())
    writers = {entry.writer for entry in index.entries}
    assert (len(index.entries), len(writers)) == (5850, 267)
    assert copiste.read_test_writers() == select_held_out_writers(writers, round(267 / 5))
    assert sum(entry.split == "test" for entry in index.entries) == 1099
    assert len(index.unseen_text_paths) == 824
