"""The base adapter of WordStylist and DiffusionPen."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from bench.methods.latent import LatentMethod


class WordDiffusionMethod(LatentMethod):
    encoding_keys: Sequence[str] = (*LatentMethod.encoding_keys, "canvas")
    sampling_keys: Sequence[str] = tuple(
        key for key in LatentMethod.sampling_keys if key != "character_width"
    )
    draws_glyphs = False

    def get_fine_tuning_config(self, config: Any) -> Any:
        """The released canvas holds one word, so fit the width to the new data."""
        if config != self.presets["released"]:
            return config
        return replace(config, width=self.presets["paper"].width, fit_width=True)
