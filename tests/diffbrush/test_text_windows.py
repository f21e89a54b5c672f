"""Encoding long texts in windows."""

from dataclasses import replace
from itertools import pairwise

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bench.methods import get_method
from bench.support.assets import Assets
from diffbrush.core.contracts import Request
from diffbrush.core.tokens import pad_rows
from diffbrush.latent.denoiser import Condition
from diffbrush.latent.text_windows import encode_in_windows, find_window_starts
from tests.baselines.helpers import DATA_SUMMARY
from tests.diffbrush.helpers import randomize_zero_weights
from tests.helpers import render_line

TEXTS = st.text("abc ", min_size=1, max_size=40)


def test_windows_start_at_words_and_split_only_an_overlong_word():
    assert find_window_starts("ab cd efghijklm no", 7) == [0, 6, 13]


@given(TEXTS, st.integers(1, 12))
def test_windows_cover_the_text(text, max_length):
    bounds = pairwise([*find_window_starts(text, max_length), len(text)])
    assert all(0 < end - start <= max_length for start, end in bounds)


@given(st.lists(TEXTS, min_size=1, max_size=4), st.integers(1, 12))
def test_windows_do_not_change_a_context_free_encoding(texts, max_length):
    def encode(windows, indices):
        codes, styles = pad_rows([[*map(ord, text)] for text in windows], 0), torch.tensor(indices)
        tokens = torch.stack([codes, styles[:, None] * (codes > 0)], dim=2)
        return Condition(tokens, codes > 0, pooled_style=styles[:, None])

    actual, expected = (encode_in_windows(encode, texts, length) for length in (max_length, None))
    for name in ("tokens", "valid_mask", "pooled_style"):
        assert torch.equal(getattr(actual, name), getattr(expected, name))


@pytest.mark.parametrize("method_name", ["constant", "diffusionpen"])
def test_late_words_of_a_line_are_encoded_as_early_ones(method_name, monkeypatch):
    method, data = get_method(method_name), replace(DATA_SUMMARY, aspect=30)
    model = method.build(method.presets["smoke"], data, Assets(), torch.device("cpu"), fresh=False)
    conditions = []

    def record_condition(condition, intensities, seeds):
        conditions.append(condition)
        return [None] * len(seeds)

    monkeypatch.setattr(randomize_zero_weights(model), "sample_images", record_condition)
    model.generate([Request("ant box " * 9, [render_line()], 0)])
    first, *others = conditions[0].tokens[0].chunk(3)
    for tokens in others:
        torch.testing.assert_close(tokens, first)
