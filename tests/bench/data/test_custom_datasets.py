import os
import shutil
import sys

import pytest
from PIL import Image

from bench.data.directories import read_image_set, write_image_set
from bench.data.loading import load_dataset
from bench.support.assets import Assets
from bench.support.errors import InputError
from tests.helpers import save_line


def load_custom(path):
    return load_dataset(str(path), None, Assets())


def test_manifest_gives_the_split(tiny_dataset):
    summary = load_custom(tiny_dataset).to_summary()
    assert [summary[split]["items"] for split in ("train", "test")] == [16, 40]


def test_writer_in_both_splits_is_rejected(tiny_dataset, tmp_path):
    copy = shutil.copytree(tiny_dataset, tmp_path / "copy")
    rows = (copy / "manifest.csv").read_text()
    (copy / "manifest.csv").write_text(rows.replace(",test2,", ",train1,", 1))
    with pytest.raises(InputError, match="both the training and the test split: train1"):
        load_custom(copy)


def test_directory_is_split_by_writer_and_reports_skipped_images(tmp_path):
    for writer in range(5):
        save_line(tmp_path / f"w{writer}/a.png", seed=writer)
        (tmp_path / f"w{writer}/a.txt").write_text("ærø\n", encoding="utf-8")
    save_line(tmp_path / "w0/unlabelled.png")
    (tmp_path / "w0/corrupt.png").touch()
    Image.new("L", (9, 9), 255).save(tmp_path / "w0/blank.png")
    (tmp_path / "w0/blank.gt.txt").write_text("x")
    dataset = load_custom(tmp_path)
    assert (len(dataset.train.writers), len(dataset.test.writers)) == (4, 1)
    assert dataset.train.alphabet == " ræø"
    assert dataset.to_summary()["skipped"] == dict.fromkeys(
        ["unreadable image", "no transcription", "blank image"], 1
    )


def test_validation_split_is_skipped(tmp_path):
    for split, text in {"train": "ant", "val": "box", "test": "cup"}.items():
        save_line(tmp_path / split / f"{text}-writer/a.png", text).with_suffix(".txt").write_text(
            text
        )
    dataset = load_custom(tmp_path)
    assert (dataset.train.texts, dataset.test.texts) == (["ant"], ["cup"])
    assert dataset.to_summary()["skipped"] == {"validation split": 1}


def test_digest_ignores_file_names_and_system_files(tmp_path):
    for seed, (name, other) in enumerate(["az", "by", "cx"]):
        save_line(tmp_path / f"one/w/{name}.png", seed=seed)
        save_line(tmp_path / f"two/w/{other}.tif", seed=seed)
    for system_file in ("w/._z.tif", ".DS_Store", "__MACOSX/w/z.tif", "w/@eaDir/z.jpg", "notes.md"):
        (tmp_path / "two" / system_file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "two" / system_file).touch()
    assert read_image_set(tmp_path / "one").digest == read_image_set(tmp_path / "two").digest


def test_invalid_image_sets_are_rejected(tmp_path):
    with pytest.raises(InputError, match="There are no images"):
        read_image_set(tmp_path)
    with pytest.raises(InputError, match="is a file"):
        read_image_set(save_line(tmp_path / "w/a.png"))
    (tmp_path / "w/b.png").touch()
    with pytest.raises(InputError, match=r"Cannot read the image .*b\.png"):
        read_image_set(tmp_path)
    save_line(tmp_path / "stray.png")
    with pytest.raises(InputError, match=r"some images have a writer but these do not: .*stray"):
        read_image_set(tmp_path)
    (tmp_path / "manifest.csv").write_text("image\nmissing.png\n")
    with pytest.raises(InputError, match=r"do not exist: .*missing\.png"):
        read_image_set(tmp_path)


def test_subset_is_spread_evenly_over_writers(tiny_dataset):
    image_set = read_image_set(tiny_dataset / "test")
    assert sorted(map(len, image_set.select_subset(10, seed=0).by_writer.values())) == [2, 2, 3, 3]
    assert [
        len(samples) for samples in image_set.resample_to_count(100, seed=0).by_writer.values()
    ] == [25] * 4


def test_split_aliases_are_recognized_and_deeper_directories_rejected(tmp_path):
    for seed, directory in enumerate(["Training/a", "testing/b", "dev/c"]):
        save_line(tmp_path / directory / "line.png", seed=seed)
    labels = [(sample.writer, sample.split) for sample in read_image_set(tmp_path)]
    assert labels == [("a", "train"), ("b", "test"), ("c", "validation")]
    save_line(tmp_path / "testing/a/page1/line.png")
    with pytest.raises(InputError, match="its writer is unclear"):
        read_image_set(tmp_path)


@pytest.mark.parametrize("name", ["Manifest.CSV", "manifest.tsv"])
def test_manifest_is_detected_in_any_case_and_format(tmp_path, name):
    save_line(tmp_path / "a.png")
    (tmp_path / name).write_text("image\twriter\ttext\na.png\t007\tnull\n")
    assert [(sample.writer, sample.text) for sample in read_image_set(tmp_path)] == [
        ("007", "null")
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_short_label_files_are_decoded(tmp_path, encoding):
    texts = ["é", "für", "Über", "ß", "café", "naïve", "Größe", "a", "?!", "año 12"]
    texts += [] if encoding == "cp1252" else ["§ 3", "£5", "“ok”", "水"]
    for index, text in enumerate(texts):
        save_line(tmp_path / f"{index}.PNG").with_suffix(".TXT").write_text(text, encoding)
    assert sorted(read_image_set(tmp_path).texts) == sorted(texts)


def test_unsupported_image_is_rejected_unless_converted(tmp_path):
    save_line(tmp_path / "a.png")
    (tmp_path / "phone.HEIC").touch()
    with pytest.raises(InputError, match=r"unsupported format: .*phone\.HEIC"):
        read_image_set(tmp_path)
    save_line(tmp_path / "phone.png")
    assert len(read_image_set(tmp_path)) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have only Unicode file names")
def test_non_unicode_directory_names_give_distinct_writers(tmp_path):
    for writer in (b"M\xfcller", b"M\xf6ller"):
        save_line(tmp_path / "old" / os.fsdecode(writer) / "a.png")
    image_set = read_image_set(tmp_path / "old")
    assert len(image_set.writers) == 2
    assert read_image_set(write_image_set(tmp_path / "new", image_set)).digest == image_set.digest
