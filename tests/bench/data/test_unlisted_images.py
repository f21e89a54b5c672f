import shutil

import pytest

from bench.data.directories import list_entries, write_image_set
from bench.data.manifest import write_manifest
from bench.support.errors import InputError
from tests.helpers import save_line


def create_images(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


def test_directory_with_unlisted_images_is_rejected(tmp_path):
    names = [f"w{index // 10}/{index}.png" for index in range(80)]
    create_images(tmp_path, *names)
    write_manifest(tmp_path / "manifest.csv", [(name, name[:2], "a", "") for name in names[:40]])
    with pytest.raises(InputError, match=r"lists 40 images, but .* has 40 more: w4.40\.png"):
        list_entries(tmp_path)
    assert len(list_entries(tmp_path / "manifest.csv")) == 40


def test_style_references_are_not_unlisted_images(tmp_path):
    create_images(tmp_path, "w/0.png", "w/1.png", "w/style.png")
    create_images(tmp_path, "styles/w/a.png", "styles/w/b.png", "styles/v/a.png")
    rows = [("w/0.png", "w", "a", "styles/w/a.png"), ("w/1.png", "w", "b", "w/style.png")]
    write_manifest(tmp_path / "manifest.csv", rows)
    assert len(list_entries(tmp_path)) == 2
    create_images(tmp_path, "w/2.png")
    with pytest.raises(InputError, match=r"1 more: w.2\.png"):
        list_entries(tmp_path)


def test_other_paths_to_a_listed_image_are_not_unlisted(tmp_path):
    create_images(tmp_path, "w/0.png", "w/1.png", ".hidden/0.png")
    (tmp_path / "link").symlink_to(tmp_path / "w")
    rows = [("w/../w/0.png", "w", "a", ""), (str(tmp_path / "link/1.png"), "w", "b", "")]
    write_manifest(tmp_path / "manifest.csv", rows)
    assert len(list_entries(tmp_path)) == 2


def test_output_directories_inside_a_dataset_are_ignored(run_cli, tmp_path):
    style, generated = save_line(tmp_path / "w/0.png"), tmp_path / "generated/first"
    write_manifest(tmp_path / "manifest.csv", [("w/0.png", "w", "a", "")])
    run_cli("generate", "--method=font", "--style", style, "--text=owl", "--out", generated)
    create_images(tmp_path, "results/run/record.json", "results/run/samples.png")
    assert [entry.path for entry in list_entries(tmp_path)] == [style]
    (entry,) = list_entries(generated)
    assert len(list_entries(write_image_set(tmp_path / "converted", [entry]))) == 1
    assert [entry.path for entry in list_entries(tmp_path)] == [style]
    shutil.copy(style, generated / "added.png")
    with pytest.raises(InputError, match=r"1 more: added\.png"):
        list_entries(generated)
