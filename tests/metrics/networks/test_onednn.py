import pytest
import torch
from torch.nn import functional as F
from torch.profiler import profile

from metrics.networks import onednn

pytestmark = pytest.mark.skipif(not onednn.is_supported(torch.zeros(1)), reason="needs oneDNN")


def run_and_detect_onednn(function):
    with profile() as profiler:
        output = function()
    return output, any(event.name.startswith("mkldnn::") for event in profiler.events())


def apply_linear_and_check(row_count):
    """Return whether a correct `FrozenLinear` used oneDNN."""
    inputs, weight, bias = torch.randn(5, 24), torch.randn(40, 24), torch.randn(40)
    actual, used_onednn = run_and_detect_onednn(
        lambda: onednn.FrozenLinear(weight, bias, row_count, gelu=True)(inputs)
    )
    torch.testing.assert_close(actual, F.gelu(F.linear(inputs, weight, bias)))
    return used_onednn


def apply_attention_and_check():
    """Return whether a correct `compute_attention` used oneDNN."""
    queries, (keys, values) = torch.randn(2, 3, 4, 8), torch.randn(2, 2, 30, 4, 8)
    actual, used_onednn = run_and_detect_onednn(
        lambda: onednn.compute_attention(queries, keys, values)
    )
    weights = torch.einsum("nqhc,nkhc->nhqk", queries, keys).softmax(-1)
    torch.testing.assert_close(actual, torch.einsum("nhqk,nkhc->nqhc", weights, values))
    return used_onednn


@pytest.mark.parametrize("has_avx512", [False, True])
def test_onednn_is_used_for_few_rows_or_with_avx512(monkeypatch, has_avx512):
    monkeypatch.setattr(onednn, "has_avx512", lambda: has_avx512)
    assert apply_linear_and_check(row_count=64)
    assert apply_linear_and_check(row_count=65) == has_avx512
    assert apply_attention_and_check() == has_avx512


def test_missing_operator_falls_back_to_functional(monkeypatch):
    monkeypatch.setattr(onednn, "has_avx512", lambda: True)
    monkeypatch.setattr(onednn, "_OPERATORS", (*onednn._OPERATORS, "_removed_operator"))
    assert not apply_linear_and_check(row_count=64)
    assert not apply_attention_and_check()
