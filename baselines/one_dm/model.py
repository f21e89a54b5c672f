"""The One-DM model."""

from collections.abc import Sequence
from functools import partial

from PIL.Image import Image

from baselines.one_dm.conditioner import Conditioner, Style
from baselines.one_dm.config import OneDMConfig
from baselines.one_dm.edges import compute_edge_map
from baselines.one_dm.training import VIEW_COUNT, CtcPhase, LatentRecogniser, OneDMObjective
from diffbrush.core.autoencoders import Autoencoder
from diffbrush.core.batching import concat_padded, map_distinct
from diffbrush.core.contracts import DataSummary, Phase, drop_empty_phases
from diffbrush.core.image_ops import crop_to_width
from diffbrush.core.tokens import GlyphBatch
from diffbrush.latent.denoiser import Condition, ConditionalUNet
from diffbrush.latent.model import LatentDiffusionModel, References
from diffbrush.latent.training import PhaseSteps, PretrainPhase, build_initial_phases


class OneDM(LatentDiffusionModel):
    config: OneDMConfig
    generator: ConditionalUNet[Conditioner]

    def __init__(self, config: OneDMConfig, data: DataSummary, autoencoder: Autoencoder) -> None:
        super().__init__(config, data, autoencoder)
        conditioner = partial(Conditioner, config.conditioner)
        self.generator = self.build_generator(conditioner)
        self.reader = LatentRecogniser(config, autoencoder.channels, len(data.alphabet))
        self.aligner = self.build_aligner()

    def build_phases(self) -> list[Phase]:
        """Train the generator, then the recogniser, then fine-tune the generator with CTC."""
        config = self.config
        steps = PhaseSteps.from_model(self, config.reader_share, config.ctc_share)
        objective = OneDMObjective(self, config, steps.generator)
        phases = build_initial_phases(objective, steps, VIEW_COUNT)
        if steps.content:
            phases.append(PretrainPhase("reader", self.reader, self, steps.recogniser))
            phases.append(CtcPhase(objective, self.reader, config, steps.content))
        return drop_empty_phases(phases)

    def pad_references(self, images: Sequence[Image], width: int | None = None) -> References:
        """Crop wide references, since shrinking them would blur their edges."""
        max_width = min(self.width, self.config.reference_width)
        cropped = [crop_to_width(image, self.height, max_width) for image in images]
        # The Laplacian needs at least 3 columns.
        return super().pad_references(cropped, max(3, min(max_width, width or max_width)))

    def encode_condition(self, texts: Sequence[str], references: Sequence[References]) -> Condition:
        conditioner = self.generator.mix_net
        styles = map_distinct(
            lambda pair: conditioner.encode_style(*pair, compute_edge_map(*pair)), references
        )
        style = Style(*map(concat_padded, zip(*styles, strict=True)))
        return conditioner(GlyphBatch.from_texts(texts, self.device), style)
