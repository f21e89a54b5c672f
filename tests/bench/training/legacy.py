"""Inputs for the tests of files that htgbench 0.1.0 stored."""

import numpy as np
from PIL import Image

RELEASED_HEADER_KEYS = (
    *("format", "version", "method", "preset", "step", "config", "alphabet", "data"),
    *("trained_on", "started_from", "recipe"),
)


def write_dusty_dataset(directory):
    """Write lines on a gray background with specks. They depend on no font or drawing library."""
    rng, rows = np.random.RandomState(0), ["image,writer,text,split"]
    directory.mkdir(parents=True)
    for index in range(13):
        pixels = np.full((80, 260), 185, np.uint8)
        if index < 12:  # The last image is blank but not white, which htgbench 0.1.0 trained on.
            pixels[2, 3 + index] = 60
            for x in range(40, 220, 9):
                top, height = rng.randint(24, 36), rng.randint(12, 24)
                pixels[top : top + height, x : x + 3] = 30
                pixels[top + height - 3 : top + height, x : x + 7] = 30
        Image.fromarray(pixels).save(directory / f"{index}.png")
        split = "test" if index in (8, 9, 10, 11) else "train"
        rows.append(f"{index}.png,{split}{index % 2},ant box {'abcdefghijklm'[index]},{split}")
    (directory / "manifest.csv").write_text("\n".join(rows))
    return directory
