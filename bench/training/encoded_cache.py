"""A disk cache of decoded images and `Model.encode` outputs, in safetensors shards."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from bench.data.samples import ImageSet, Sample
from bench.support.cache import get_cache_directory
from bench.support.device import DeviceContext
from bench.support.files import write_atomically
from bench.support.hashing import compute_digest
from bench.support.logging import show_progress
from bench.support.parallel import map_in_threads
from bench.support.weights import compute_weights_digest
from bench.training.preprocessing import ImageLoader
from bench.training.sampler import BatchSampler, TrainingSample
from bench.training.shard_reader import ShardReader
from metrics.features import Array

CACHE_VERSION = 5
"""Increment after any change to the shard format, or to the output of a model's `encode`."""
SHARD_SIZE = 128
_MIN_ENCODING_BATCH_SIZE = 4
_GPU_BYTES_PER_SAMPLE = 2 * 2**30  # a wide margin over the VAE's feature maps of one line
_ENCODED_PREFIX = "encoded."


class EncodedSampleCache:
    """`cache_key` must cover `height`, and everything that affects the loaders and `encode`.

    `get_extra_arrays` returns further entries of a sample's `encoded`, which are not stored.
    """

    def __init__(
        self,
        samples: ImageSet,
        height: int,
        encode: Callable[[Sequence[Image.Image], Sequence[str]], dict[str, torch.Tensor]],
        load_image: ImageLoader,
        load_reference: ImageLoader,
        cache_key: object,
        get_extra_arrays: Callable[[Sample], dict[str, Array]] = lambda _: {},
    ) -> None:
        self._samples, self._height, self._encode_batch = samples, height, encode
        self._load_image, self._load_reference = load_image, load_reference
        self._get_extra_arrays = get_extra_arrays
        # The ink digests distinguish the preprocessing versions.
        ink_digests = [sample.ink_digest for sample in samples]
        self.key = compute_digest(CACHE_VERSION, cache_key, samples.digest, ink_digests)
        self._directory = get_cache_directory("lines", self.key[:32])
        starts = range(0, len(samples), SHARD_SIZE)
        self._reader = ShardReader([self._get_shard_path(start) for start in starts])

    def create_sampler(
        self, device_context: DeviceContext, oversampling: float = 0
    ) -> BatchSampler:
        """Write any missing or corrupt shards, and return a sampler that reads them."""
        batch_size = choose_encoding_batch_size(device_context)
        all_starts = range(0, len(self._samples), SHARD_SIZE)
        rank_starts = device_context.distributed.shard(all_starts)
        # The second pass has work only if the ranks do not share a cache directory.
        for starts in (rank_starts, [start for start in all_starts if start not in rank_starts]):
            missing = [
                start for start in starts if not _is_valid_shard(self._get_shard_path(start))
            ]
            for start in show_progress(missing, "Encoding training samples", unit="shard"):
                with torch.no_grad(), device_context.disable_autocast_and_tf32():
                    tensors = self._encode(
                        self._samples.samples[start : start + SHARD_SIZE], batch_size
                    )
                header = {"hash": compute_weights_digest(tensors)}
                with write_atomically(self._get_shard_path(start)) as temporary_path:
                    temporary_path.write_bytes(save(tensors, header))
            device_context.distributed.barrier()
        load_reference = partial(self._load_packed_image, "reference")
        return BatchSampler(self._samples, self._load_sample, load_reference, oversampling)

    def _encode(self, samples: Sequence[Sample], batch_size: int) -> dict[str, torch.Tensor]:
        def load_images(sample: Sample) -> tuple[Image.Image, Image.Image]:
            height = self._height
            if self._load_image is self._load_reference:
                return (image := self._load_image(sample, height)), image
            if sample.cached_image is None:  # Both loaders would decode the file.
                sample = replace(sample, in_memory_image=sample.load_image())
            return self._load_image(sample, height), self._load_reference(sample, height)

        images, references = zip(*map_in_threads(load_images, samples), strict=True)
        texts = [sample.text for sample in samples]
        batches = [
            self._encode_batch(images[i : i + batch_size], texts[i : i + batch_size])
            for i in range(0, len(samples), batch_size)
        ]
        tensors = _pack_images("image", images) | _pack_images("reference", references)
        for name in batches[0]:
            tensors[_ENCODED_PREFIX + name] = torch.cat([batch[name] for batch in batches])
        return {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}

    def _get_shard_path(self, index: int) -> Path:
        return self._directory / f"{index // SHARD_SIZE:05}.safetensors"

    def _load_sample(self, index: int) -> TrainingSample:
        (shard, row), reader = divmod(index, SHARD_SIZE), self._reader
        encoded = {
            key.removeprefix(_ENCODED_PREFIX): reader.read_rows(shard, key, row, row + 1)[0]
            for key in reader.list_keys(shard)
            if key.startswith(_ENCODED_PREFIX)
        }
        encoded |= self._get_extra_arrays(self._samples.samples[index])
        return TrainingSample(self._load_packed_image("image", index), encoded)

    def _load_packed_image(self, key: str, index: int) -> Image.Image:
        shard, row = divmod(index, SHARD_SIZE)
        start, stop = self._reader.read_rows(shard, f"{key}.starts", row, row + 2).tolist()
        transposed = Image.fromarray(self._reader.read_rows(shard, key, start, stop))
        return transposed.transpose(Image.Transpose.TRANSPOSE)


def choose_encoding_batch_size(device_context: DeviceContext) -> int:
    """Samples are encoded independently, so the size changes the result only by rounding."""
    if device_context.device.type != "cuda":
        return _MIN_ENCODING_BATCH_SIZE
    return max(_MIN_ENCODING_BATCH_SIZE, device_context.memory_bytes // _GPU_BYTES_PER_SAMPLE)


def _is_valid_shard(shard_path: Path) -> bool:
    try:
        with safe_open(shard_path, "pt") as shard:
            tensors = {key: shard.get_tensor(key) for key in shard.offset_keys()}
            return shard.metadata() == {"hash": compute_weights_digest(tensors)}
    except (OSError, SafetensorError):
        return False


def _pack_images(key: str, images: Sequence[Image.Image]) -> dict[str, torch.Tensor]:
    """Concatenate `images` to (total width, height), so that each is contiguous in the file."""
    columns = np.vstack([np.asarray(image).T for image in images])
    starts = np.cumsum([0, *(image.width for image in images)])
    return {key: torch.from_numpy(columns), f"{key}.starts": torch.from_numpy(starts)}
