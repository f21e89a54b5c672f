"""Commands that run the peers: third-party implementations, called as their docs show."""

import shlex
from importlib.util import find_spec
from pathlib import Path

from PIL import Image

from bench.studies.speed.timer import build_worker_command
from bench.support.assets import TROCR
from bench.support.errors import InputError

UNCACHED_TROCR = "trocr without cache"
"""TrOCR as it ships: its config turns off the key/value cache."""
_TROCR_BATCH_SIZE = 8
_REQUIRED_PLACEHOLDERS = {"sampler": ("{weights}", "{styles}"), "pages": ("{pages}",)}


def build_peer_commands(**templates: str | None) -> dict[str, list[str]]:
    """Return a command with `{placeholders}` for each installed peer and each `--NAME-peer`."""
    commands = {}
    if find_spec("torch_fidelity"):
        arguments: tuple[str, ...] = "{generated}", "{real}", "{weights}", "{device}"
        commands["inception"] = build_worker_command(run_torch_fidelity, *arguments)
    if find_spec("transformers"):
        for name, cache in (("trocr", "on"), (UNCACHED_TROCR, "off")):
            arguments = "{generated}", "{device}", cache
            commands[name] = build_worker_command(run_transformers_trocr, *arguments)
    for name, template in templates.items():
        if template is None:
            continue
        try:
            commands[name] = shlex.split(template)
        except ValueError as error:
            raise InputError(f"Cannot parse --{name}-peer={template!r}: {error}.") from None
        required = _REQUIRED_PLACEHOLDERS.get(name, ("{generated}", "{real}"))
        if not all(placeholder in template for placeholder in required):
            raise InputError(f"--{name}-peer={template!r} must contain {' and '.join(required)}.")
    return commands


def run_torch_fidelity(generated: str, real: str, weights: str, device: str) -> object:
    from torch_fidelity import calculate_metrics

    return calculate_metrics(
        input1=generated,
        input2=real,
        fid=True,
        kid=True,
        isc=True,
        kid_subset_size=min(1000, len(list(Path(real).rglob("*.png")))),
        feature_extractor_weights_path=weights,
        samples_find_deep=True,
        cuda=device.startswith("cuda"),
        verbose=False,
    )


def run_transformers_trocr(generated: str, device: str, cache: str) -> list[str]:
    from transformers import TrOCRProcessor, VisionEncoderDecoderModel

    processor = TrOCRProcessor.from_pretrained(TROCR)
    model = VisionEncoderDecoderModel.from_pretrained(TROCR).to(device)
    paths, texts = sorted(Path(generated).rglob("*.png")), []
    for start in range(0, len(paths), _TROCR_BATCH_SIZE):
        batch = paths[start : start + _TROCR_BATCH_SIZE]
        images = [Image.open(path).convert("RGB") for path in batch]
        pixels = processor(images=images, return_tensors="pt").pixel_values.to(device)
        tokens = model.generate(pixels, max_new_tokens=128, use_cache=cache == "on")
        texts += processor.batch_decode(tokens, skip_special_tokens=True)
    return texts
