"""Fixture files in the datasets' formats, and summaries of loaded datasets."""

import io
import struct
import zipfile

from bench.data.loading import load_dataset
from bench.support.assets import Assets
from tests.helpers import render_line

CVL_NAMES = [
    "testset/lines/0052/0052-3-0.tif",
    "testset/words/0052/0052-3-0-10-sub-variety-.tif",
    "testset/words/0052/0052-3-0-2-Mailüfterl.tif",
    "testset/lines/0052/0052-3-1.tif",
    "testset/lines/0052/0052-6-0.tif",
    "testset/words/0052/0052-6-0-0-Augenblick.tif",
    "testset/pages/0052-3.tif",
    "trainset/lines/0001/0001-7-0.tif",
    "trainset/words/0001/0001-7-0-0-Dorian.tif",
]


def build_cvl_archive(names=CVL_NAMES):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as zip_file:
        for name in names:
            image = io.BytesIO()
            text = "a test line" if name.startswith("trainset") else "the quick fox"
            render_line(text).convert("RGB").save(image, "TIFF")
            zip_file.writestr(f"cvl-database-1-1/{name}", image.getvalue())
    return buffer.getvalue()


def load_labels(name, root):
    dataset = load_dataset(name, root, Assets())
    splits = (
        sorted((sample.writer, sample.text) for sample in split)
        for split in (dataset.train, dataset.test)
    )
    return *splits, dataset.to_summary()["skipped"]


def build_gnt_record(character, letters="x"):
    pixels = render_line(letters).crop((0, 0, 40, 64))
    return struct.pack("<I2sHH", 10 + 40 * 64, character.encode("gbk"), 40, 64) + pixels.tobytes()


def count_writers_and_samples(dataset):
    return [(len(split.writers), len(split)) for split in (dataset.train, dataset.test)]


def load_named(name, root=None):
    return load_dataset(name, root, Assets())
