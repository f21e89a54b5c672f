"""Input beyond each documented limit is rejected, in a process with limited memory and CPU time."""

import json
import struct
import subprocess
import sys
import zipfile
import zlib

import pytest
from PIL import Image

from bench.data import samples
from bench.data.directories import read_image_set
from bench.support import archives
from bench.support.errors import InputError
from bench.support.files import MAX_TEXT_BYTES
from tests.helpers import save_line

LIMITED_SCRIPT = """
import json, resource, sys
from pathlib import Path
import psutil
from bench import InputError
from bench.data.loading import load_dataset
from bench.data.directories import read_image_set
from bench.data.converters import list_program_output
from bench.generation.text_input import validate_texts
from bench.generation.text_files import read_texts
from bench.support.assets import Assets

loaders = {
    "": read_image_set,
    ".txt": lambda path: validate_texts(read_texts(path)),
    ".zip": lambda path: load_dataset("cvl", None, Assets({"cvl": path})),
    ".npz": lambda path: list_program_output("higan", path, None),
}
used_bytes = psutil.Process().memory_info().vms
resource.setrlimit(resource.RLIMIT_DATA, (used_bytes + 200 * 10**6,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
errors = {}
for path in Path(sys.argv[1]).iterdir():
    try:
        loaders[path.suffix](path)
    except InputError as error:
        errors[path.name] = str(error)
print(json.dumps(errors))
"""


def save_oversized_png(path, width, height):
    """Save a PNG whose header declares this size."""
    png = save_line(path).read_bytes()
    header = b"IHDR" + struct.pack(">II", width, height) + png[24:29]
    path.write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])


def save_oversized_archive(path, member):
    """Save a zip file whose `member` declares a size above the limit."""
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(member, "")
        archive.getinfo(member).file_size = archives.MAX_UNPACKED_BYTES + 1


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory limit")
def test_oversized_input_is_rejected_within_a_memory_limit(tmp_path):
    for name, length in (("page", 7072), ("poster", 10_000), ("bomb", 10**6)):
        save_oversized_png(tmp_path / name / "a.png", length, length)
    for name, size in (("tall", (1, 9001)), ("wide", (2001, 1))):
        (tmp_path / name).mkdir()
        Image.new("L", size).save(tmp_path / name / "a.png")
    save_line(tmp_path / "text/a.png").with_suffix(".txt").write_text("a" * 1001)
    (tmp_path / "row.txt").write_text("word " * 200_000)
    with (tmp_path / "dump.txt").open("wb") as sparse:
        sparse.truncate(MAX_TEXT_BYTES + 1)
    save_oversized_archive(tmp_path / "cvl.zip", "testset/lines/0052-3-0.tif")
    save_oversized_archive(tmp_path / "higan.npz", "images.npy")

    process = subprocess.run(
        [sys.executable, "-c", LIMITED_SCRIPT, tmp_path], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    errors = json.loads(process.stdout)
    for names, limit in (
        ("page poster bomb", "more than 50,000,000 pixels"),
        ("tall wide", "a height of 9,000 and an aspect ratio of 2,000"),
        ("text row.txt", "1,000"),
        ("dump.txt", "over 250 MB"),
        ("cvl.zip higan.npz", "more than the limit of 20 GB"),
    ):
        for name in names.split():
            assert limit in errors[name], name


def test_input_at_the_limits_is_read(tmp_path):
    for name, size in (
        ("tall", (1, samples.MAX_IMAGE_HEIGHT)),
        ("wide", (samples.MAX_ASPECT_RATIO, 1)),
    ):
        Image.new("L", size).save(tmp_path / f"{name}.png")
    (tmp_path / "tall.txt").write_text("a" * samples.MAX_TEXT_LENGTH)
    assert len(read_image_set(tmp_path)) == 2


def test_archive_with_too_many_members_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MAX_MEMBER_COUNT", 2)
    with zipfile.ZipFile(tmp_path / "many.zip", "w") as archive:
        for name in "abc":
            archive.writestr(name, "")
    with pytest.raises(InputError, match="2 files"), archives.open_archive(tmp_path / "many.zip"):
        pass
