"""Parity of the released DiffBrush architecture with the outputs of the authors' code."""

import numpy as np
import pytest
import torch

from diffbrush.core.tokens import GlyphBatch
from diffbrush.latent.denoiser import drop_unused_weights
from tests.diffbrush.released import assert_matches_case, get_tensors, load_released_model


@pytest.mark.slow
@pytest.mark.parametrize("is_wrapped", [False, True], ids=["released", "prefixed and pruned"])
@torch.no_grad()
def test_diffbrush_matches_reference_outputs(load_parity_case, tmp_path, is_wrapped):
    weights, case = load_parity_case("diffbrush")
    weights["mix_net.add_position1D.pe"] = torch.zeros(500, 1, 512)
    if is_wrapped:
        weights = {
            f"module.{key}": weight
            for key, weight in drop_unused_weights(weights).items()
            if "num_batches" not in key
        }
    model = load_released_model("diffbrush", weights, tmp_path, sampling_steps=5)
    reference, noise, t = get_tensors(case, "style", "noise", "t")

    content = GlyphBatch.from_texts([str(case["text"])], model.device)
    assert np.array_equal(content.glyphs[content.indices][:, :, 0], case["glyphs"])
    conditioner = model.generator.mix_net
    style = conditioner.encode_style(reference, torch.tensor([reference.shape[3]]))
    context = model.generator.build_context(conditioner(content, style))
    assert_matches_case(
        case,
        context=context.tokens,
        eps=model.generator(noise, t, context),
        latent=model.sample_latents(noise, context),
    )
