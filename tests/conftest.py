import os
import runpy
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings

from bench.data import manifest
from bench.data.datasets.synthetic_writer import FONTS, SyntheticWriter
from tests.helpers import sample_sentence

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")


@pytest.fixture(scope="session", autouse=True)
def isolated_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HTGBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def reference_data_directory():
    """Real handwriting and reference values. They are not redistributable, so may be absent."""
    directory = Path(os.environ.get("HTGBENCH_TEST_DATA", Path(__file__).parents[2] / "shared"))
    if not (directory / "reference").is_dir():
        pytest.skip(f"no reference data in {directory}; set HTGBENCH_TEST_DATA")
    return directory


@pytest.fixture(scope="session")
def load_parity_case(reference_data_directory):
    """Return a function from a model name to (deterministic weights, reference outputs)."""
    directory = reference_data_directory / "reference/checkpoints"
    build = runpy.run_path(str(directory / "make_checkpoint.py"))["build"]
    return lambda name: (build(name), dict(np.load(directory / name / "case.npz")))


@pytest.fixture(scope="session")
def tiny_dataset(tmp_path_factory):
    """Four training and four test writers, with a manifest per split and a combined one."""
    root, rng = tmp_path_factory.mktemp("tiny"), np.random.default_rng(0)
    all_rows = ["image,writer,text,split"]
    for split, line_count in (("train", 4), ("test", 10)):
        rows = []
        for writer_index, font in enumerate(FONTS):
            writer, style = f"{split}{writer_index}", SyntheticWriter.sample_style(font, rng)
            (root / split / writer).mkdir(parents=True)
            for line_index in range(line_count):
                name, text = f"{writer}/{line_index}.png", sample_sentence(rng)
                style.render_text(text, rng).save(root / split / name)
                rows.append((name, writer, text, ""))
                all_rows.append(f"{split}/{name},{writer},{text},{split}")
        manifest.write_manifest(root / split / manifest.MANIFEST_NAME, rows)
    (root / manifest.MANIFEST_NAME).write_text("\n".join(all_rows))
    return root


@pytest.fixture(scope="session")
def random_weight_files(tmp_path_factory):
    """Random weights in the layouts of the published files, built by third-party classes."""
    from torch_fidelity import feature_extractor_inceptionv3 as fidelity
    from torchvision.models import resnet18, vgg16

    directory = tmp_path_factory.mktemp("weights")
    torch.manual_seed(0)
    with torch.device("meta"):
        vgg = vgg16(num_classes=10_400)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fidelity, "load_state_dict_from_url", lambda *_, **__: {})
        patch.setattr(fidelity.FeatureExtractorInceptionV3, "load_state_dict", lambda *_: None)
        inception = fidelity.FeatureExtractorInceptionV3("inception", ["2048"])
    for layer in [*vgg.features.to_empty(device="cpu"), *inception.modules()]:
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
            if layer.bias is not None:
                torch.nn.init.normal_(layer.bias, std=0.1)
    state_dicts = {
        # One repeated zero keeps the 650 MB classifier out of the file.
        "hwd": {
            key: torch.zeros(()).expand(value.shape) if value.is_meta else value
            for key, value in vgg.state_dict().items()
        },
        "inception": inception.state_dict(),
        "imagenet-resnet18": resnet18().state_dict(),
    }
    for name, state_dict in state_dicts.items():
        torch.save(state_dict, directory / f"{name}.pth")
    return {name: directory / f"{name}.pth" for name in state_dicts}


class RangeRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, body = self.server, self.server.files.get(self.path)
        server.ranges.append(self.headers["Range"])
        if body is None:
            return self.send_error(404)
        range_header = server.honours_ranges and self.headers["Range"]
        start = int(range_header[6:-1]) if range_header else 0
        if start >= len(body):
            return self.send_error(416)
        self.send_response(206 if range_header else 200)
        self.send_header("Content-Length", str(len(body) - start))
        self.end_headers()
        return self.wfile.write(body[start : server.drop_after])

    def log_message(self, *_):
        pass


@pytest.fixture
def file_server(tmp_path, monkeypatch):
    """An HTTP server on localhost, with an empty download cache."""
    monkeypatch.setenv("HTGBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), RangeRequestHandler) as server:
        server.files, server.ranges = {}, []
        server.honours_ranges, server.drop_after = True, None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
