import pytest
import torch
from torch import nn

from diffbrush.core.transformer import DecoderLayer, EncoderLayer
from tests.step_checks import OperatorCounter

OPTIONS = {"d_model": 16, "nhead": 4, "dim_feedforward": 8, "batch_first": True, "norm_first": True}


def run_layer(layer, inputs, masks):
    with OperatorCounter() as counter:
        outputs = layer(*inputs, **masks)
        gradients = torch.autograd.grad(outputs.square().sum(), [*inputs, *layer.parameters()])
    return [outputs, *gradients], counter.counts.total()


@pytest.mark.parametrize("mask_type", [None, "bool", "float"])
@pytest.mark.parametrize(
    ("layer_class", "torch_class", "lengths"),
    [
        (EncoderLayer, nn.TransformerEncoderLayer, {"src": 5}),
        (DecoderLayer, nn.TransformerDecoderLayer, {"tgt": 5, "memory": 7}),
    ],
)
def test_layer_matches_torch_with_fewer_operators(layer_class, torch_class, lengths, mask_type):
    layer, torch_layer = (cls(**OPTIONS, dropout=0).double() for cls in (layer_class, torch_class))
    for parameter in layer.parameters():
        nn.init.normal_(parameter, std=0.3)
    torch_layer.load_state_dict(layer.state_dict())
    inputs = [torch.randn(3, length, 16).double().requires_grad_() for length in lengths.values()]
    masks = {}
    for name, length in lengths.items() if mask_type else ():
        mask = torch.arange(length) >= torch.tensor([[1], [3], [length]])
        bias = torch.where(mask, -torch.inf, 0).double()
        masks[f"{name}_key_padding_mask"] = mask if mask_type == "bool" else bias
    actual, operator_count = run_layer(layer, inputs, masks)
    expected, torch_operator_count = run_layer(torch_layer, inputs, masks)
    torch.testing.assert_close(actual, expected)
    assert operator_count < torch_operator_count


def test_attention_weights_are_dropped_only_in_training():
    layer, tokens = EncoderLayer(**OPTIONS, dropout=0), torch.randn(2, 5, 16)
    layer.self_attn.dropout = 0.5
    assert not torch.equal(layer(tokens), layer(tokens))
    assert torch.equal(layer.eval()(tokens), layer(tokens))
