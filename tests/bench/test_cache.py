import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

import bench
from bench.cli import main
from bench.data.datasets import demo
from bench.data.loading import load_dataset
from bench.data.page_xml import cut_pages
from bench.support import array_cache
from bench.support.assets import Assets
from bench.support.cache import get_or_create_directory, lock_cache_path
from bench.support.device import DeviceContext
from bench.support.errors import InputError
from bench.support.files import TEMPORARY_PREFIX
from tests.bench.data.helpers import build_cvl_archive, build_gnt_record
from tests.bench.data.page_xml.helpers import write_page
from tests.helpers import serve_asset

USER_FILES = (
    "notes.txt",
    "downloads/thesis.pdf",
    "datasets/iam/a01-000u-00.png",
    "datasets/casia/C001-f.gnt",
    "datasets/cvl-database-1-1/readme.txt",
    "features/run1/hwd.npz",
    "lines/007/00001.safetensors",
    "judges/best.pt",
    # These have names that htgbench also uses.
    "downloads/wikitext103.te",
    "downloads/wikitext103.te.part",
    "downloads/wikitext103.te.checksum",
    "datasets/demo-v7/train/manifest.csv",
    f"datasets/cvl-{'0' * 12}/readme.txt",
    f"features/{'0' * 32}/{'0' * 32}.npz",
    f"pages/{'0' * 32}/001-l0.png",
    f"lines/{'0' * 32}/00000.safetensors",
    f"judges/{'0' * 32}.pt",
)


def read_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def write_user_files(directory):
    for name in USER_FILES:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text("user data")
    return read_tree(directory)


@pytest.fixture
def fill_cache(file_server, monkeypatch, tmp_path, tiny_dataset, training_job):
    """Return a function that makes every stage write to the cache."""

    def run():
        monkeypatch.setattr(demo, "_SPLIT_SIZES", {"train": (1, 2), "test": (1, 2)})
        for name, body in (("hwd", b"weights"), ("cvl", build_cvl_archive())):
            serve_asset(file_server, monkeypatch, name, body)
        Assets().get_path("hwd")
        (gnt := tmp_path / "gnt").mkdir()
        (gnt / "C001-f.gnt").write_bytes(build_gnt_record("水"))
        for name, root in (("demo", None), ("demo-words", None), ("cvl", None), ("casia", gnt)):
            load_dataset(name, root, Assets())
        cut_pages([write_page(tmp_path / "pages/p.xml", tmp_path / "pages/p.png")])
        cpu = DeviceContext("cpu")
        training_job.create_sample_cache(
            training_job.build_model(Assets(), cpu, fresh=False), training_job.train_set
        ).create_sampler(cpu)
        options = {"preset": "smoke", "settings": {"recogniser.steps": 1}}
        bench.evaluate(tiny_dataset / "train", tiny_dataset / "train", metrics=["cer"], **options)

    return run


def test_show_and_clear_cover_exactly_the_files_that_htgbench_wrote(run_cli, fill_cache, tmp_path):
    cache = tmp_path / "cache"
    before = write_user_files(cache)
    assert run_cli("cache")["bytes"] == 0
    fill_cache()
    (cache / "datasets" / f"{TEMPORARY_PREFIX}-cvl").mkdir()
    (cache / "datasets" / f"{TEMPORARY_PREFIX}-cvl/partial.tif").write_text("from a killed process")

    report = run_cli("cache", "show")
    assert all(report["parts"].values())
    written = [
        content for path, content in read_tree(cache).items() if path not in before and content
    ]
    assert report["bytes"] == sum(map(len, written))

    assert run_cli("cache", "clear", "judges")["bytes"] == report["parts"]["judges"]
    assert run_cli("cache")["parts"] == report["parts"] | {"judges": 0}
    run_cli("cache", "clear")
    assert read_tree(cache) == before


def test_eviction_keeps_user_files(reset_cache, monkeypatch):
    cache = reset_cache()
    before = write_user_files(cache)
    monkeypatch.setattr(array_cache, "MAX_CACHE_BYTES", 0)
    array_cache.ArrayCache("any").get_or_compute_many(
        {"a": 1},
        np.array,
        batch_size=1,
        description="",
        distributed=array_cache.DistributedContext(),
    )
    assert before.items() <= read_tree(cache).items()


def test_clear_rejects_a_locked_entry(run_cli, reset_cache):
    directory = reset_cache() / "datasets/demo-v1"
    with lock_cache_path(directory):
        directory.mkdir()
        assert "Another command" in run_cli("cache", "clear", expect_error=True)
    assert directory.exists()


def test_clear_keeps_a_symlink_and_its_target(run_cli, reset_cache, tmp_path):
    before, link = write_user_files(tmp_path), reset_cache() / "datasets/demo-v1"
    link.parent.mkdir()
    link.symlink_to(tmp_path)
    run_cli("cache", "clear")
    assert link.is_symlink() and read_tree(tmp_path) == before


def test_missing_cache_is_empty_and_is_not_created(run_cli, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HTGBENCH_CACHE", str(tmp_path / "none"))
    assert main(["cache", "clear"]) == 0
    assert str(tmp_path / "none") in capsys.readouterr().out
    assert not list(tmp_path.iterdir())
    assert "Did you mean 'features'" in run_cli("cache", "clear", "feature", expect_error=True)


def test_user_archive_in_downloads_survives_use_and_clear(
    run_cli, file_server, monkeypatch, tmp_path
):
    body, path = build_cvl_archive(), tmp_path / "cache/downloads/cvl-database-1-1.zip"
    serve_asset(file_server, monkeypatch, "cvl", body)
    file_server.drop_after = 500
    with pytest.raises(InputError, match="closed early"):
        load_dataset("cvl", None, Assets())
    path.write_bytes(body)
    assert load_dataset("cvl", None, Assets()).train
    assert run_cli("cache", "clear")["kept"] == [str(path)]
    assert read_tree(tmp_path / "cache/downloads") == {path: body}


def test_download_never_overwrites_a_user_file(file_server, monkeypatch, tmp_path):
    serve_asset(file_server, monkeypatch, "wikitext", b"published")
    expected = write_user_files(tmp_path / "cache")
    with pytest.raises(InputError, match="no record of writing it"):
        Assets().get_path("wikitext")
    assert expected.items() <= read_tree(tmp_path / "cache").items()


def test_clear_keeps_a_download_that_the_user_replaced(run_cli, file_server, monkeypatch):
    serve_asset(file_server, monkeypatch, "hwd", b"published")
    path = Assets().get_path("hwd")
    path.write_bytes(b"fine-tuned")
    run_cli("cache", "clear")
    assert path.read_bytes() == b"fine-tuned"


def test_clear_keeps_valid_user_files_with_cache_names(run_cli, reset_cache):
    cache, key = reset_cache(), "0" * 32
    for directory in (f"features/{key}", f"lines/{key}", "judges"):
        (cache / directory).mkdir(parents=True)
    np.savez(cache / f"features/{key}/{key}.npz", mean=np.ones(1))
    save_file({"weight": np.ones(1)}, cache / f"lines/{key}/00000.safetensors")
    torch.save({"model": {}, "optimizers": {}}, cache / f"judges/{key}.pt")
    expected = read_tree(cache)
    assert len(run_cli("cache", "clear")["kept"]) == 3
    assert read_tree(cache) == expected


def write_dataset(directory):
    (directory / "train").mkdir(parents=True)
    (directory / "train/manifest.csv").write_text("generated")


def test_clear_keeps_a_file_added_to_a_cached_dataset(run_cli, reset_cache):
    directory = get_or_create_directory(reset_cache() / "datasets/demo-v1", write_dataset)
    (directory / "notes.txt").write_text("user data")
    run_cli("cache", "clear")
    assert read_tree(directory) == {directory / "notes.txt": b"user data"}
    assert (get_or_create_directory(directory, write_dataset) / "train/manifest.csv").exists()


def test_dataset_never_overwrites_a_user_directory(reset_cache):
    cache = reset_cache()
    expected = write_user_files(cache)
    with pytest.raises(InputError, match=r"manifest\.csv would be overwritten"):
        get_or_create_directory(cache / "datasets/demo-v7", write_dataset)
    assert expected.items() <= read_tree(cache).items()
