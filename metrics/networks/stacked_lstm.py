"""A multi-layer bidirectional LSTM that applies its dropout outside cuDNN."""

from torch import Tensor, nn
from torch.nn import functional as F


class StackedBiLSTM(nn.Module):
    """Has the outputs, the initialization and the state dict of a batch-first `nn.LSTM`.

    After each reseeding, cuDNN waits for the device and rebuilds its dropout state. The trainer
    reseeds at every step.
    """

    def __init__(self, input_size: int, hidden_size: int, layer_count: int, dropout: float) -> None:
        super().__init__()
        input_sizes = [input_size] + [2 * hidden_size] * (layer_count - 1)
        self.layers = nn.ModuleList(
            nn.LSTM(size, hidden_size, bidirectional=True) for size in input_sizes
        )
        self.dropout = dropout
        self.register_state_dict_post_hook(_rename_to_stored_keys)
        self.register_load_state_dict_pre_hook(_rename_to_parameter_keys)

    def forward(self, frames: Tensor) -> Tensor:
        """Map (N, T, input_size) to (N, T, 2 * hidden_size)."""
        frames = frames.transpose(0, 1)
        for index, layer in enumerate(self.layers):
            if index:
                frames = F.dropout(frames, self.dropout, self.training)
            frames, _ = layer(frames)
        return frames.transpose(0, 1)


def _list_key_pairs(lstm: StackedBiLSTM, prefix: str) -> list[tuple[str, str]]:
    """Return each parameter's key in `lstm`, and its key in an `nn.LSTM`."""
    return [
        (f"{prefix}layers.{index}.{name}", prefix + name.replace("_l0", f"_l{index}"))
        for index, layer in enumerate(lstm.layers)
        for name, _ in layer.named_parameters()
    ]


def _rename_to_stored_keys(
    lstm: StackedBiLSTM, state_dict: dict[str, Tensor], prefix: str, *_: object
) -> None:
    for parameter_key, stored_key in _list_key_pairs(lstm, prefix):
        state_dict[stored_key] = state_dict.pop(parameter_key)


def _rename_to_parameter_keys(
    lstm: StackedBiLSTM, state_dict: dict[str, Tensor], prefix: str, *_: object
) -> None:
    for parameter_key, stored_key in _list_key_pairs(lstm, prefix):
        if stored_key in state_dict:
            state_dict[parameter_key] = state_dict.pop(stored_key)
