from itertools import combinations, pairwise

import numpy as np
import torch

from diffbrush.core.batching import make_length_mask
from diffbrush.core.optimizers import create_optimizers
from diffbrush.latent.aligner import Aligner, compute_occupancy
from diffbrush.latent.targets import Transcript
from tests.diffbrush.helpers import apply_gradients


def test_occupancy_matches_sum_over_all_segmentations():
    scores = torch.randn(2, 7, 3).log_softmax(dim=2)
    frame_counts, lengths = [7, 5], [3, 2]
    expected = torch.zeros_like(scores)
    for line, (frame_count, length) in enumerate(zip(frame_counts, lengths, strict=True)):
        frames = range(frame_count)
        for boundaries in combinations(frames[1:], length - 1):
            durations = [stop - start for start, stop in pairwise([0, *boundaries, frame_count])]
            path = np.repeat(range(length), durations)
            expected[line][frames, path] += scores[line][frames, path].sum().exp()
        expected[line] /= expected[line, 0].sum()
    actual = compute_occupancy(scores, tuple(frame_counts), tuple(lengths))
    actual *= make_length_mask(torch.tensor(frame_counts), scores.shape[1])[..., None]
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-4)


def test_aligner_learns_random_character_widths_from_transcriptions():
    rng, alphabet, columns = np.random.default_rng(0), "abcdef", 40

    def sample_lines(count):
        latents, texts, centers, width_fractions = torch.zeros(count, 6, 8, columns), [], [], []
        for latent in latents:
            letters, widths = rng.permutation(6), rng.integers(2, 7, 6)
            latent[np.repeat(letters, widths), :, np.arange(widths.sum())] = 1
            texts.append("".join(alphabet[letter] for letter in letters))
            centers.append((widths.cumsum() - widths / 2) / widths.sum())
            width_fractions.append(widths.sum() / columns)
        transcript = Transcript.from_texts(texts, alphabet, torch.tensor(width_fractions).float())
        return latents, transcript, torch.tensor(np.array(centers))

    aligner, step_count = Aligner(6, 16, len(alphabet)), 120
    optimizers = create_optimizers(aligner, 5e-3, muon=False)
    for step in range(step_count):
        latents, transcript, _ = sample_lines(8)
        apply_gradients(aligner.compute_loss(latents, transcript, step / step_count), optimizers)

    latents, transcript, expected = sample_lines(50)
    predicted = aligner.eval().predict_centers(latents, transcript)
    prior = transcript.centers[:, :-1] / transcript.width_fractions[:, None]
    assert (predicted - expected).abs().mean() < (prior - expected).abs().mean() / 2
