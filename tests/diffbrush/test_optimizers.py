import pytest
import torch

from diffbrush.core.optimizers import Muon, orthogonalize_batches, orthogonalize_matrices
from tests.diffbrush.helpers import build_diffbrush
from tests.helpers import compute_relative_error
from tests.step_checks import OperatorCounter


def orthogonalize_by_svd(matrices):
    """Apply the Newton-Schulz polynomial to the singular values, in float64."""
    left, values, right = torch.linalg.svd(matrices.double(), full_matrices=False)
    values = values / values.norm(dim=-1, keepdim=True)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return left * values[..., None, :] @ right


@pytest.mark.parametrize("shape", [(64, 576), (576, 64), (64, 64)])
@pytest.mark.parametrize("decades", [0, 3, 8, 200])
def test_orthogonalization_matches_svd_for_any_conditioning(shape, decades):
    matrices = torch.randn(4, *shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    matrices = left * torch.logspace(0, -decades, 64) @ right
    expected = orthogonalize_by_svd(matrices).numpy()
    # bf16, in which Muon usually runs, rounds each value by up to this much.
    assert compute_relative_error(orthogonalize_matrices(matrices), expected) < 2**-8


@pytest.mark.parametrize("pad", [False, True])
def test_batches_of_different_shapes_match_svd(pad):
    shapes = [(2, 64, 128), (3, 128, 64), (1, 16, 49), (2, 32, 16), (1, 64, 576), (1, 96, 96)]
    batches = [torch.randn(shape) for shape in shapes]
    with OperatorCounter() as counter:
        results = orthogonalize_batches(batches, pad=pad)
    assert counter.counts["linalg_vector_norm"] == (2 if pad else 5)
    for result, batch in zip(results, batches, strict=True):
        assert compute_relative_error(result, orthogonalize_by_svd(batch).numpy()) < 1e-4


def test_accelerators_do_not_iterate_on_the_gram_matrix():
    with OperatorCounter() as wide:
        orthogonalize_matrices(torch.empty(1, 64, 576, device="meta"))
    with OperatorCounter() as square:
        orthogonalize_matrices(torch.empty(1, 64, 64, device="meta"))
    assert wide.counts == square.counts


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_muon_updates_kernels_independently(memory_format):
    generator = torch.Generator().manual_seed(0)
    shapes = [(8, 4, 3, 3), (16, 4, 1, 1), (8, 4, 3, 3), (8, 4, 3, 3)]
    *weights, unused = (torch.zeros(shape).to(memory_format=memory_format) for shape in shapes)
    for weight in weights:
        weight.grad = torch.empty_like(weight).normal_(generator=generator)
    Muon([*weights, unused], lr=0.5).step()
    for weight in weights:
        gradient = weight.grad.flatten(1)
        expected = -0.1 * max(gradient.shape) ** 0.5 * orthogonalize_by_svd(gradient)
        assert compute_relative_error(weight.flatten(1), expected.numpy()) < 1e-4
    assert not unused.any()


def test_muon_operator_count_does_not_grow_with_matrix_count():
    def count_operators(matrix_count):
        weights = [torch.zeros(4, 6) for _ in range(matrix_count)]
        for weight in weights:
            weight.grad = torch.ones_like(weight)
        optimizer = Muon(weights, lr=0.1)
        optimizer.step()
        with OperatorCounter() as counter:
            optimizer.step()
        return counter.counts

    assert count_operators(2) == count_operators(20)


def test_generator_weight_decay_matches_the_closed_form():
    model = build_diffbrush(muon_weight_decay=0.1, learning_rate=0.5, aligner_share=0)
    _, muon = model.build_phases()[0].optimizers
    weight = muon.param_groups[0]["params"][0]
    initial, weight.grad = weight.detach().clone(), torch.zeros_like(weight)
    muon.step()
    torch.testing.assert_close(weight.detach(), 0.95 * initial)
