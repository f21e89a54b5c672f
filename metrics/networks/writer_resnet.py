"""The writer classifier's network."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torchvision.models import resnet18


def build_writer_resnet(imagenet_weights: Mapping[str, Tensor], writer_count: int) -> nn.Module:
    """Return an ImageNet ResNet-18 with global max pooling and a new classification layer."""
    network = resnet18()
    network.load_state_dict(imagenet_weights)
    network.avgpool = nn.AdaptiveMaxPool2d(1)
    network.fc = nn.Linear(network.fc.in_features, writer_count)
    return network.to(memory_format=torch.channels_last)
