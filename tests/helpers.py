import hashlib
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from bench.data.datasets.synthetic_writer import SyntheticWriter
from bench.support.assets import ASSETS

WORDS = ["ant", "box", "cup", "dig", "elf", "hay", "jam", "kit", "owl", "quiz", "rev", "sun"]


def sample_sentence(rng):
    return " ".join(rng.choice(WORDS, 3, replace=False))


def render_line(text="the quick fox", seed=0):
    rng = np.random.default_rng(seed)
    return SyntheticWriter.sample_style("futural", rng).render_text(text, rng)


def save_line(path, text="the quick fox", seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    render_line(text, seed).save(path)
    return path


def compute_relative_error(actual, expected):
    return np.linalg.norm(np.asarray(actual) - expected) / np.linalg.norm(expected)


def serve_asset(server, monkeypatch, name, body):
    """Serve `body` as the asset `name`, with a checksum in the asset's own algorithm."""
    asset = ASSETS[name]
    algorithm = asset.checksum and asset.checksum.split(":")[0]
    checksum = algorithm and f"{algorithm}:{hashlib.new(algorithm, body).hexdigest()}"
    server.files[f"/{name}"] = body
    monkeypatch.setitem(ASSETS, name, replace(asset, url=f"{server.url}/{name}", checksum=checksum))


def get_score_values(record):
    return {name: score["value"] for name, score in record["scores"].items()}


def run_torchrun(module, *arguments):
    """Run a module in two processes on localhost, and return their stdout."""
    launcher = "-m torch.distributed.run --nproc-per-node=2 --rdzv-backend=c10d"
    launcher += " --rdzv-endpoint=127.0.0.1:0 --local-addr=127.0.0.1 -m --"
    command = [sys.executable, *launcher.split(), module, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1])
    assert process.returncode == 0, process.stderr
    return process.stdout


class StubAutoencoder:
    """The VAE's shapes without its weights, for tests that compare latents."""

    channels, stride, networks = 4, 8, ()

    @staticmethod
    def decode(latents):
        return latents[:, :1].repeat_interleave(8, dim=2).repeat_interleave(8, dim=3)


def read_doc_example(page, substring):
    """Return the first Python code block of `docs/<page>` that contains `substring`."""
    text = (Path(__file__).parents[1] / "docs" / page).read_text(encoding="utf-8")
    return next(
        block for block in re.findall(r"```python\n(.*?)```", text, re.S) if substring in block
    )


def make_hatching(width, height):
    """Return black diagonal strokes on white that reach every row and column."""
    rows, columns = np.indices((height, width))
    return np.where((rows + columns) % 8 < 2, 0, 255).astype(np.uint8)
