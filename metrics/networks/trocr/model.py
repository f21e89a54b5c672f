"""Recognition of line images with TrOCR."""

from collections.abc import Mapping, Sequence

import torch
from tokenizers.decoders import ByteLevel
from torch import Tensor

from metrics.features import Array
from metrics.networks.batching import to_rgb_batch
from metrics.networks.trocr.decoder import BATCH_SIZE, Decoder
from metrics.networks.trocr.encoder import CPU_BATCH_SIZE, Encoder
from metrics.networks.trocr.weights import WeightLoader

END_TOKEN = "</s>"
SPECIAL_TOKENS = frozenset({"<s>", "<pad>", END_TOKEN, "<unk>", "<mask>"})


class TrOCR:
    def __init__(
        self,
        weights: Mapping[str, Tensor],
        vocabulary: Mapping[str, int],
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        """`dtype`, float32 or bfloat16, is the precision of the matrix products."""
        self.device = device
        self.end_id = vocabulary[END_TOKEN]
        tokens_by_id = {token_id: token for token, token_id in vocabulary.items()}
        self.tokens = [tokens_by_id[token_id] for token_id in range(len(vocabulary))]
        loader = WeightLoader(weights, device, dtype)
        self.encoder = Encoder(loader.with_prefix("encoder"))
        decoder_loader = loader.with_prefix("decoder.model.decoder")
        self.decoder = Decoder(decoder_loader, len(self.tokens), self.encoder.width)
        # Other variants of TrOCR have more tensors, and would give wrong text without them.
        if unused := sorted(set(weights) - loader.used_keys):
            raise RuntimeError(f"weights has {len(unused)} unexpected tensors, such as {unused[0]}")

    @torch.inference_mode()
    def __call__(self, images: Sequence[Array]) -> list[str]:
        """Return the greedily decoded text of each 384x384 image."""
        return [
            self._decode_text(token_ids)
            for batch in _split_batches(images, BATCH_SIZE)
            for token_ids in self.decoder(self._encode_images(batch), self.end_id)
        ]

    def _encode_images(self, images: Sequence[Array]) -> Tensor:
        batch_size = CPU_BATCH_SIZE if self.device.type == "cpu" else BATCH_SIZE
        batches = _split_batches(images, batch_size)
        return torch.cat([self.encoder(to_rgb_batch(batch, self.device)) for batch in batches])

    def _decode_text(self, token_ids: Sequence[int]) -> str:
        tokens = (self.tokens[token_id] for token_id in token_ids)
        return ByteLevel().decode([token for token in tokens if token not in SPECIAL_TOKENS])


def _split_batches(images: Sequence[Array], batch_size: int) -> list[Sequence[Array]]:
    return [images[start : start + batch_size] for start in range(0, len(images), batch_size)]
