import numpy as np
import pytest
from PIL import Image

import bench
from bench.data.directories import read_image_set
from bench.evaluation.config import EvaluationConfig
from bench.evaluation.protocols import PROTOCOLS
from bench.evaluation.scorers.geometry import sample_tiles

WIDTH_SCALES = (0.7, 1, 1.4)


@pytest.fixture(scope="module")
def scaled_directories(tiny_dataset, tmp_path_factory):
    directories = {scale: tmp_path_factory.mktemp("scaled") for scale in WIDTH_SCALES}
    for path in (tiny_dataset / "test").rglob("*.png"):
        image = Image.open(path)
        for scale, directory in directories.items():
            (directory / path.parent.name).mkdir(exist_ok=True)
            scaled = image.resize((round(image.width * scale), image.height))
            scaled.save(directory / path.parent.name / path.name)
    return directories


@pytest.mark.parametrize("protocol", ["lines", "hwd-package"])
def test_gs_signature_is_independent_of_generated_widths(scaled_directories, protocol):
    options = {"metrics": ["gs"], "protocol": protocol, "settings": {"gs_draws": 2}}
    scores = [
        bench.evaluate(directory, scaled_directories[1], **options)["scores"]["gs"]
        for directory in scaled_directories.values()
    ]
    assert len({score["signature"] for score in scores}) == 1
    narrow_count, equal_count, wide_count = (score["n"] for score in scores)
    assert f"|points:{equal_count}|" in scores[0]["signature"]
    assert wide_count == equal_count
    assert narrow_count == equal_count if protocol == "lines" else narrow_count < equal_count


def test_narrow_lines_get_distinct_extra_tiles(scaled_directories):
    narrow, real = (read_image_set(scaled_directories[scale]) for scale in (0.7, 1))
    narrow_tiles, real_tiles = sample_tiles(
        (narrow, real), PROTOCOLS["lines"], EvaluationConfig(), 0
    )
    unchanged_real_tiles, _ = sample_tiles((real, real), PROTOCOLS["lines"], EvaluationConfig(), 0)
    assert np.array_equal(real_tiles.pixels, unchanged_real_tiles.pixels)
    assert narrow_tiles.pixels.shape == real_tiles.pixels.shape
    # Repeating tiles would leave about 70% distinct. A random offset rarely repeats one.
    assert len(np.unique(narrow_tiles.pixels, axis=0)) > 0.95 * len(narrow_tiles.pixels)
    expected_writers = [narrow.samples[index].writer for index in narrow_tiles.lines.values]
    assert narrow_tiles.lines.writers.tolist() == expected_writers


@pytest.mark.parametrize(
    ("protocol", "expected_id"),
    [("lines", "tiles"), ("hwd-package", "package_tiles"), ("ganwriting", "tiles.v2")],
)
def test_transform_of_lines_is_signed_with_its_version(scaled_directories, protocol, expected_id):
    options = {"metrics": ["gs"], "protocol": protocol, "settings": {"gs_draws": 2}}
    record = bench.evaluate(scaled_directories[1], scaled_directories[1], **options)
    assert f"|view:{expected_id}|" in record["scores"]["gs"]["signature"]
