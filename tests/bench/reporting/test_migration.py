"""Records from before `label_parts` and `sample_images`."""

import numpy as np
import pytest
from PIL import Image

from bench.reporting.migration import crop_sample_images, parse_label
from bench.reporting.results import load_results
from tests.bench.reporting.results_builder import VERSION_1_RECORDS


@pytest.mark.parametrize(
    ("label", "variant", "title", "tags"),
    [
        ("DiffBrush", "", "DiffBrush", []),
        ("DiffBrush (small, + D_line)", "+ D_line", "DiffBrush", ["small"]),
        ("VATr (released, small evaluation)", "", "VATr", ["released", "small evaluation"]),
        ("Mine (v2)", "", "Mine (v2)", []),
        ("Mine (v2) (fine-tuned)", "", "Mine (v2)", ["fine-tuned"]),
    ],
)
def test_parse_label_splits_only_known_tags(label, variant, title, tags):
    assert parse_label(label, variant) == {"title": title, "tags": tags}


def test_label_parts_take_precedence_over_the_label(results):
    results.add_record(label="Mine (small)", label_parts={"title": "Mine (small)", "tags": []})
    (group,) = load_results(results.path).run_groups
    assert (group.first_run.title, group.first_run.tag_suffix) == ("Mine (small)", "")


def test_crop_recovers_the_images_of_a_released_grid():
    """The control `copy` outputs its reference, so the first and last columns must be equal."""
    path = VERSION_1_RECORDS / "copy-demo" / "samples.png"
    triplets = crop_sample_images(path)
    assert len(triplets) == 12
    for reference, real, generated in triplets:
        np.testing.assert_array_equal(reference, generated)
        assert reference.tobytes() != real.tobytes()
    # The crops hold all of the ink in the first column, apart from the header and the rules.
    with Image.open(path) as grid:
        first_column = np.asarray(grid)[44:, : grid.width // 3]
    cropped_ink = sum((np.asarray(reference) < 200).sum() for reference, _, _ in triplets)
    assert cropped_ink == (first_column < 200).sum() > 0
