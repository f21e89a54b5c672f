import hashlib
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from bench.evaluation.backbones import fetch_weights
from bench.support.assets import ASSETS, Assets
from bench.support.errors import DownloadError, InputError
from tests.corruption import MaliciousPickle
from tests.helpers import serve_asset

BODY = bytes(range(256)) * 100


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_interrupted_download_is_completed(file_server, monkeypatch, honours_ranges):
    serve_asset(file_server, monkeypatch, "wikitext", BODY)
    file_server.honours_ranges, file_server.drop_after = honours_ranges, 1000
    with pytest.raises(DownloadError, match="closed early"):
        Assets().get_path("wikitext")
    file_server.drop_after = None
    assert Assets().get_path("wikitext").read_bytes() == BODY


def test_complete_partial_file_is_kept(file_server, monkeypatch):
    serve_asset(file_server, monkeypatch, "wikitext", BODY)
    path = Assets().get_path("wikitext")
    path.rename(f"{path}.part")
    assert Assets().get_path("wikitext").read_bytes() == BODY


def test_wrong_checksum_is_rejected_and_corrupt_copy_is_replaced(file_server, monkeypatch):
    serve_asset(file_server, monkeypatch, "wikitext", BODY)
    file_server.files["/wikitext"] = BODY[::-1]
    with pytest.raises(DownloadError, match="checksum"):
        Assets().get_path("wikitext")
    file_server.files["/wikitext"] = BODY
    Assets().get_path("wikitext").write_bytes(b"corrupt")
    assert Assets().get_path("wikitext").read_bytes() == BODY


def test_corrupt_partial_file_is_downloaded_again(file_server, monkeypatch):
    serve_asset(file_server, monkeypatch, "wikitext", BODY)
    path = Assets().get_path("wikitext")
    path.rename(f"{path}.part").write_bytes(b"junk")
    assert Assets().get_path("wikitext").read_bytes() == BODY
    assert file_server.ranges == [None, "bytes=4-", None]


def test_corruption_is_detected_without_a_published_checksum(file_server, monkeypatch):
    serve_asset(file_server, monkeypatch, "hwd", BODY)
    Assets().get_path("hwd").write_bytes(BODY[::-1])
    assert Assets().get_path("hwd").read_bytes() == BODY


@pytest.mark.parametrize("name", ["hwd", "wikitext"])
def test_concurrent_calls_download_once_and_then_work_offline(file_server, monkeypatch, name):
    serve_asset(file_server, monkeypatch, name, BODY)
    with ThreadPoolExecutor(3) as pool:
        (path,) = set(pool.map(Assets().get_path, [name] * 3))
    for other in set(path.parent.iterdir()) - {path}:  # As if the user had copied the file there.
        other.unlink()
    assert Assets().get_path(name).read_bytes() == BODY
    assert file_server.ranges == [None]
    assert list(path.parent.iterdir()) == [path], "a cache may be read-only"


@pytest.mark.parametrize(("role", "name"), [("style", "hwd"), ("inception", "inception")])
def test_weights_in_the_published_layout_download_and_load(
    file_server, monkeypatch, random_weight_files, role, name
):
    body = random_weight_files[name].read_bytes()
    serve_asset(file_server, monkeypatch, name, body)
    (weights,) = fetch_weights([role], "reference", Assets()).values()
    assert weights.label == f"{name}@{hashlib.sha256(body).hexdigest()[:12]}"


@pytest.mark.parametrize(("role", "name"), [("style", "hwd"), ("inception", "inception")])
def test_download_error_lists_the_alternatives(file_server, monkeypatch, role, name):
    serve_asset(file_server, monkeypatch, name, b"")
    file_server.files.clear()
    with pytest.raises(InputError) as raised:
        fetch_weights([role], "reference", Assets())
    for part in (
        ASSETS[name].filename,
        ASSETS[name].url,
        f"--local {name}=",
        "--backbones imagenet",
    ):
        assert part in str(raised.value)


def test_local_weights_are_labeled_or_rejected(random_weight_files):
    weights = fetch_weights(
        ["inception"], "reference", Assets({"inception": random_weight_files["inception"]})
    )
    assert weights["inception"].label.startswith("local@")
    with pytest.raises(InputError, match="does not hold the inception weights"):
        fetch_weights(["inception"], "reference", Assets({"inception": random_weight_files["hwd"]}))


def test_weights_file_cannot_run_code(tmp_path):
    torch.save({"features.0.weight": MaliciousPickle(tmp_path / "ran")}, tmp_path / "weights.pth")
    with pytest.raises(InputError, match="not a plain weights file"):
        fetch_weights(["style"], "reference", Assets({"hwd": tmp_path / "weights.pth"}))
    assert not (tmp_path / "ran").exists()
