import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3
from torchvision.models.vgg import cfgs, make_layers

from bench.support.device import DeviceContext
from bench.support.weights import read_weights
from metrics.networks import vgg
from metrics.networks.batching import run_in_batches
from metrics.networks.htrnet import decode_greedy
from metrics.networks.inception import InceptionV3
from metrics.networks.vgg import VGG16Backbone
from tests.helpers import compute_relative_error

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def inception_networks(random_weight_files):
    path = random_weight_files["inception"]
    reference = FeatureExtractorInceptionV3("inception", ["2048", "logits_unbiased"], str(path))
    return InceptionV3(read_weights(path), CPU, torch.float32), reference


@pytest.mark.parametrize("shape", [(299, 299, 3), (64, 100, 3)])
def test_inception_matches_torch_fidelity(inception_networks, shape):
    """The wide case is TS-GAN's: height 299 at the image's aspect ratio."""
    network, reference = inception_networks
    images = np.random.default_rng(0).integers(0, 256, (2, *shape), dtype=np.uint8)
    batch = torch.from_numpy(images).permute(0, 3, 1, 2)
    # torch-fidelity resizes and scales differently from pytorch-fid, so replace its input.
    resized = F.interpolate(batch / 255, (299, round(shape[1] * 299 / shape[0])), mode="bilinear")
    with reference.Conv2d_1a_3x3.register_forward_pre_hook(lambda *_: 2 * resized - 1):
        features, logits = reference(batch)
    actual = network(list(images))
    assert compute_relative_error(actual, features.numpy()) < 1e-4
    assert compute_relative_error(actual @ network.classifier_weight.T, logits.numpy()) < 1e-4


@torch.no_grad()
@pytest.mark.parametrize(("use_winograd", "width_multiple"), [(True, 32), (False, 128)])
def test_vgg_on_mixed_widths_matches_torchvision_on_single_lines(
    random_weight_files, monkeypatch, use_winograd, width_multiple
):
    monkeypatch.setattr(vgg, "is_winograd_faster", lambda *_: use_winograd)
    monkeypatch.setattr(vgg, "_WINOGRAD_CHUNK_SIZE", 2**17)  # The early stages split a batch.
    rng = np.random.default_rng(0)
    lines = [rng.integers(0, 256, (32, width), dtype=np.uint8) for width in (131, 32, 95, 65, 160)]
    weights, reference = read_weights(random_weight_files["hwd"]), make_layers(cfgs["D"])
    reference.load_state_dict({key: weights[f"features.{key}"] for key in reference.state_dict()})
    network = VGG16Backbone(weights, CPU, torch.float32)
    network._width_multiple = width_multiple
    for pixels, row in zip(lines, network(lines), strict=True):
        columns = reference(torch.from_numpy(pixels).expand(3, -1, -1) / 255)[:, 0]
        assert row[-1] == columns.shape[1]
        assert compute_relative_error(row[:-1], columns.sum(dim=1).numpy()) < 1e-5


@pytest.mark.parametrize("thread_count", [2, 5])
def test_concurrent_batches_keep_their_order_and_restore_the_thread_count(thread_count):
    def sum_pixels(batch):
        return torch.tensor([[int(image.sum()), torch.get_num_threads()] for image in batch])

    images = [np.full((2, 2 + index % 2), index) for index in range(9)]
    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        rows = run_in_batches(sum_pixels, images, np.shape, 100, use_threads=True)
        assert torch.get_num_threads() == thread_count
    finally:
        torch.set_num_threads(previous_count)
    assert rows.tolist() == [[image.sum(), thread_count // 2] for image in images]


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize(
    ("asset", "backbone"), [("hwd", VGG16Backbone), ("inception", InceptionV3)]
)
def test_backbone_on_cuda_matches_the_cpu(random_weight_files, asset, backbone):
    rng = np.random.default_rng(0)
    shapes = (32, 131), (32, 32, 3), (32, 95), (32, 32), (32, 160)
    lines = [rng.integers(0, 256, shape, dtype=np.uint8) for shape in shapes]
    weights, context = read_weights(random_weight_files[asset]), DeviceContext.create("cuda")
    with context.disable_autocast_and_tf32():
        actual = backbone(weights, context.device, torch.float32)(lines)
    assert compute_relative_error(actual, backbone(weights, CPU, torch.float32)(lines)) < 1e-4


def test_greedy_decoding_keeps_repeated_label_after_blank():
    logits = torch.eye(3)[torch.tensor([[0, 1, 1, 0, 1, 2, 2]])]
    assert decode_greedy(logits) == [[1, 1, 2]]
