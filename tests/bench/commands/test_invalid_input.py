"""Invalid or malicious input gives an error that names the cause and the fix."""

import json
import pickle
from functools import partial

import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from bench.methods.latent import load_autoencoder
from bench.support.errors import InputError
from tests.corruption import MaliciousPickle
from tests.helpers import save_line


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """The working directory, with valid and invalid inputs."""
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["one/007/a", "two/7/a", "two/7/b", "iam/a01-000u-00"]):
        save_line(tmp_path / f"{name}.png", seed=seed)
    save_line(tmp_path / "cropped/0001-1-cropped.tif")
    (tmp_path / "empty/w").mkdir(parents=True)
    (tmp_path / "rows.csv").write_text("image\none/007/a.png\none/007/gone.png\n")
    (tmp_path / "typo.toml").write_text("[recogniser]\nstepz = 1\n")
    Image.new("L", (9, 9), 255).save(tmp_path / "blank.png")
    return tmp_path


@pytest.mark.parametrize(
    ("arguments", "cause", "hint"),
    [
        ("score --real=two --generated=empty", "no images in empty", "expected .png"),
        ("score --real=two --generated=gone", "gone does not exist", "Give a directory"),
        ("score --real=two --generated=blank.png", "is a file", "Give a directory"),
        ("score --real=two --generated=one --metrics=fid", "at least 2 images", "add more"),
        (
            "score --real=two --generated=one --metrics=hwd",
            "007; real: 7",
            "use the same writer IDs",
        ),
        ("score --real=two --generated=rows.csv", "gone.png", "Fix or remove"),
        ("score --real=two --generated=two --metrics=hdw", "no metric", "Did you mean 'hwd'"),
        ("score --real=two --generated=two --local=hdw=rows.csv", "hdw", "Did you mean 'hwd'"),
        ("score --real=two --generated=two --config=typo.toml", "stepz", "'recogniser.steps'"),
        ("train --dataset=iam --data-root=rows.csv", "is a file", "expected a directory"),
        ("train --dataset=iam --data-root=iam", "lines.txt are not under", "unpack ascii.tgz"),
        ("train --dataset=cvl --data-root=cropped", "cropped edition", "cvl-database-1-1.zip"),
        (
            "generate --method=copy --text=a --style=blank.png",
            "blank.png is blank",
            "expected a line",
        ),
        (
            "generate --method=copy --text=a --style=one --out=rows.csv",
            "is a file",
            "expected a directory",
        ),
        ("generate --method=copy --text=a --style=one --out=two", "other files", "new directory"),
    ],
)
def test_error_names_cause_and_fix_and_writes_nothing(run_cli, workspace, arguments, cause, hint):
    original_paths = sorted(workspace.rglob("*"))
    error = run_cli(*arguments.split(), expect_error=True)
    assert cause in error and hint in error
    assert sorted(workspace.rglob("*")) == original_paths


def test_score_accepts_any_image_size_and_warns_about_blank_images(run_cli, workspace):
    Image.open("one/007/a.png").resize((999, 200)).save("two/7/large.jpg")
    Image.new("RGBA", (5, 5)).save("two/7/clear.png")
    record = run_cli("score", "--generated=two", "--real=two", "--metrics=spacing")
    assert record["generated"]["items"] == 4
    assert "generated images are blank: 7/clear.png" in record["warnings"][0]


@pytest.mark.parametrize("name", ["model.pt", "model.pkl", "model.safetensors"])
@pytest.mark.parametrize("dump", [torch.save, pickle.dump])
@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
def test_pickled_checkpoint_is_not_executed(run_cli, workspace, name, dump):
    with (workspace / name).open("wb") as file:
        dump({"weight": MaliciousPickle(workspace / "executed")}, file)
    flags = ("--method=diffbrush", "--checkpoint", name, "--style=one", "--text=a")
    assert "not a plain weights file" in run_cli("generate", *flags, expect_error=True)
    assert not (workspace / "executed").exists()


def test_checkpoint_header_cannot_import_a_module(run_cli, workspace):
    (workspace / "untrusted.py").write_text("open('executed', 'w')")
    header = {"format": "htgbench-checkpoint", "version": "1", "method": "untrusted:Method"}
    save_file({"weight": torch.ones(1)}, "model.safetensors", header)
    flags = ("--checkpoint=model.safetensors", "--style=one", "--text=a")
    assert "If you trust that" in run_cli("generate", *flags, expect_error=True)
    assert not (workspace / "executed").exists()


def edit_vae_config(directory, **changes):
    path = directory / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def save_vae(directory, block_count):
    """Save a small VAE whose stride is 2 ** (`block_count` - 1)."""
    from diffusers import AutoencoderKL  # slow to import

    AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * block_count,
        up_block_types=["UpDecoderBlock2D"] * block_count,
        block_out_channels=[4] * block_count,
        norm_num_groups=2,
    ).save_pretrained(directory)


VAE_WEIGHTS = "diffusion_pytorch_model.safetensors"
VAE_CORRUPTIONS = {
    "no weights": lambda path: (path / VAE_WEIGHTS).unlink(),
    "no config": lambda path: (path / "config.json").unlink(),
    "Git LFS pointer": lambda path: (path / VAE_WEIGHTS).write_text("version 1\noid sha256:"),
    "wrong keys": lambda path: save_file({"a": torch.ones(1)}, path / VAE_WEIGHTS),
    "wrong shapes": partial(edit_vae_config, latent_channels=16),
    "wrong stride": partial(save_vae, block_count=1),
    "invalid config": partial(edit_vae_config, block_out_channels=None),
}


@pytest.mark.parametrize("corrupt", VAE_CORRUPTIONS.values(), ids=VAE_CORRUPTIONS)
def test_invalid_vae_directory_is_rejected(tmp_path, corrupt):
    save_vae(tmp_path, block_count=4)
    assert load_autoencoder(str(tmp_path), torch.device("cpu")).stride == 8
    corrupt(tmp_path)
    with pytest.raises(InputError, match=f"Could not load the VAE .*{VAE_WEIGHTS}"):
        load_autoencoder(str(tmp_path), torch.device("cpu"))
