"""Batching transformed images for a network."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from metrics.features import Array

_MAX_THREAD_COUNT = 16  # Each thread holds the activations of one batch.


def copy_to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a CPU tensor. From pinned memory, the copy does not wait for a GPU's queued work."""
    if device.type == "cuda":
        with torch.cuda.device(device):  # Pinning creates a context on the current GPU.
            return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def to_rgb_batch(images: Sequence[Array], device: torch.device, width: int | None = None) -> Tensor:
    """Stack equal-height images as channels-last (N, 3, H, W) in [0, 1], zero-padded to `width`."""
    height, width = images[0].shape[0], width or max(image.shape[1] for image in images)
    channel_count = 3 if any(image.ndim == 3 for image in images) else 1
    dtype = np.result_type(*{image.dtype for image in images})
    batch = np.zeros((len(images), height, width, channel_count), dtype)
    for padded, image in zip(batch, images, strict=True):
        padded[:, : image.shape[1]] = np.atleast_3d(image)
    pixels = copy_to_device(torch.from_numpy(batch), device).expand(-1, -1, -1, 3).contiguous()
    return pixels.permute(0, 3, 1, 2).float() / 255


def run_in_batches(
    network: Callable[[list[Array]], Tensor],
    images: Sequence[Array],
    get_shape: Callable[[Array], tuple[int, int]],
    max_square_count: int,
    *,
    use_threads: bool = False,
) -> Array:
    """Return the outputs of `network` in input order, batching the images by `get_shape`.

    A batch's total width is at most `max_square_count` times its height, unless it has one image.
    With `use_threads`, batches run concurrently, in threads that have their own gradient mode.
    """
    buckets: dict[tuple[int, int], list[int]] = {}
    for index, image in enumerate(images):
        buckets.setdefault(get_shape(image), []).append(index)
    order, batches = [], []
    for (height, width), indices in buckets.items():
        batch_size = max(1, max_square_count * height // width)
        for start in range(0, len(indices), batch_size):
            batches.append([images[index] for index in indices[start : start + batch_size]])
        order += indices
    outputs = _run_concurrently(network, batches) if use_threads else list(map(network, batches))
    return torch.cat(outputs).cpu().numpy()[np.argsort(order)]


def _run_concurrently(
    network: Callable[[list[Array]], Tensor], batches: list[list[Array]]
) -> list[Tensor]:
    """Divide torch's threads among the batches, which saves a barrier in each small operator."""
    torch_thread_count = torch.get_num_threads()
    worker_count = min(torch_thread_count, len(batches), _MAX_THREAD_COUNT)
    if worker_count == 1:
        return list(map(network, batches))
    torch.set_num_threads(torch_thread_count // worker_count)  # New threads inherit it.
    try:
        with ThreadPoolExecutor(worker_count) as pool:
            return list(pool.map(network, batches))
    finally:
        torch.set_num_threads(torch_thread_count)
