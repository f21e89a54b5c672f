import shutil

import pytest
import torch

import bench

CHANNEL_DIVISOR = 16


@pytest.fixture(scope="session")
def image_directories(tiny_dataset, tmp_path_factory):
    """A generated and a real set, each of five lines by three writers, with their texts."""
    root = tmp_path_factory.mktemp("sets")
    rows = (tiny_dataset / "test/manifest.csv").read_text().splitlines()[1:]
    for name, writer, text, _ in (row.split(",") for row in rows):
        source = tiny_dataset / "test" / name
        if writer != "test3":
            target = root / ("generated" if int(source.stem) < 5 else "real") / name
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, target)
            target.with_suffix(".txt").write_text(text)
    return root / "generated", root / "real"


def reduce_channels(tensor):
    """Keep a fraction of the channels, and rescale so that the activations keep their variance."""
    if tensor.ndim == 0:
        return tensor
    tensor = tensor[: len(tensor) // CHANNEL_DIVISOR]
    if tensor.ndim == 1 or tensor.shape[1] == 3:
        return tensor.clone()
    return tensor[:, : tensor.shape[1] // CHANNEL_DIVISOR] * CHANNEL_DIVISOR**0.5


@pytest.fixture(scope="session")
def narrow_weight_files(random_weight_files, tmp_path_factory):
    """`random_weight_files`, with a VGG16 and an Inception that are cheap to run."""
    directory, paths = tmp_path_factory.mktemp("narrow"), dict(random_weight_files)
    for asset in ("hwd", "inception"):
        state_dict = torch.load(paths[asset])
        names = [name for name in state_dict if not name.startswith("classifier.")]
        paths[asset] = directory / f"{asset}.pth"
        torch.save({name: reduce_channels(state_dict[name]) for name in names}, paths[asset])
    return paths


@pytest.fixture(scope="session")
def narrow_weight_flags(narrow_weight_files):
    return [f"--local={asset}={path}" for asset, path in narrow_weight_files.items()]


@pytest.fixture(scope="session")
def evaluate(narrow_weight_files):
    """`bench.evaluate` with narrow backbones, and evaluation models that train for one step."""
    short_training = {"recogniser.steps": 1, "classifier.steps": 1, "classifier.batch_size": 2}

    def evaluate_sets(*image_sets, local=None, settings=None, **options):
        return bench.evaluate(
            *image_sets,
            preset="smoke",
            local=narrow_weight_files | (local or {}),
            settings=short_training | (settings or {}),
            **options,
        )

    return evaluate_sets
