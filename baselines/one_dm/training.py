"""One-DM's objective, and its fine-tuning with a frozen recogniser's CTC loss."""

from itertools import pairwise

from PIL.Image import Image
from torch import Tensor, nn

from baselines.one_dm.conditioner import Conditioner, Style
from baselines.one_dm.config import OneDMConfig
from baselines.one_dm.edges import compute_edge_map
from diffbrush.core.contracts import Batch, StepContext
from diffbrush.latent.model import LatentDiffusionModel
from diffbrush.latent.regions import CompileFunction, run_eagerly
from diffbrush.latent.targets import SPECIAL_TOKEN_COUNT, Targets, Transcript
from diffbrush.latent.training import DiffusionPhase, GeneratorInputs, Losses, Objective

VIEW_COUNT = 2
"""References per sample, so that each has a positive in the contrastive losses."""


class LatentRecogniser(nn.Module):
    """A CNN and a bidirectional LSTM on latents."""

    def __init__(self, config: OneDMConfig, latent_channels: int, alphabet_size: int) -> None:
        super().__init__()
        channels, layer_count = config.reader_channels, config.reader_layers
        widths = [latent_channels, channels // 4, channels // 2, channels]
        self.cnn = nn.Sequential()
        for in_channels, width in pairwise(widths):
            conv = nn.Conv2d(in_channels, width, 3, padding=1, bias=False)
            self.cnn.extend([conv, nn.BatchNorm2d(width), nn.ReLU()])
        self.lstm = nn.LSTM(channels, channels, layer_count, batch_first=True, bidirectional=True)
        self.classifier = nn.Linear(2 * channels, SPECIAL_TOKEN_COUNT + alphabet_size)

    def compute_loss(
        self, latents: Tensor, transcript: Transcript, compile_region: CompileFunction = run_eagerly
    ) -> Tensor:
        frames = compile_region(self.cnn)(latents).amax(dim=2).mT
        # cuDNN cannot backpropagate through an LSTM in eval mode. This one has no dropout.
        return transcript.compute_ctc_loss(self.classifier(self.lstm.train()(frames)[0]))


class OneDMObjective(Objective):
    def __init__(self, model: LatentDiffusionModel, config: OneDMConfig, step_count: int) -> None:
        style_weights = dict.fromkeys(("spatial", "frequency"), config.contrast_weight)
        super().__init__(model, step_count, style_weights | {"ctc": config.ctc_weight})

    def select_style_images(self, batch: Batch) -> list[Image]:
        return [images[view] for view in range(VIEW_COUNT) for images in batch.references]

    def compute_losses(
        self, inputs: GeneratorInputs, targets: Targets, context: StepContext, unroll_steps: int = 1
    ) -> tuple[Losses, Tensor]:
        conditioner: Conditioner = self.model.generator.train().mix_net
        content, references = inputs.content, inputs.references
        # Otsu's threshold stays eager, so that a compiler's rounding cannot move it.
        edges = compute_edge_map(*references)
        style, style_losses = context.compile(self._encode_views)(
            *references, edges, inputs.writers
        )
        tokens = self.encode_glyphs(conditioner.content_encoder, content, context)
        condition = context.compile(conditioner.blend_tokens)(tokens, content.valid_mask, style)
        losses, latents, _ = self.compute_denoising_losses(
            condition, targets, context, unroll_steps
        )
        return losses | style_losses, latents

    def _encode_views(
        self, pixels: Tensor, valid_widths: Tensor, edges: Tensor, writers: Tensor
    ) -> tuple[Style, Losses]:
        """Return the style of each sample's first view, and the contrastive losses of all views."""
        conditioner: Conditioner = self.model.generator.mix_net
        style = conditioner.encode_style(pixels, valid_widths, edges)
        first_view = Style(*(tensor[: len(writers)] for tensor in style))
        return first_view, conditioner.compute_style_losses(style, writers.repeat(VIEW_COUNT))


class CtcPhase(DiffusionPhase):
    """Fine-tunes the generator with the frozen recogniser's CTC loss."""

    name = "ctc"

    def __init__(
        self, objective: Objective, recogniser: LatentRecogniser, config: OneDMConfig, steps: int
    ) -> None:
        super().__init__(objective, steps, VIEW_COUNT)
        self.recogniser, self.config = recogniser, config

    def train_step(self, inputs: GeneratorInputs, context: StepContext) -> Losses:
        objective, config, targets = self.objective, self.config, inputs.lines.sample_targets()
        with context.autocast():
            losses, latents = objective.compute_losses(
                inputs, targets, context, config.unroll_steps
            )
            losses["ctc"] = self.recogniser.eval().compute_loss(latents, targets.transcript)
        step_offset = objective.step_count - self.step_count
        objective.minimize_losses(losses, context, step_offset, lr_scale=config.ctc_pace)
        return losses
