"""The real Hugging Face client against a mock server on loopback."""

import hashlib
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from diffusers import AutoencoderKL
from huggingface_hub import constants, file_download
from huggingface_hub.utils import _http

from bench.methods.latent import load_autoencoder
from bench.support.assets import ASSETS, Assets
from bench.support.errors import DownloadError, InputError

WEIGHTS = "diffusion_pytorch_model.safetensors"


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.request_count += 1
        if self.server.failure == "no response":
            return None
        body = self.server.files[self.path.split("/", 5)[5]]
        self.send_response(200)
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def do_GET(self):
        body = self.do_HEAD()
        if body and self.server.failure != "dropped body":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def vae_files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("vae")
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 4, "block_out_channels": [4] * 4}
    vae = AutoencoderKL(**blocks, up_block_types=["UpDecoderBlock2D"] * 4, norm_num_groups=2)
    vae.save_pretrained(directory)
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.fixture
def hub(vae_files, tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.files = vae_files | {f"vae/{name}": body for name, body in vae_files.items()}
        server.failure, server.request_count = None, 0
        url = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
        for name, value in {
            "ENDPOINT": url,
            "HUGGINGFACE_CO_URL_TEMPLATE": template,
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HUB_OFFLINE": False,
            # The client's defaults. A very large value from the environment overflows poll().
            "HF_HUB_ETAG_TIMEOUT": 10,
            "HF_HUB_DOWNLOAD_TIMEOUT": 10,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for module in (file_download, _http):  # Skip the delays between retries.
            clock = SimpleNamespace(**vars(module.time) | {"sleep": lambda _: None})
            monkeypatch.setattr(module, "time", clock)
        checksum = f"sha256:{hashlib.sha256(vae_files[WEIGHTS]).hexdigest()}"
        asset = replace(
            ASSETS["trocr"], repository="owner/model", filename=WEIGHTS, checksum=checksum
        )
        monkeypatch.setitem(ASSETS, "trocr", asset)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


LOADERS = {
    "asset": lambda: Assets().get_path("trocr"),
    "vae": lambda: load_autoencoder("owner/model", torch.device("cpu")),
    "vae in a subdirectory": lambda: load_autoencoder("owner/model/vae", torch.device("cpu")),
}
CORRUPTIONS = {
    "truncated": lambda body: body[:100],
    "one bit": lambda body: body[:-1] + bytes([body[-1] ^ 1]),
}


def modify_cached_file(cache_directory, name, corruption):
    (path,) = Path(cache_directory).rglob(name)
    path.chmod(0o644)
    path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))
    return path


@pytest.mark.parametrize("failure", ["no response", "dropped body"])
@pytest.mark.parametrize("loader", LOADERS)
def test_dropped_connection_is_a_download_error_and_a_retry_succeeds(hub, loader, failure):
    hub.failure = failure
    with pytest.raises(DownloadError, match=r"download failed: .*(--local trocr=|--set vae=)"):
        LOADERS[loader]()
    hub.failure = None
    LOADERS[loader]()
    hub.request_count = 0
    LOADERS[loader]()
    assert hub.request_count == 0


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("loader", LOADERS)
def test_corrupt_file_is_named_offline_and_replaced_online(
    hub, tmp_path, monkeypatch, loader, corruption
):
    LOADERS[loader]()
    path = modify_cached_file(tmp_path, WEIGHTS, corruption)
    with monkeypatch.context() as patch:
        patch.setattr(constants, "HF_HUB_OFFLINE", True)
        with pytest.raises(InputError, match="is corrupt, and HF_HUB_OFFLINE") as raised:
            LOADERS[loader]()
        assert str(path) in str(raised.value)
    hub.failure = "no response"
    with pytest.raises(InputError, match="is corrupt, and its download failed"):
        LOADERS[loader]()
    hub.failure = None
    LOADERS[loader]()
    assert path.read_bytes() == hub.files[WEIGHTS]


def test_corrupt_vae_config_is_replaced(hub, tmp_path):
    LOADERS["vae"]()
    path = modify_cached_file(tmp_path, "config.json", "truncated")
    assert LOADERS["vae"]().stride == 8
    assert path.read_bytes() == hub.files["config.json"]
