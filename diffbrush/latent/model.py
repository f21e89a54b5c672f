"""The base class of the latent diffusion models: encoding of training lines, and sampling."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import torch
from PIL.Image import Image, Resampling
from torch import Tensor, nn

from diffbrush.core import image_ops
from diffbrush.core.attention import AttentionContext
from diffbrush.core.autoencoders import Autoencoder
from diffbrush.core.batching import map_distinct, map_in_groups, repeat_last_sample
from diffbrush.core.compilation import RegionCompiler, round_up_to_bucket
from diffbrush.core.contracts import Batch, DataSummary, Request
from diffbrush.core.diffusion import TIMESTEPS, Diffusion, apply_guidance, list_ancestral_timesteps
from diffbrush.core.random import PerSampleGenerator
from diffbrush.latent.aligner import Aligner
from diffbrush.latent.config import LatentConfig
from diffbrush.latent.denoiser import Condition, ConditionalUNet
from diffbrush.latent.moving_average import MovingAverage
from diffbrush.latent.sampling_regions import SamplingRegions
from diffbrush.latent.targets import EncodedLines, Targets, Transcript, repeat_texts
from diffbrush.latent.text_windows import encode_in_windows

T = TypeVar("T", bound=nn.Module)

References = tuple[Tensor, Tensor]
"""Style references as pixels (N, 1, H, W), and their widths before padding (N,)."""

CPU = torch.device("cpu")
_TEXT_BUCKET = 32
_MAX_STRETCH = 4
_CANVAS_ASPECT_STEP = 2
_MAX_CANVAS_ASPECT = 64


class LatentDiffusionModel(nn.Module):
    generator: ConditionalUNet[Any]
    aligner: Aligner | None

    def __init__(self, config: LatentConfig, data: DataSummary, autoencoder: Autoencoder) -> None:
        super().__init__()
        self.config, self.data, self.autoencoder = config, data, autoencoder
        self.height, self.width = config.height, config.width
        self.span_width = config.get_span_width(data)
        self.text_window = config.span_text_window if self.span_width else None
        if self.span_width:
            self.width = self.span_width
        elif config.fit_width:
            fitted_width = config.squeeze * data.aspect * config.height
            self.width = min(config.width, 32 * math.ceil(fitted_width / 32))
        stride = autoencoder.stride
        self.latent_shape = autoencoder.channels, self.height // stride, self.width // stride
        self.diffusion = Diffusion(config.diffusion)
        self.moving_average: MovingAverage | None = None  # `Objective` creates it for training.
        self.set_sampling_compiler(RegionCompiler(enabled=False), 0)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def has_fixed_width(self) -> bool:
        return not (self.span_width or self.config.character_width)

    def compute_canvas_width(self, aspect_ratio: float) -> int:
        """Return the padded width on which a model of spans generates a line at natural width."""
        padded_aspect = _CANVAS_ASPECT_STEP * math.ceil(aspect_ratio / _CANVAS_ASPECT_STEP)
        return max(self.width, self.height * min(padded_aspect, _MAX_CANVAS_ASPECT))

    def build_generator(self, build_conditioner: Callable[[], T]) -> ConditionalUNet[T]:
        """Templates need positions as accurate as those of spans."""
        has_templates = self.config.character_templates and self.span_width is not None
        return ConditionalUNet(self.config, self.latent_shape, build_conditioner, has_templates)

    def build_aligner(self) -> Aligner | None:
        """Spans need none, since they come with their characters' positions."""
        if self.span_width or not (self.config.layout and self.config.aligner_share):
            return None
        return Aligner(self.latent_shape[0], self.config.reader_channels, len(self.data.alphabet))

    def get_trained_parameters(self) -> dict[str, nn.Parameter]:
        """Return the generator's parameters that the diffusion loss trains, by name."""
        return dict(self.generator.named_parameters())

    def get_optimizable_modules(self) -> list[nn.Module]:
        unet, decoders = self.generator, self.autoencoder.networks
        return [unet.input_blocks, unet.middle_block, unet.output_blocks, *decoders]

    def encode(self, images: Sequence[Image], texts: Sequence[str]) -> dict[str, Tensor]:
        """Return the tensors that the trainer caches across epochs, with one row per line.

        The keys are stored: "mean" and "spread" (std) of the latents, "filled" (width before
        padding), "aspect" (width / height) and "copies" (repeat count).
        """
        size, repeat_counts = (self.height, self.width), [1] * len(images)
        if self.config.repeat_short_lines:
            lines = zip(images, texts, strict=True)
            repeated = [image_ops.repeat_short_line(*line, *size) for line in lines]
            images, repeat_counts = map(list, zip(*repeated, strict=True))
        pixels, valid_widths = self.fit_to_canvas(images, self.width)
        pixels = image_ops.normalize_ink(pixels, self.config.even_tone)
        mean, std = self.autoencoder.encode(pixels.to(self.device))
        return {
            "mean": mean.half(),
            "spread": std.half(),
            "filled": valid_widths,
            "aspect": torch.tensor([image.width / image.height for image in images]),
            "copies": torch.tensor(repeat_counts),
        }

    def fit_to_canvas(self, images: Sequence[Image], width: int) -> tuple[Tensor, Tensor]:
        """Return pixels (N, 1, height, `width`), and the images' widths before padding (N,)."""
        return image_ops.to_padded_batch(images, self.height, width)

    def prepare_lines(self, batch: Batch, device: torch.device = CPU) -> EncodedLines:
        """Collect the cached posteriors, and tokenise the texts."""
        mean, std, valid_widths, aspect_ratios = (
            batch.encoded[key].to(device) for key in ("mean", "spread", "filled", "aspect")
        )
        texts = repeat_texts(batch.texts, batch.encoded["copies"])
        length = round_up_to_bucket(max(map(len, texts)), _TEXT_BUCKET) if batch.use_buckets else 0
        width_fractions = valid_widths.float() / self.width
        transcript = Transcript.from_texts(texts, self.data.alphabet, width_fractions, length)
        if "centers" in batch.encoded:
            transcript = transcript.with_centers(batch.encoded["centers"].to(device))
        seeds = torch.tensor(batch.seeds, device=device)
        return EncodedLines(texts, mean, std, aspect_ratios.float(), transcript, seeds)

    def build_targets(self, batch: Batch) -> Targets:
        return self.prepare_lines(batch, self.device).sample_targets()

    def prepare_references(self, images: Sequence[Image], width: int | None = None) -> References:
        """Return the result of `pad_references`, on the model's device."""
        pixels, valid_widths = self.pad_references(images, width)
        return pixels.to(self.device), valid_widths.to(self.device)

    def pad_references(self, images: Sequence[Image], width: int | None = None) -> References:
        """Pad or shrink style references to the model's width, or to `width` if that is smaller."""
        width = min(self.width, width or self.width)
        return image_ops.to_padded_batch(images, self.height, width)

    def encode_condition(self, texts: Sequence[str], references: Sequence[References]) -> Condition:
        """Encode texts and styles. Each reference is an unpadded batch of one, and may recur."""
        raise NotImplementedError

    @torch.inference_mode()
    def generate(self, requests: Sequence[Request]) -> list[Image]:
        """Generate each request's text in the style of its first reference."""

        def generate_group(group: Sequence[Request]) -> list[Image]:
            seeds = [request.seed for request in group]
            return self.sample_images(*self.encode_requests(group), seeds)

        width_varies = self.config.character_width is not None
        return map_in_groups(generate_group, requests, lambda r: width_varies and len(r.text))

    def encode_requests(self, requests: Sequence[Request]) -> tuple[Condition, Tensor]:
        """Return the condition, and the references' ink intensities (N, 1, 1, 1)."""

        def prepare_reference(image: Image) -> References:
            return self.prepare_references([image], image_ops.get_scaled_width(image, self.height))

        references = map_distinct(prepare_reference, [r.references[0] for r in requests])
        intensities = map_distinct(image_ops.measure_ink_intensity, [p for p, _ in references])
        condition = encode_in_windows(
            lambda texts, indices: self.eval().encode_condition(
                texts, [references[i] for i in indices]
            ),
            [request.text for request in requests],
            self.text_window,
        )
        return condition, torch.cat(intensities)

    def sample_images(
        self, condition: Condition, ink_intensities: Tensor, seeds: Sequence[int]
    ) -> list[Image]:
        if not self.span_width:
            width = self.width
            if character_width := self.config.character_width:
                width = condition.valid_mask.shape[1] * character_width
            return self._sample_on_canvas(condition, ink_intensities, seeds, width)
        layout = self.generator.predict_layout(condition)
        assert layout is not None
        widths = list(map(self.compute_canvas_width, layout.aspect_ratios.tolist()))

        def sample_group(indices: Sequence[int]) -> list[Image]:
            group = condition.select_samples(list(indices)), ink_intensities[list(indices)]
            return self._sample_on_canvas(*group, [seeds[i] for i in indices], widths[indices[0]])

        return map_in_groups(sample_group, range(len(seeds)), widths.__getitem__)

    def _sample_on_canvas(
        self, condition: Condition, ink_intensities: Tensor, seeds: Sequence[int], width: int
    ) -> list[Image]:
        """A line that the layout makes wider than `width` is squeezed, and then stretched back."""
        (channels, rows, _), columns = self.latent_shape, width // self.autoencoder.stride
        rng = PerSampleGenerator(seeds, self.device)
        if self.span_width:
            # Column by column, so that float rounding of the width cannot change all the noise.
            noise = rng.sample_normal(columns, channels, rows).movedim(1, 3)
            noise = self.config.span_temperature * noise.contiguous()
        else:
            noise = rng.sample_normal(channels, rows, columns)
        layout = self.generator.predict_layout(condition)
        context = self.generator.build_context(condition, layout, columns)
        pixels = self._regions.decode_latents(
            self.autoencoder, self.sample_latents(noise, context, rng)
        )
        if self.config.even_tone:
            generated_intensity: Tensor | float = self.config.even_tone
            if self.config.match_intensity:
                generated_intensity = image_ops.measure_ink_intensity(pixels.float().clamp(max=1))
            pixels = image_ops.scale_ink(pixels, ink_intensities / generated_intensity)
        images = image_ops.to_images(pixels)
        if layout is None:
            return images
        widths = (layout.aspect_ratios * self.height).round().clamp(width, _MAX_STRETCH * width)
        return [
            image.resize((width, self.height), Resampling.BICUBIC)
            for image, width in zip(images, widths.long().tolist(), strict=True)
        ]

    def set_sampling_compiler(self, compiler: RegionCompiler, batch_size: int) -> None:
        """Run the U-Net and the decoder through `compiler`, on batches padded to `batch_size`."""
        self._regions = SamplingRegions(compiler, batch_size)

    def sample_latents(
        self, noise: Tensor, context: AttentionContext, rng: PerSampleGenerator | None = None
    ) -> Tensor:
        """Run the configured solver, with guidance, from pure `noise` (N, C, H, W).

        Only the solver "ddpm" requires `rng`.
        """
        config, sample_count = self.config, len(noise)
        noise, context = self._regions.pad_inputs(noise, context)
        if config.guidance:
            context = context.append_null_condition()
        predict = self.predict_guided if config.guidance else self.generator
        denoiser = partial(self._regions.run_region, predict, context=context)
        if config.solver == "dpm++":
            latents = self.diffusion.sample_dpm_solver(denoiser, noise, config.sampling_steps)
        elif config.solver == "ddim-leading":
            latents = self.diffusion.sample_leading_ddim(denoiser, noise, config.sampling_steps)
        elif config.solver == "ddpm":

            def sample_noise() -> Tensor:
                assert rng is not None
                return repeat_last_sample(rng.sample_normal(*noise.shape[1:]), len(noise))

            timesteps = list_ancestral_timesteps(config.sampling_steps)
            latents = self.diffusion.sample_ancestral(denoiser, noise, timesteps, sample_noise)
        else:
            t = torch.full((len(noise),), TIMESTEPS - 1, device=self.device)
            latents = self.diffusion.sample_ddim(denoiser, noise, t, config.sampling_steps)[0]
        return latents[:sample_count]

    def predict_guided(self, noisy: Tensor, t: Tensor, context: AttentionContext) -> Tensor:
        """Run both guidance passes as one batch. `context` is from `append_null_condition`."""
        predictions = self.generator(noisy.repeat(2, 1, 1, 1), t.repeat(2), context)
        conditional, unconditional = predictions.float().chunk(2)
        scale, rescale = self.config.guidance, self.config.guidance_rescale
        return apply_guidance(conditional, unconditional, scale, rescale)
