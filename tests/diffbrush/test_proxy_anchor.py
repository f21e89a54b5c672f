import math

import pytest
import torch

from diffbrush.core.random import PerSampleGenerator
from diffbrush.proxy_anchor import ProxyAnchorLoss, sample_columns, sample_rows

VALID_MASK = (torch.arange(64) < torch.tensor([[64], [20]]))[:, None].expand(2, 4, 64)


@pytest.mark.parametrize("ratio", [0.25, 0.5, 1.0])
def test_sampling_keeps_whole_valid_columns_or_rows(ratio):
    columns, rows = (
        sample(VALID_MASK, ratio, PerSampleGenerator([1, 2], "cpu"))
        for sample in (sample_columns, sample_rows)
    )
    assert torch.equal(columns.any(dim=1), columns.all(dim=1))
    assert columns[:, 0].sum(dim=1).tolist() == [64 * ratio, 20 * ratio]
    assert rows.any(dim=2).sum(dim=1).tolist() == [4 * ratio] * 2
    assert torch.equal(rows, VALID_MASK & rows.any(dim=2, keepdim=True))
    assert not (columns & ~VALID_MASK).any()


def test_column_sampling_is_uniform():
    valid_mask, rng = torch.ones(4000, 1, 8).bool(), PerSampleGenerator(range(4000), "cpu")
    frequencies = sample_columns(valid_mask, 0.25, rng).float().mean(dim=0)
    assert frequencies[0].tolist() == pytest.approx([0.25] * 8, abs=0.03)


def test_proxy_anchor_loss_matches_equation_3():
    loss, embeddings, writers = ProxyAnchorLoss(5, 8), torch.randn(6, 8), [0, 0, 3, 3, 3, 1]

    def compute_term(proxy, sign):
        similarities = (
            torch.cosine_similarity(embedding, loss.proxies[proxy], dim=0).item()
            for embedding, writer in zip(embeddings, writers, strict=True)
            if (writer == proxy) == (sign < 0)
        )
        return math.log(1 + sum(math.exp(sign * 32 * (s + sign * 0.1)) for s in similarities))

    positive_term = sum(compute_term(proxy, -1) for proxy in (0, 1, 3)) / 3
    negative_term = sum(compute_term(proxy, 1) for proxy in range(5)) / 5
    actual = loss(embeddings, torch.tensor(writers), all_reduce_sum=lambda sums: sums)
    assert actual.item() == pytest.approx(positive_term + negative_term, rel=1e-5)
