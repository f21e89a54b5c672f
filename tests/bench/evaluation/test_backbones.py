import hashlib

import pytest
import torch

from bench.evaluation import backbones
from bench.evaluation.record import uses_non_reference_weights
from bench.support.assets import ASSETS, Assets
from bench.support.cache import get_cache_directory
from tests.helpers import serve_asset


def get_label(local_path=None):
    assets = Assets({"hwd": local_path} if local_path else {})
    return backbones.fetch_weights(["style"], "reference", assets)["style"].label


@pytest.fixture
def served_hash(file_server, monkeypatch, narrow_weight_files):
    """Serve a random VGG16 at the asset's URL, and return its hash."""
    content = narrow_weight_files["hwd"].read_bytes()
    serve_asset(file_server, monkeypatch, "hwd", content)
    return hashlib.sha256(content).hexdigest()[:12]


def test_only_the_download_and_its_copies_are_labelled_as_published(
    served_hash, file_server, narrow_weight_files, tmp_path
):
    assert get_label(narrow_weight_files["hwd"]) == f"local@{served_hash}"
    assert uses_non_reference_weights(f"hwd:v1|weights:local@{served_hash}")
    assert not file_server.ranges

    assert get_label() == get_label(narrow_weight_files["hwd"]) == f"hwd@{served_hash}"

    state = torch.load(narrow_weight_files["hwd"])
    state["features.0.bias"] += 1
    torch.save(state, tmp_path / ASSETS["hwd"].filename)
    assert get_label(tmp_path / ASSETS["hwd"].filename).startswith("local@")


def test_file_copied_into_the_cache_is_labelled_local(served_hash, narrow_weight_files):
    (get_cache_directory("downloads") / ASSETS["hwd"].filename).write_bytes(
        narrow_weight_files["hwd"].read_bytes()
    )
    assert get_label() == f"local@{served_hash}"
