import torch
from torch.nn import functional as F

from diffbrush.latent.layout import CharacterTemplates


def test_feature_map_is_the_sum_of_templates_resampled_by_grid_sample():
    templates, tokens = CharacterTemplates(6, 5, rows=4), torch.randn(1, 3, 6)
    centers, positions = torch.tensor([0.4, 1.3, 2.5]), torch.linspace(-1, 4, 37)
    distances = positions[:, None] - centers
    actual = templates(tokens, torch.tensor([[True, True, False]]), distances[None])

    images = templates.projection(F.layer_norm(tokens[0, :2], (6,))).view(2, 8, 4, 5)
    x = (distances.T[:2, None] / 0.7).expand(-1, 4, -1)  # Eight columns span 1.4 mean advances.
    y = torch.linspace(-1, 1, 4)[:, None].expand_as(x)
    grid = torch.stack([x, y], dim=3)
    expected = F.grid_sample(images.permute(0, 3, 2, 1), grid, align_corners=True).sum(dim=0)
    torch.testing.assert_close(actual[0], expected, atol=1e-5, rtol=0)
