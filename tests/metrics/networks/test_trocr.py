import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import try_to_load_from_cache
from PIL import Image
from safetensors.torch import load_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from metrics.networks import onednn
from metrics.networks.batching import to_rgb_batch
from metrics.networks.trocr.model import TrOCR
from tests.helpers import compute_relative_error
from tests.metrics.helpers import load_iam_line

CPU = torch.device("cpu")
SPECIAL_TOKENS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
TOKENS = [*SPECIAL_TOKENS, *sorted(pre_tokenizers.ByteLevel.alphabet()), "Ġ.", "Ġ's", "Ã©"]
VOCABULARY = {token: token_id for token_id, token in enumerate(TOKENS)}
# With this scale on the end token's embedding, some lines end early, some late and some never.
END_TOKEN_SCALE = -2


def build_trocr(weights, device=CPU, dtype=torch.float32):
    return TrOCR(weights, VOCABULARY, device, dtype)


@pytest.fixture(scope="module")
def reference_model():
    """A small random transformers model with the architecture of the published one."""
    import transformers

    encoder = transformers.ViTConfig(
        hidden_size=128,
        num_attention_heads=2,
        num_hidden_layers=2,
        intermediate_size=96,
        image_size=384,
        patch_size=48,
        qkv_bias=False,
    )
    decoder = transformers.TrOCRConfig(
        vocab_size=len(VOCABULARY),
        d_model=192,
        decoder_attention_heads=3,
        decoder_layers=2,
        decoder_ffn_dim=80,
        cross_attention_hidden_size=128,
    )
    config = transformers.VisionEncoderDecoderConfig.from_encoder_decoder_configs(encoder, decoder)
    model = transformers.VisionEncoderDecoderModel(config).eval().requires_grad_(False)
    generator = torch.Generator().manual_seed(0)
    for name, parameter in sorted(model.named_parameters()):
        # The default initialization, with zero biases and small weights, would hide most errors.
        is_gain = "norm" in name and name.endswith("weight")
        std = 0.1 if parameter.ndim == 1 else 2.5 * parameter[0].numel() ** -0.5
        parameter.normal_(float(is_gain), std, generator=generator)
    model.decoder.get_input_embeddings().weight[VOCABULARY["</s>"]] *= END_TOKEN_SCALE
    model.decoder.get_output_embeddings().weight = model.decoder.get_input_embeddings().weight
    return model


@pytest.fixture(scope="module")
def weights(reference_model, tmp_path_factory):
    """Saving restores the published names. The published file lacks the two unused layers."""
    directory = tmp_path_factory.mktemp("trocr")
    reference_model.save_pretrained(directory)
    saved = load_file(directory / "model.safetensors")
    unused = ("encoder.pooler.", "decoder.output_projection.")
    return {key: value for key, value in saved.items() if not key.startswith(unused)}


@pytest.fixture(scope="module")
def images():
    rng = np.random.default_rng(0)
    blocks = [rng.integers(0, 256, shape, dtype=np.uint8) for shape in [(3, 3), (3, 3, 3)] * 6]
    return [block.repeat(128, axis=0).repeat(128, axis=1) for block in blocks]


@pytest.fixture(scope="module")
def expected_texts(reference_model, images):
    token_ids = reference_model.generate(
        to_rgb_batch(images, CPU) * 2 - 1,
        max_new_tokens=128,
        decoder_start_token_id=2,
        eos_token_id=2,
        pad_token_id=1,
    )[:, 1:]
    has_ended = (token_ids == 2).any(dim=1)
    lengths = (token_ids[has_ended] == 2).int().argmax(dim=1)
    assert not has_ended.all() and len(lengths.unique()) >= 4, "the lengths must vary"
    tokenizer = Tokenizer(models.BPE(VOCABULARY, []))
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    return tokenizer.decode_batch(token_ids.tolist(), skip_special_tokens=True)


@pytest.fixture(params=["onednn", "functional", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    if request.param == "onednn":
        monkeypatch.setattr(onednn, "has_avx512", lambda: True)
    elif request.param == "functional":
        monkeypatch.setattr(onednn, "is_supported", lambda _: False)
    elif not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    return torch.device("cuda") if request.param == "cuda" else CPU


def test_texts_match_transformers(weights, images, expected_texts, device):
    assert build_trocr(weights, device)(images) == expected_texts


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 2e-2)])
def test_encoder_matches_transformers(reference_model, weights, images, device, dtype, tolerance):
    actual = build_trocr(weights, device, dtype).encoder(to_rgb_batch(images, device))
    expected = reference_model.encoder(to_rgb_batch(images, CPU) * 2 - 1).last_hidden_state
    assert compute_relative_error(actual.float().cpu().numpy(), expected.numpy()) < tolerance


def test_bfloat16_text_prefixes_match_float32(weights, images, expected_texts, device):
    # A random model has many near ties, and one different token changes all later ones.
    pairs = zip(build_trocr(weights, device, torch.bfloat16)(images), expected_texts, strict=True)
    assert np.mean([actual[:3] == expected[:3] for actual, expected in pairs]) >= 0.75


@pytest.mark.parametrize("batch_size", [1, 5])
def test_text_does_not_depend_on_batch(weights, images, expected_texts, monkeypatch, batch_size):
    monkeypatch.setattr("metrics.networks.trocr.model.BATCH_SIZE", batch_size)
    model = build_trocr(weights)
    assert model(images[::-1]) == expected_texts[::-1]
    assert model([]) == []


def test_construction_copies_weights_and_uses_no_rng(weights, images, expected_texts):
    copies = {key: value.clone() for key, value in weights.items()}
    rng_state = torch.get_rng_state()
    model = build_trocr(copies)
    assert torch.equal(torch.get_rng_state(), rng_state)
    for key, value in copies.items():
        assert torch.equal(value, weights[key])
        value.fill_(torch.nan)
    assert model(images) == expected_texts


def test_missing_or_misshapen_tensor_is_rejected(weights):
    for key, value in weights.items():
        with pytest.raises(KeyError, match=key):
            build_trocr({name: tensor for name, tensor in weights.items() if name != key})
        with pytest.raises(RuntimeError):
            build_trocr({**weights, key: value[..., :-1]})


def test_other_variant_or_vocabulary_is_rejected(weights):
    embeddings = weights["decoder.model.decoder.embed_tokens.weight"]
    with pytest.raises(RuntimeError, match="output_projection"):
        build_trocr(weights | {"decoder.output_projection.weight": embeddings})
    with pytest.raises(RuntimeError, match="embed_tokens"):
        TrOCR(weights, VOCABULARY | {"extra": len(VOCABULARY)}, CPU, torch.float32)


@pytest.mark.slow
def test_import_does_not_load_transformers_or_torchvision():
    code = "import sys, metrics.networks.trocr.model; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"transformers", "torchvision"} & set(modules)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_published_model_recognises_iam_lines(reference_data_directory, dtype):
    repository = "microsoft/trocr-base-handwritten"
    paths = [try_to_load_from_cache(repository, f) for f in ("model.safetensors", "vocab.json")]
    if not all(isinstance(path, str) for path in paths):
        pytest.skip(f"{repository} has not been downloaded")
    model = TrOCR(load_file(paths[0]), json.loads(Path(paths[1]).read_bytes()), CPU, dtype)
    rows = (reference_data_directory / "data/iam/ascii/lines.txt").read_text().splitlines()
    texts = {row[0]: row[-1].replace("|", " ") for row in map(str.split, rows)}
    line_ids = ["a01-000u-01", "a01-000u-02", "a01-000u-04"]
    lines = [load_iam_line(reference_data_directory, line_id) for line_id in line_ids]
    images = [np.array(line.resize((384, 384), Image.Resampling.BILINEAR)) for line in lines]
    assert model(images) == [texts[line_id] for line_id in line_ids]
