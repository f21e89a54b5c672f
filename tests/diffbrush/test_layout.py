import pytest
import torch

from diffbrush.latent.layout import Layout, LayoutPredictor, compute_gap_loss, compute_width_loss
from tests.diffbrush.helpers import apply_gradients


def test_attention_bias_peaks_at_the_character_covering_each_column():
    predictor = LayoutPredictor(channels=4, heads=3, rows=8, columns=40)
    valid_mask = torch.tensor([[True, True, True], [True, True, False]])
    layout = Layout(torch.tensor([3, 2]), torch.tensor([[1 / 6, 3 / 6, 5 / 6], [1 / 4, 3 / 4, 0]]))
    context = predictor.build_context(torch.ones(2, 3, 4), valid_mask, layout)
    background = 3
    assert context.bias[:, 1].argmax(dim=2).tolist() == [
        [0] * 8 + [1] * 8 + [2] * 8 + [background] * 16,
        [0] * 8 + [1] * 8 + [background] * 24,
    ]
    assert not context.tokens[:, background].any()


def test_attention_bias_compresses_a_line_that_is_too_wide():
    predictor = LayoutPredictor(channels=4, heads=3, rows=8, columns=40)
    layout = Layout(torch.tensor([50.0]), torch.tensor([[1, 3, 5, 7]]) / 8)
    context = predictor.build_context(torch.ones(1, 4, 4), torch.ones(1, 4).bool(), layout)
    assert context.bias[0, 1].argmax(dim=1).bincount().tolist() == [10] * 4


@pytest.mark.parametrize("loss_name", ["width", "gap"])
def test_predictor_learns_character_advances(loss_name):
    predictor, expected = LayoutPredictor(3, 1, 8, 40), torch.tensor([0.2, 0.35, 0.6])
    optimizer, valid_mask = torch.optim.Adam(predictor.parameters(), 0.01), torch.ones(32, 6)
    for _ in range(400):
        letters = torch.randint(3, (32, 6))
        layout, advances = predictor(torch.eye(3)[letters], valid_mask), expected[letters]
        aspect_ratios = advances.sum(dim=1)
        centers = (advances.cumsum(dim=1) - advances / 2) / aspect_ratios[:, None]
        losses = {
            "width": compute_width_loss(layout, aspect_ratios),
            "gap": compute_gap_loss(layout, centers, valid_mask),
        }
        apply_gradients(losses[loss_name], [optimizer])
    actual = predictor(torch.eye(3)[:, None], torch.ones(3, 1)).aspect_ratios
    if loss_name == "gap":  # This loss determines the advances only up to scale.
        actual = actual * expected.sum() / actual.sum()
    assert actual.tolist() == pytest.approx(expected.tolist(), abs=0.02)
