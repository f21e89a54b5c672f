"""A classifier that tries to tell an image's source from everything except its strokes."""

import zlib

import numpy as np
from scipy import ndimage, stats

FOLD_COUNT = 5


def compute_background_features(pixels):
    """Return statistics of the pixels that are not ink. `pixels` is a 2-D uint8 array."""
    darkness = 255.0 - pixels
    is_ink = darkness > np.percentile(darkness, 99) / 2
    distance = ndimage.distance_transform_edt(~is_ink)
    columns = np.flatnonzero(is_ink.any(axis=0))
    darkness, distance, is_ink = (
        array[:, columns[0] : columns[-1] + 1] for array in (darkness, distance, is_ink)
    )
    background = np.where(distance > 2, darkness, 0).astype(np.uint8)
    marks, _ = ndimage.label(distance <= 2)
    features = {
        "near_white_fraction": ((darkness > 0) & (darkness < 16)).mean(),
        "darkest_row": np.percentile(darkness, 20, axis=1).max(),
        "speck_count": np.count_nonzero(np.bincount(marks[is_ink])[1:] < 4),
        "compressed_size": len(zlib.compress(background.tobytes()))
        - len(zlib.compress(bytes(background.size))),
    }
    for name, low, high in (("halo", 2, 3), ("near", 3, 6), ("far", 6, np.inf)):
        values = darkness[(distance > low) & (distance <= high)]
        values = values if values.size else np.zeros(1)
        features |= {
            f"{name}_mean": values.mean(),
            f"{name}_std": values.std(),
            f"{name}_tinted_fraction": (values > 0).mean(),
        }
    return features


def predict_by_threshold(train_x, train_y, test_x):
    """Use the one feature and threshold that best split the training set."""
    accuracies = ((train_x[:, None] > train_x[None]) == train_y[:, None, None]).mean(axis=0)
    row, column = np.unravel_index(np.abs(accuracies - 0.5).argmax(), accuracies.shape)
    return (test_x[:, column] > train_x[row, column]) == (accuracies[row, column] >= 0.5)


def predict_by_ridge_regression(train_x, train_y, test_x):
    mean = train_x.mean(axis=0)
    centered = train_x - mean
    gram = centered.T @ centered + np.eye(len(mean))
    return (test_x - mean) @ np.linalg.solve(gram, centered.T @ (train_y - 0.5)) > 0


def measure_accuracy(real_images, fake_images):
    """Return the better classifier's cross-validated accuracy. Equal indices share a fold."""
    rows = [compute_background_features(np.asarray(x)) for x in [*real_images, *fake_images]]
    x = stats.rankdata([list(row.values()) for row in rows], axis=0) / len(rows)
    y = np.arange(len(rows)) < len(real_images)
    folds = np.r_[: len(real_images), : len(fake_images)] % FOLD_COUNT
    test_masks = [folds == fold for fold in range(FOLD_COUNT)]
    return max(
        sum((predict(x[~mask], y[~mask], x[mask]) == y[mask]).sum() for mask in test_masks) / len(y)
        for predict in (predict_by_threshold, predict_by_ridge_regression)
    )
