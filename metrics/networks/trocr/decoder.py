"""TrOCR's greedy decoder. Its residual stream and norms are always float32."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from metrics.networks.onednn import compute_attention
from metrics.networks.trocr.weights import HEAD_WIDTH, QUERY_SCALE, WeightLoader, count_heads

MAX_TOKEN_COUNT = 128
BATCH_SIZE = 64  # Each step reads all the weights, so a large batch amortizes it.
NORM_EPS = 1e-5
POSITION_OFFSET = 2
RESCORED_TOKEN_COUNT = 4


class SelfAttention:
    def __init__(self, loader: WeightLoader, width: int) -> None:
        self.head_count = count_heads(width)
        query, key, value = (loader.load_affine(f"{name}_proj", width, width) for name in "qkv")
        weight, bias = (
            torch.cat([q * QUERY_SCALE, k, v]) for q, k, v in zip(query, key, value, strict=True)
        )
        self.qkv = loader.build_linear(weight, bias)
        self.out = loader.build_linear(*loader.load_affine("out_proj", width, width))

    def __call__(self, states: Tensor, cache: Tensor) -> tuple[Tensor, Tensor]:
        """Return the output, and the (N, 2, heads, tokens, 64) key/value cache with this token."""
        qkv = self.qkv(states).view(len(states), 3, self.head_count, 1, HEAD_WIDTH)
        cache = torch.cat([cache, qkv[:, 1:]], dim=3)
        attended = F.scaled_dot_product_attention(qkv[:, 0], cache[:, 0], cache[:, 1], scale=1)
        return self.out(attended.flatten(1)), cache


class CrossAttention:
    """Attention to the encoder's states, without projecting them.

    A line has hundreds of encoder states but about a dozen tokens. So the transposed key projection
    is applied to each query, and the value projection to each weighted sum of states.
    """

    def __init__(self, loader: WeightLoader, width: int, encoder_width: int) -> None:
        head_shape = (count_heads(width), HEAD_WIDTH, encoder_width)
        # The key bias adds a constant to all logits of a query, which softmax ignores.
        key, _ = loader.load_affine("k_proj", width, encoder_width)
        value, value_bias = loader.load_affine("v_proj", width, encoder_width)
        out, out_bias = loader.load_affine("out_proj", width, width)
        self.query = loader.build_linear(*loader.load_affine("q_proj", width, width))
        self.key = (key * QUERY_SCALE).reshape(head_shape).to(loader.dtype)
        self.value = value.reshape(head_shape).to(loader.dtype, copy=True).mT
        # Attention weights sum to one, so the value bias can be folded into the output bias.
        self.out = loader.build_linear(out, out_bias + (out * value_bias).sum(1))

    def __call__(self, states: Tensor, memory: Tensor) -> Tensor:
        heads = self.query(states).view(len(states), -1, HEAD_WIDTH).transpose(0, 1)
        queries = (heads @ self.key).transpose(0, 1)
        # All heads now have the same keys and values, so they act as the queries of a single head.
        attended = compute_attention(queries[:, :, None], memory[:, :, None], memory[:, :, None])
        return self.out((attended[:, :, 0].transpose(0, 1) @ self.value).transpose(0, 1).flatten(1))


class DecoderLayer:
    def __init__(self, loader: WeightLoader, width: int, encoder_width: int) -> None:
        self.self_attn = SelfAttention(loader.with_prefix("self_attn"), width)
        self.self_attn_norm = loader.load_norm("self_attn_layer_norm", width, NORM_EPS)
        self.cross_attn = CrossAttention(loader.with_prefix("encoder_attn"), width, encoder_width)
        self.cross_attn_norm = loader.load_norm("encoder_attn_layer_norm", width, NORM_EPS)
        self.mlp = loader.load_mlp("fc1", "fc2", width)
        self.final_norm = loader.load_norm("final_layer_norm", width, NORM_EPS)

    def __call__(self, states: Tensor, cache: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        update, cache = self.self_attn(states, cache)
        states = self.self_attn_norm(states + update)
        states = self.cross_attn_norm(states + self.cross_attn(states, memory))
        return self.final_norm(states + self.mlp(states)), cache


class Decoder:
    def __init__(self, loader: WeightLoader, vocabulary_size: int, encoder_width: int) -> None:
        loader = replace(loader, row_count=BATCH_SIZE)
        self.embeddings = loader.load_tensor("embed_tokens.weight", vocabulary_size, None).clone()
        width = self.embeddings.shape[1]
        self.head_count = count_heads(width)
        positions = loader.load_tensor("embed_positions.weight", None, width)[POSITION_OFFSET:]
        if len(positions) < MAX_TOKEN_COUNT:
            raise RuntimeError(
                f"the decoder has {len(positions)} positions; expected at least {MAX_TOKEN_COUNT}"
            )
        self.positions = positions[:MAX_TOKEN_COUNT].clone()
        self.norm = loader.load_norm("layernorm_embedding", width, NORM_EPS)
        self.lm_head = loader.build_linear(self.embeddings)
        layer_loaders = loader.list_layers("layers")
        self.layers = [DecoderLayer(layer, width, encoder_width) for layer in layer_loaders]

    def __call__(self, memory: Tensor, end_id: int) -> list[list[int]]:
        """Decode encoder states to token ids. `end_id` is also the start and padding token."""
        outputs = torch.full((len(memory), MAX_TOKEN_COUNT), end_id, device=memory.device)
        active = torch.arange(len(memory), device=memory.device)
        tokens = torch.full_like(active, end_id)
        caches = [memory.new_empty(len(memory), 2, self.head_count, 0, HEAD_WIDTH)]
        caches *= len(self.layers)
        for step, position in enumerate(self.positions):
            states = self.norm(self.embeddings[tokens] + position)
            for depth, layer in enumerate(self.layers):
                states, caches[depth] = layer(states, caches[depth], memory)
            outputs[active, step] = tokens = self._select_tokens(states)
            unfinished = (tokens != end_id).nonzero()[:, 0]
            if len(unfinished) == 0:
                break
            if len(unfinished) < len(active):
                active, tokens, memory, *caches = (
                    rows.index_select(0, unfinished) for rows in (active, tokens, memory, *caches)
                )
        return outputs.tolist()

    def _select_tokens(self, states: Tensor) -> Tensor:
        # Close logits tie in bfloat16, so the top candidates are rescored in float32.
        candidates = self.lm_head(states).topk(RESCORED_TOKEN_COUNT).indices
        logits = (self.embeddings[candidates] * states[:, None]).sum(2)
        return candidates.gather(1, logits.argmax(1, keepdim=True))[:, 0]
