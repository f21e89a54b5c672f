"""Scan and generator artifacts. Each function takes and returns an image of mode "L"."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageOps
from scipy import ndimage


def convert_to_image(pixels):
    return Image.fromarray(np.clip(pixels, 0, 255).round().astype(np.uint8))


def add_shadow(image, rng):
    shadow = np.linspace(rng.uniform(0.6, 0.9), rng.uniform(0.7, 0.95), image.width)
    return convert_to_image(np.asarray(image) * shadow)


def add_noise(image, rng):
    return convert_to_image(np.asarray(image) * 0.96 + rng.normal(0, 5, image.size[::-1]))


def add_word_boxes(image, rng):
    """Tint each word's bounding box, as in IAM's lines."""
    pixels = np.array(image, float)
    for box in ndimage.find_objects(ndimage.label(ndimage.maximum_filter(pixels < 128, (3, 9)))[0]):
        pixels[box] *= rng.normal(rng.uniform(0.88, 0.98), 0.01, pixels[box].shape)
    return convert_to_image(pixels)


def add_dust(image, rng):
    pixels = np.array(ImageOps.expand(image, 12, 255))
    rows, columns = (rng.integers(0, size, 25) for size in pixels.shape)
    pixels[rows, columns] = np.minimum(pixels[rows, columns], rng.integers(40, 200, 25))
    return Image.fromarray(pixels)


def add_printed_rule(image, rng):
    rule, row = Image.new("L", image.size, 255), int(rng.integers(38, 48))
    ImageDraw.Draw(rule).line([0, row, image.width, row], int(rng.integers(60, 200)))
    return Image.fromarray(np.minimum(image, rule))


def add_jpeg_ringing(image, rng):
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=int(rng.integers(30, 70)))
    return Image.open(buffer)


def add_halo(image, rng):
    pixels = np.asarray(image, float)
    halo = rng.uniform(0.2, 0.4) * ndimage.gaussian_filter(255 - pixels, 2.5)
    return convert_to_image(np.minimum(pixels, 255 - halo))


def add_show_through(image, rng):
    reverse_side = ndimage.gaussian_filter(255.0 - np.asarray(ImageOps.mirror(image)), 1)
    return convert_to_image(np.asarray(image) * (1 - rng.uniform(0.08, 0.15) * reverse_side / 255))


def invert_polarity(image, rng):
    return ImageOps.invert(image)


ARTIFACTS = (
    add_shadow,
    add_noise,
    add_word_boxes,
    add_dust,
    add_printed_rule,
    add_jpeg_ringing,
    add_halo,
    add_show_through,
    invert_polarity,
)
