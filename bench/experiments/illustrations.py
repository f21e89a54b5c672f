"""DiffBrush's style interpolation (Figure 8) and word attention (Figure 11)."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps

from bench.data.samples import SampleInfo
from bench.generation.text_files import check_characters
from bench.methods.base import Model
from bench.methods.diffbrush import DiffBrushMethod
from bench.reporting.plots.sample_grid import draw_captioned_rows
from bench.support.errors import InputError, format_truncated_list
from bench.support.logging import logger
from bench.support.overrides import apply_overrides
from bench.training.checkpoint import Checkpoint
from bench.training.outputs import STATE_FILENAME
from bench.training.preprocessing import get_image_loader, get_reference_loader, load_ink_crop
from bench.training.trainer import load_training_state
from diffbrush.core.contracts import Batch, Request
from diffbrush.core.text_order import order_text
from diffbrush.model import DiffBrush
from metrics.preprocessing.ink import resize_to_height

_ROW_HEIGHT = 64
_HIGHLIGHT_COLOR = (255, 190, 60)
_RECOGNISER_PHASE = "reader"  # The stored name of the phase that trains the word recogniser.


def open_checkpoint(
    path: Path, method_name: str | None, overrides: Mapping[str, Any], text: str
) -> Checkpoint:
    """Open a DiffBrush checkpoint with sampling `overrides`, and check that it accepts `text`."""
    checkpoint = Checkpoint.open(path, method_name)
    if not isinstance(checkpoint.method, DiffBrushMethod):
        raise InputError(
            f"--checkpoint={checkpoint.path} is a {checkpoint.method_name} checkpoint; expected "
            "a diffbrush checkpoint."
        )
    check_characters([text], checkpoint.data_summary.alphabet, source="--text")
    return checkpoint.override_sampling_config(apply_overrides(checkpoint.config, overrides))


def draw_style_interpolation(
    model: Model,
    checkpoint: Checkpoint,
    references: Sequence[SampleInfo],
    text: str,
    row_count: int,
    seed: int,
) -> Image.Image:
    """Draw `text` in `row_count` evenly spaced blends of two styles, between their `references`."""
    assert isinstance(model, DiffBrush)
    for warning in checkpoint.get_warnings([text]):
        logger.warning(f"Warning: {warning}")
    load_reference = get_reference_loader(model.config, model.data)
    style_a, style_b = (load_reference(reference, model.height) for reference in references)
    request = Request(order_text(text, checkpoint.text_order), [style_a], seed)
    fractions = np.linspace(0, 1, row_count).tolist()
    images = model.interpolate_styles(request, style_b, fractions)
    rows = [
        (f"{fraction:.0%} B", resize_to_height(image, _ROW_HEIGHT))
        for fraction, image in zip(fractions, images, strict=True)
    ]
    top, bottom = (load_ink_crop(reference, _ROW_HEIGHT) for reference in references)
    return draw_captioned_rows([("Style A", top), *rows, ("Style B", bottom)])


def draw_word_attention(
    model: Model, checkpoint: Checkpoint, line: SampleInfo, text: str
) -> Image.Image:
    """Draw `line` once per word of `text`, highlighting the attention mask that D_word receives."""
    assert isinstance(model, DiffBrush)
    state_path = checkpoint.path.with_name(STATE_FILENAME)
    state = load_training_state(state_path) if state_path.exists() else None
    if state is None or _RECOGNISER_PHASE not in state["history"]["done"]:
        raise InputError(
            f"There is no {STATE_FILENAME} with a trained recogniser beside {checkpoint.path}. "
            "Checkpoints and released weights do not include the recogniser, so pass a training "
            "directory that used D_word as --checkpoint."
        )
    text = order_text(text, checkpoint.text_order)
    if unknown := sorted(set(text) - set(checkpoint.data_summary.alphabet)):
        raise InputError(
            "--text has characters outside the recogniser's alphabet: "
            f"{format_truncated_list(map(repr, unknown))}. Choose another line."
        )
    model.load_state_dict(state["model"])

    load_image = get_image_loader(model.config, model.data)
    model_input = load_image(line, model.height)
    if model.span_width:  # Its recogniser was not trained on squeezed lines.
        model.width = model.compute_canvas_width(model_input.width / model.height)
    encoded = model.encode([model_input], [text])
    transcript = model.build_targets(Batch([], [text], [], [], [0], encoded)).transcript
    attention = model.critics.compute_word_attention(encoded["mean"].float(), transcript)
    masks = (255 * attention.weights.cpu()).to(torch.uint8).numpy()  # (words, latent columns)

    image = load_image(line, _ROW_HEIGHT).convert("L")
    # The model's input may tile the line several times. Only the first copy's columns are drawn.
    valid_columns = masks.shape[1] * float(transcript.width_fractions)
    line_columns = valid_columns * image.width / _ROW_HEIGHT / float(encoded["aspect"])
    box = (0, 0, min(line_columns, masks.shape[1]), 1)
    highlighted = ImageOps.colorize(image, "black", _HIGHLIGHT_COLOR)
    rows = []
    for word, mask in zip(text.split(), masks, strict=False):
        alpha = Image.fromarray(mask[None]).resize(image.size, Image.Resampling.BILINEAR, box)
        caption = order_text(word, checkpoint.text_order)  # back to logical order
        rows.append((caption, Image.composite(highlighted, image.convert("RGB"), alpha)))
    return draw_captioned_rows(rows)
