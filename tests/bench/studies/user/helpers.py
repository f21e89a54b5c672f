"""Helpers that read a built study and edit its input sets."""

import base64
import json
import re
import zlib

import numpy as np
import pytest
from PIL import Image

LABELS = ("alpha", "bravo", "charlie")


def mark_slow_except_first(cases):
    """Return `cases` for `parametrize`, with only the first in the default test run."""
    first, *others = cases
    return [first, *(pytest.param(case, marks=pytest.mark.slow) for case in others)]


def read_key(study):
    return json.loads((study / "key.json").read_text(encoding="utf-8"))


def read_sources(study):
    """Return each option's source, by question."""
    return [[option["source"] for option in q["options"]] for q in read_key(study)["questions"]]


def read_page(study):
    return (study / "page.html").read_text(encoding="utf-8")


def extract_page_data(study):
    """Return what a participant can extract from the page: its JSON data and its stimuli."""
    data, pixels = re.findall(r'<script id="\w+" type="[\w/]+">(.*?)</script>', read_page(study))
    data, pixels = json.loads(data), zlib.decompress(base64.b64decode(pixels))
    return data, np.frombuffer(pixels, np.uint8).reshape(-1, data["height"], data["width"])


def transform_images(directory, transform):
    for path in directory.rglob("*.png"):
        transform(Image.open(path).convert("L")).save(path, compress_level=0)
