import pytest
import torch
from torch import nn

from metrics.networks.stacked_lstm import StackedBiLSTM


@pytest.mark.parametrize("is_training", [False, True])
def test_stacked_lstm_equals_torch_lstm(is_training):
    frames = torch.randn(4, 9, 6)
    torch.manual_seed(0)
    reference = nn.LSTM(6, 5, 3, batch_first=True, bidirectional=True, dropout=0.2)
    expected, _ = reference.train(is_training)(frames)
    torch.manual_seed(0)
    lstm = StackedBiLSTM(6, 5, 3, 0.2)
    torch.testing.assert_close(lstm.train(is_training)(frames), expected)
    torch.testing.assert_close(dict(lstm.state_dict()), dict(reference.state_dict()))


def test_nested_stacked_lstm_loads_the_keys_of_torch_lstm():
    reference = nn.Sequential(nn.LSTM(6, 5, 2, bidirectional=True))
    network = nn.Sequential(StackedBiLSTM(6, 5, 2, 0))
    network.load_state_dict(reference.state_dict())
    torch.testing.assert_close(list(network.parameters()), list(reference.parameters()))
    with pytest.raises(RuntimeError, match="Missing key"):
        network.load_state_dict({})
