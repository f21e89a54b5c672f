import sys
from pkgutil import resolve_name
from types import SimpleNamespace

import pytest

from bench.data.dataset import DatasetIndex
from bench.data.datasets import DATASETS, DatasetSpec
from bench.data.manifest import read_manifest
from bench.support.errors import InputError
from tests.bench.data.helpers import count_writers_and_samples, load_named


@pytest.mark.parametrize(
    ("name", "address"), [("iam", "fki.tic.heia-fr.ch"), ("dhsd", "github.com")]
)
def test_missing_root_error_gives_the_download_address(name, address):
    with pytest.raises(InputError, match=rf"{address}.*--data-root"):
        load_named(name)


@pytest.mark.parametrize("spec", DATASETS.values(), ids=DATASETS)
def test_spec_names_an_existing_loader_and_corpus(spec):
    assert callable(resolve_name(f"bench.data.datasets.{spec.loader}"))
    assert spec.corpus is None or DATASETS[spec.corpus].corpus == spec.corpus


@pytest.mark.parametrize("name", [name for name, spec in DATASETS.items() if spec.requires_root])
def test_required_root_is_enforced(name):
    with pytest.raises(InputError, match="--data-root"):
        load_named(name)


def test_new_dataset_needs_only_a_loader_and_a_spec(tiny_dataset, monkeypatch):
    def build_index(root, _):
        return DatasetIndex("manifest", read_manifest(root / "manifest.csv"))

    monkeypatch.setitem(sys.modules, "bench.data.datasets.new", SimpleNamespace(build=build_index))
    monkeypatch.setitem(DATASETS, "new-words", DatasetSpec("new:build", "New", "lines", "other"))
    dataset = load_named("new-words", tiny_dataset)
    assert (dataset.to_summary()["title"], dataset.corpus) == ("New", "other")
    assert count_writers_and_samples(dataset) == [(4, 16), (4, 40)]
