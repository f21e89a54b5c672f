"""Simulated phone photos of a line, and their distance from the line."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageFilter
from scipy import ndimage

from metrics.preprocessing.ink import crop_to_ink, resize_to_height

EFFECTS = ("light", "shadow", "tilt", "rules", "table", "neighbors")


def simulate_photo(line, effects, seed=0, neighbors=(), width=4032):
    """Return a color JPEG of `line`, an image on white, with sensor noise and `effects`."""
    rng = np.random.default_rng(seed)
    line = crop_to_ink(line)
    scale = rng.uniform(0.6, 0.8) * width / line.width
    line_height = round(line.height * scale)
    height = round(2.2 * line_height) if "neighbors" in effects else width * 3 // 4
    page = Image.new("L", (width, height), 255)
    offsets = (-1.15, 1.15) if "neighbors" in effects else ()
    for image, offset in [*zip(map(crop_to_ink, neighbors), offsets, strict=False), (line, 0)]:
        image = image.resize((round(image.width * scale), round(image.height * scale)))
        top = round((height - image.height) / 2 + offset * line_height)
        page.paste(0, (width // 7, top), image.point(lambda level: 255 - level))

    paper = Image.new("RGB", page.size, (236, 229, 212))
    draw = ImageDraw.Draw(paper)
    if "rules" in effects:
        for y in np.arange(-20, 20) * 1.15 * line_height + height / 2 + 0.2 * line_height:
            draw.line((0, y, width, y), (150, 175, 205), max(1, width // 800))
        draw.line((width // 8, 0, width // 8, height), (215, 130, 130), max(1, width // 800))
    ink = np.asarray(page, np.float32)[..., None] / 255
    pixels = np.asarray(paper) * (ink + (1 - ink) * np.float32([0.1, 0.14, 0.4]))
    y, x = np.mgrid[:height, :width].astype(np.float32) / width
    if "table" in effects:
        grain = Image.fromarray(rng.normal(1, 0.15, (height // 6, 24)).astype(np.float32))
        wood = np.asarray(grain.resize(page.size))[..., None] * np.float32([115, 78, 48])
        is_table = (x < 0.07 + 0.02 * y) | (y > (height / 2 + 1.3 * line_height) / width + 0.01 * x)
        pixels = np.where(is_table[..., None], wood, pixels)
    if "light" in effects:
        pixels *= (1 - 0.4 * x - 0.5 * (y - y.mean()) ** 2)[..., None]
    if "shadow" in effects:
        edge = (x + rng.uniform(-1, 1) * (y - y.mean()) - rng.uniform(0.3, 0.7)) / 0.01
        pixels *= (0.78 - 0.22 * np.tanh(edge))[..., None]

    photo = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    if "tilt" in effects:
        # A narrow frame admits only as much tilt as keeps the line inside it.
        max_angle = min(12, np.degrees((height - line_height) / width))
        angle = rng.choice([-1, 1]) * rng.uniform(0.3, 1) * max_angle
        margin = width // 8
        padding = ((margin, margin), (margin, margin), (0, 0))
        photo = Image.fromarray(np.pad(np.asarray(photo), padding, "edge"))
        photo = photo.rotate(angle, Image.Resampling.BILINEAR)
        photo = photo.crop((margin, margin, margin + width, margin + height))
    pixels = np.asarray(photo.filter(ImageFilter.GaussianBlur(width / 3000)), np.float32)
    pixels += 3 * rng.standard_normal((height, width, 1), np.float32)
    file = io.BytesIO()
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=88)
    return Image.open(file).convert("RGB")


def compare_ink(reference, line):
    """Return the relative error of the ink's aspect ratio, and the correlation of the ink."""
    crops = [resize_to_height(crop_to_ink(image), 32) for image in (reference, line)]
    inks = [np.asarray(crop.resize(crops[1].size), float) for crop in crops]
    inks = [ndimage.gaussian_filter(ink, 1.5).ravel() for ink in inks]
    return abs(crops[0].width / crops[1].width - 1), np.corrcoef(inks)[0, 1]
