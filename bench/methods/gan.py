"""The base adapter for GANs with an auxiliary recogniser and writer classifier."""

from dataclasses import replace

from baselines.gan.config import GanConfig
from bench.methods.base import Method

_PRETRAINING_FRACTION = 0.2


class GanMethod(Method):
    def get_fine_tuning_config(self, config: GanConfig) -> GanConfig:
        """Enable pretraining: checkpoints omit the auxiliary networks, so they start untrained."""
        return replace(config, reader_share=config.reader_share or _PRETRAINING_FRACTION)
