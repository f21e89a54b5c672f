"""Regression tests for everything that evaluation stores.

A failure means that new scores would no longer be comparable with existing records, or would look
comparable although they are not. The tests use only `bench.evaluate`, the CLI and stored files.
After an intended change, update the expected values with `python -m tests.pins.test_signatures`.
"""

import json
import math
import re
from contextlib import chdir, redirect_stdout
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.numpy import save_file
from torchvision import models

import bench
from bench.cli import main

EXPECTED_PATH = Path(__file__).with_name("signatures.json")
PROTOCOLS = ("lines", "diffbrush", "constant", "hwd-package", "ganwriting", "ts-gan")
FEATURE_METRICS = ["hwd", "fid", "is", "gs", "kid", "writer_fid", "bfid", "bkid"]
LAYOUT_METRICS = ["alignment", "spacing"]
TROCR_METRICS = ["trocr_cer", "trocr_wer"]
TRAINED_METRICS = ["cer", "wer", "writer_acc", "read_cer", "read_wer"]
LOCAL_FILES = {
    "hwd": "vgg.safetensors",
    "inception": "inception.safetensors",
    "imagenet-resnet18": "resnet.safetensors",
    "trocr": "trocr.safetensors",
    "trocr-vocabulary": "vocabulary.json",
    "wikitext": "corpus.txt",
}
SETTINGS = {
    "corpus_lines": 12,
    "scenario_words": 2,
    "trocr_lines": 3,
    "gs_points": 80,
    "gs_draws": 2,
    "recogniser.steps": 2,
    "recogniser.batch_size": 2,
    "recogniser.muon": False,
    "word_reader.steps": 2,
    "word_reader.batch_size": 2,
    "word_reader.muon": False,
    "classifier.steps": 1,
    "classifier.batch_size": 2,
}
ALPHABET = "abcdefgh"
CHANNEL_DIVISOR = 16
TROCR_TOKENS = ["<s>", "<pad>", "</s>", "<unk>", "Ġ", *ALPHABET]


def write_weights(filename, shapes):
    """Fill tensors from integers, so that the file's hash is the same on every machine."""
    rng, tensors = np.random.default_rng(0), {}
    for name, shape in sorted(shapes.items()):
        uniform = rng.integers(-128, 128, shape, dtype=np.int8).astype(np.float32) / 128
        if name.endswith("num_batches_tracked"):
            tensors[name] = np.zeros((), np.int64)
        elif len(shape) > 1:
            tensors[name] = uniform * np.float32(math.sqrt(6 / math.prod(shape[1:])))
        else:
            tensors[name] = uniform / 16 + np.float32(name.endswith(("weight", "running_var")))
    save_file(tensors, filename)


def get_shapes(network):
    return {name: tuple(tensor.shape) for name, tensor in network.state_dict().items()}


def reduce_channels(shapes):
    """Divide every channel count except that of the RGB input by `CHANNEL_DIVISOR`."""
    return {
        name: (*(size if size == 3 else size // CHANNEL_DIVISOR for size in shape[:2]), *shape[2:])
        for name, shape in shapes.items()
    }


def get_trocr_shapes(width=64, patch_size=96):
    """Return the tensor shapes of a TrOCR with one encoder layer and one decoder layer."""
    embeddings, encoder_layer = "encoder.embeddings", "encoder.encoder.layer.0"
    decoder, decoder_layer = "decoder.model.decoder", "decoder.model.decoder.layers.0"
    shapes = {
        f"{embeddings}.patch_embeddings.projection.weight": (width, 3, patch_size, patch_size),
        f"{embeddings}.patch_embeddings.projection.bias": (width,),
        f"{embeddings}.position_embeddings": (1, 1 + (384 // patch_size) ** 2, width),
        f"{embeddings}.cls_token": (1, 1, width),
        f"{decoder}.embed_tokens.weight": (len(TROCR_TOKENS), width),
        f"{decoder}.embed_positions.weight": (130, width),
    }
    for name in ("query", "key", "value"):
        shapes[f"{encoder_layer}.attention.attention.{name}.weight"] = (width, width)
    linear_layers = [
        *(
            f"{encoder_layer}.{name}.dense"
            for name in ("attention.output", "intermediate", "output")
        ),
        *(f"{decoder_layer}.fc{index}" for index in (1, 2)),
        *(
            f"{decoder_layer}.{attention}_attn.{name}_proj"
            for attention in ("self", "encoder")
            for name in ("q", "k", "v", "out")
        ),
    ]
    norm_layers = [
        "encoder.layernorm",
        f"{decoder}.layernorm_embedding",
        *(f"{encoder_layer}.layernorm_{position}" for position in ("before", "after")),
        *(f"{decoder_layer}.{name}_layer_norm" for name in ("self_attn", "encoder_attn", "final")),
    ]
    shapes |= {f"{layer}.weight": (width, width) for layer in linear_layers}
    shapes |= {f"{layer}.weight": (width,) for layer in norm_layers}
    return shapes | {f"{layer}.bias": (width,) for layer in linear_layers + norm_layers}


def render_text(text, slant, rng):
    """Draw each character as a slanted stroke with a crossbar, joined to its neighbors."""
    pixels, left, baseline = np.full((48, 24 * len(text) + 40), 255, np.uint8), 8, 36
    for character in text:
        if character == " ":
            left, baseline = left + rng.integers(20, 30), rng.integers(33, 40)
            continue
        height, advance = 12 + 2 * ALPHABET.index(character), rng.integers(11, 16)
        for row in range(height):
            column = left + row * slant // 12
            pixels[baseline - row, column : column + 2] = 0
        pixels[baseline - 1 : baseline + 1, left : left + advance] = 0
        pixels[baseline - rng.integers(6, 11), left : left + 8] = 0
        left += advance
    return Image.fromarray(pixels[:, : left + 16])


def sample_text(rng, word_count, word_length):
    words = rng.integers(len(ALPHABET), size=(word_count, word_length))
    return " ".join("".join(ALPHABET[index] for index in word) for word in words)


def write_images(directory, seed, splits, word_count, word_length):
    """Write images by three writers in each split, and a manifest."""
    rng, rows = np.random.default_rng(seed), ["image,writer,text,split"]
    Path(directory).mkdir()
    for split in splits:
        for index in range(12 if split == "train" else 21):
            writer, filename = f"{split}{index % 3}", f"{split}{index}.png"
            text = sample_text(rng, word_count, word_length)
            render_text(text, index % 3, rng).save(Path(directory, filename))
            rows.append(f"{filename},{writer},{text},{split}")
    Path(directory, "manifest.csv").write_text("\n".join(rows))


def write_inputs():
    """Write all images, weights and text files into the working directory."""
    for unit, text_shape in (("lines", (3, 4)), ("words", (1, 12))):
        write_images(f"real-{unit}", 0, ["train", "test"], *text_shape)
        write_images(f"generated-{unit}", 1, ["test"], *text_shape)
    with torch.device("meta"):
        vgg = get_shapes(models.vgg16(init_weights=False))
        inception = get_shapes(models.inception_v3(aux_logits=False, init_weights=False))
        resnet = get_shapes(models.resnet18())
    convolutions = {name: shape for name, shape in vgg.items() if name.startswith("features.")}
    write_weights(LOCAL_FILES["hwd"], reduce_channels(convolutions))
    write_weights(LOCAL_FILES["inception"], reduce_channels(inception))
    write_weights(LOCAL_FILES["imagenet-resnet18"], resnet)
    write_weights(LOCAL_FILES["trocr"], get_trocr_shapes())
    vocabulary = {token: index for index, token in enumerate(TROCR_TOKENS)}
    Path(LOCAL_FILES["trocr-vocabulary"]).write_text(json.dumps(vocabulary))
    rng = np.random.default_rng(2)
    Path(LOCAL_FILES["wikitext"]).write_text("\n".join(sample_text(rng, 8, 4) for _ in range(20)))


def list_fields(value, prefix=""):
    """Return the dotted path of every key, with `*` in place of the names of metrics and plans."""
    if not isinstance(value, dict) or prefix in ("per_writer.", "confusions.", "skipped."):
        return set()
    fields = set()
    for key, child in value.items():
        is_name = prefix in ("scores.", "plans.", "fid_variants.")
        field = prefix + ("*" if is_name else key)
        fields |= {field, *list_fields(child, f"{field}.")}
    return fields


def flatten_scores(scores, prefix=""):
    """Return signatures and numbers by name, without those that depend on float rounding.

    Rounding in training changes the hash of the weights, and can change a discrete prediction.
    """
    flat = {}
    for name, score in scores.items():
        signature = re.sub(r"evaluator:[0-9a-f]{12}", "evaluator:*", score["signature"])
        baseline = score["floor"] or {}
        flat[f"{prefix}{name}"] = signature
        flat[f"{prefix}{name}.n"] = f"{score['n']} {baseline.get('n')} {sorted(score['reasons'])}"
        if name not in TRAINED_METRICS:
            numbers = [score["value"], score["low"], score["high"]]
            numbers += [baseline.get("real"), baseline.get("generated")]
            flat[f"{prefix}{name}.values"] = [number for number in numbers if number is not None]
    return flat


def read_first_losses(cache_directory):
    """Return each evaluation model's loss on its first batch, by cache key and phase."""
    losses = {}
    for path in sorted(cache_directory.glob("judges/*.pt")):
        row = torch.load(path, mmap=True)["history"]["log"][0]
        phase, _ = row.pop("phase"), row.pop("step")
        losses[f"model.{path.stem}.{phase}"] = [row[name] for name in sorted(row)]
    return losses


def evaluate_sets(protocol, metrics, settings=None, **options):
    unit = "words" if protocol == "constant" else "lines"
    return bench.evaluate(
        f"generated-{unit}",
        f"real-{unit}",
        metrics=metrics,
        protocol=protocol,
        preset="smoke",
        settings=SETTINGS | (settings or {}),
        local=LOCAL_FILES,
        device="cpu",
        **options,
    )


def observe_score(protocol):
    metrics = FEATURE_METRICS + TROCR_METRICS + TRAINED_METRICS
    record = evaluate_sets(protocol, metrics + ([] if protocol == "constant" else LAYOUT_METRICS))
    return flatten_scores(record["scores"]) | {"fields": sorted(list_fields(record))}


def observe_fid_variants():
    record = evaluate_sets("lines", ["fid"], fid_variants=True)
    observed = {"fields": sorted(list_fields(record))}
    for name, variant in record["fid_variants"].items():
        observed[f"{name}.ink_seen"] = list(variant["ink_seen"].values())
        observed |= flatten_scores({key: variant[key] for key in ("fid", "writer_fid")}, f"{name}.")
    return observed


def observe_options():
    settings = {"gs_points": 200, "gs_draws": 20}
    record = evaluate_sets("lines", ["gs", "cer", "read_cer"], settings, retrain=1, seed=3)
    return flatten_scores(record["scores"])


def observe_models(protocol):
    cache_directory = Path(f"cache-{protocol}").resolve()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HTGBENCH_CACHE", str(cache_directory))
        evaluate_sets(protocol, ["cer", "read_cer", "writer_acc"])
    return read_first_losses(cache_directory)


def observe_run(protocol):
    dataset = "real-words" if protocol == "constant" else "real-lines"
    arguments = ["run", "--method=copy", f"--dataset={dataset}", f"--protocol={protocol}"]
    arguments += ["--preset=smoke", "--device=cpu", "--json"]
    arguments += [f"--local={name}={path}" for name, path in LOCAL_FILES.items()]
    arguments += [f"--set=evaluation.{key}={json.dumps(value)}" for key, value in SETTINGS.items()]
    with redirect_stdout(StringIO()) as stdout:
        assert main(arguments) == 0
    path = Path(json.loads(stdout.getvalue())["record"]["path"])
    record = json.loads(path.read_text())
    return {
        "directory": path.parent.name,
        "order": " ".join(record["scores"]),
        "skipped": " ".join(record["skipped"]),
        **{f"plan.{name}": plan["hash"] for name, plan in record["plans"].items()},
        **flatten_scores(record["scores"]),
        "fields": sorted(list_fields(record)),
    }


CASES = {
    **{f"score-{protocol}": (observe_score, protocol) for protocol in PROTOCOLS},
    "fid-variants": (observe_fid_variants,),
    "options": (observe_options,),
    **{f"models-{protocol}": (observe_models, protocol) for protocol in ("lines", "constant")},
    **{f"run-{protocol}": (observe_run, protocol) for protocol in PROTOCOLS[:4]},
}


def observe_case(case, directory):
    observe, *arguments = CASES[case]
    with chdir(directory), pytest.MonkeyPatch.context() as patch:
        patch.setenv("HTGBENCH_CACHE", str(Path(directory, "cache")))
        return observe(*arguments)


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("signatures")
    with chdir(directory):
        write_inputs()
    return directory


@pytest.mark.parametrize("case", CASES)
def test_stored_values_are_unchanged(case, input_directory):
    expected = json.loads(EXPECTED_PATH.read_text())[case]
    actual = observe_case(case, input_directory)
    # A record may gain fields, but it never loses one.
    assert set(expected.pop("fields", [])) <= set(actual.pop("fields", []))
    assert actual.keys() == expected.keys()
    for key, value in expected.items():
        if isinstance(value, str):
            assert actual[key] == value, key
        else:
            # An untrained model's loss varies little between batches, so its tolerance is tighter.
            tolerance = (1e-4 if key.startswith("model.") else 1e-3) * max(map(abs, value)) + 1e-7
            assert actual[key] == pytest.approx(value, rel=0, abs=tolerance), key


if __name__ == "__main__":
    with TemporaryDirectory() as temporary_directory:
        with chdir(temporary_directory):
            write_inputs()
        observations = {case: observe_case(case, temporary_directory) for case in CASES}
    rows = (
        f' "{case}": {{\n'
        + ",\n".join(f'  "{key}": {json.dumps(value)}' for key, value in observed.items())
        + "\n }"
        for case, observed in observations.items()
    )
    EXPECTED_PATH.write_text("{\n" + ",\n".join(rows) + "\n}\n")
