"""Values that the HWD package, geometry-score and HTR-best-practices gave on the same input."""

import json

import numpy as np
import pytest
import scipy.linalg
import torch
from PIL import Image

from bench.data.samples import ImageSet, Sample, SampleInfo
from bench.evaluation.backbones import fetch_weights
from bench.evaluation.features import FeatureExtractor
from bench.evaluation.protocols import PROTOCOLS
from bench.support.assets import Assets
from bench.support.device import DeviceContext
from metrics.features import Features
from metrics.fid import compute_fid
from metrics.geometry.score import compute_living_times, compute_squared_distances
from metrics.networks.htrnet import HTRNet, HTRNetConfig
from metrics.preprocessing.transforms import define_transform
from tests.helpers import compute_relative_error
from tests.metrics.helpers import compute_hwd, list_iam_test_lines, load_iam_line

PROTOCOL = PROTOCOLS["hwd-package"]


@define_transform("padded_to_1024", uses_preprocessing=False)
def pad_and_transform(image, rng):
    padded = Image.new("L", (max(1024, image.width), image.height), 255)
    padded.paste(image)
    return PROTOCOL.style_transform(padded, rng)


@pytest.fixture(scope="module")
def reference(reference_data_directory):
    return json.loads((reference_data_directory / "reference/metrics.json").read_text())


@pytest.fixture(scope="module")
def extract_features(reference, reference_data_directory):
    """Return a function from a backbone, the set "a" or "b" and a transform to features."""
    paths = {p.stem: p for p in (reference_data_directory / "data/iam/lines").rglob("*.png")}
    image_sets = {
        name: ImageSet(
            Sample.from_entry(SampleInfo(paths[line_id], writer))
            for writer, line_ids in ids_by_writer.items()
            for line_id in line_ids
        )
        for name, ids_by_writer in reference["sets"].items()
    }
    weights = fetch_weights(["style", "inception"], "imagenet", Assets())
    extractor = FeatureExtractor(weights, DeviceContext.create("cpu"), 0)
    return lambda role, name, transform: extractor.extract(role, image_sets[name], transform)


@pytest.fixture(scope="module")
def inception_features(extract_features):
    transforms = {"fid": PROTOCOL.inception_transform, "bfid": PROTOCOL.binary_transform}
    return {
        metric: [extract_features("inception", name, transform).values for name in "ab"]
        for metric, transform in transforms.items()
    }


@pytest.mark.slow
def test_hwd_matches_hwd_package(reference, extract_features):
    a, b = (extract_features("style", name, PROTOCOL.style_transform) for name in "ab")
    assert compute_hwd(a, b) == pytest.approx(reference["hwd_package"]["hwd(a,b)"], rel=1e-4)

    writers = sorted(set(b.writers))
    shifted = Features(b.values, np.array([writers[writers.index(w) - 1] for w in b.writers]))
    (expected,) = (value for key, value in reference["hwd_package"].items() if "cyclic" in key)
    assert compute_hwd(a, shifted) == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "key"),
    [("a", "hwd(a padded white on the right to 1024, a)"), ("b", "hwd(b padded likewise, a)")],
)
def test_hwd_of_padded_lines_matches_hwd_package(reference, extract_features, name, key):
    a = extract_features("style", "a", PROTOCOL.style_transform)
    actual = compute_hwd(extract_features("style", name, pad_and_transform), a)
    assert actual == pytest.approx(reference["hwd_package"][key], rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("metric", "expected"), [("fid", 61.167056), ("bfid", 57.747739)])
def test_fid_matches_hwd_package_features_in_float64(inception_features, metric, expected):
    assert compute_fid(*inception_features[metric]) == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["fid", "bfid"])
def test_float32_rounding_explains_lower_fid_of_hwd_package(reference, inception_features, metric):
    """Its FID is 2% lower. The BLAS kernel moves the rounding error by up to 7% of that gap."""
    a, b = inception_features[metric]
    cov_a, cov_b = (np.cov(rows.T, dtype=np.float32) for rows in (a, b))
    root_trace = np.sqrt(scipy.linalg.eigvals(cov_a @ cov_b)).real.sum()
    float32_fid = np.square(a.mean(0) - b.mean(0)).sum() + (cov_a + cov_b).trace() - 2 * root_trace
    exact_fid, package_fid = compute_fid(a, b), reference["hwd_package"][f"{metric}(a,b)"]
    assert exact_fid - float32_fid == pytest.approx(exact_fid - package_fid, rel=0.15)


def test_living_times_match_geometry_score(reference_data_directory, reference):
    tiles = []
    for _, line_id, _ in sorted(list_iam_test_lines(reference_data_directory))[:400]:
        pixels = np.asarray(load_iam_line(reference_data_directory, line_id))
        tiles += [pixels[:, x : x + 64] for x in range(0, pixels.shape[1] - 63, 64)]
    squared_distances = compute_squared_distances(np.array(tiles[:2000]))
    for case in reference["geometry_score"]["cases"]:
        rows = squared_distances[case["landmarks"]]
        assert case["gamma"] * rows.max() ** 0.5 / 255 == pytest.approx(case["alpha_max"])
        (actual,) = compute_living_times(rows[None], case["gamma"])
        np.testing.assert_allclose(actual, case["rlt"], rtol=0, atol=1e-6)


@torch.no_grad()
def test_htrnet_matches_authors_outputs(load_parity_case):
    weights, case = load_parity_case("htrnet")
    network = HTRNet(HTRNetConfig(), 80).eval()
    network.load_state_dict(weights)
    image = torch.from_numpy(case["image"])
    logits, shortcut = network(image)
    assert compute_relative_error(network.features(image), case["features"]) <= 2e-4
    assert compute_relative_error(logits, case["logits"].reshape(logits.shape)) <= 2e-4
    assert compute_relative_error(shortcut, case["shortcut_logits"].reshape(logits.shape)) <= 2e-4
