"""Files that are in Hugging Face's cache are used without any network request."""

import hashlib
import os
import subprocess
import sys

import pytest

PROGRAM = """
import dataclasses, sys, torch
from bench.methods.latent import load_autoencoder
from bench.support.assets import ASSETS, Assets

ASSETS["trocr"] = dataclasses.replace(ASSETS["trocr"], repository="owner/vae", checksum=sys.argv[1])
autoencoder = load_autoencoder("owner/vae", torch.device("cpu"))
print(Assets().get_path("trocr").read_text(), autoencoder.stride)
"""


@pytest.mark.slow
def test_cached_weights_and_vae_load_without_a_request(file_server, tmp_path):
    from diffusers import AutoencoderKL

    repository, revision = tmp_path / "models--owner--vae", "0" * 40
    snapshot = repository / "snapshots" / revision
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 4, "block_out_channels": [4] * 4}
    vae = AutoencoderKL(**blocks, up_block_types=["UpDecoderBlock2D"] * 4, norm_num_groups=2)
    vae.save_pretrained(snapshot)
    (snapshot / "model.safetensors").write_text("kept")
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(revision)

    requests = []
    # The hook returns None, so the server closes the connection.
    file_server.verify_request = lambda *request: requests.append(request)
    process = subprocess.run(
        [sys.executable, "-c", PROGRAM, f"sha256:{hashlib.sha256(b'kept').hexdigest()}"],
        env=os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_ENDPOINT": file_server.url},
        capture_output=True,
        text=True,
    )
    assert process.stdout == "kept 8\n", process.stderr
    assert not requests
