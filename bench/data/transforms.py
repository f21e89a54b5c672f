"""Operations on PIL images that several stages share."""

from collections.abc import Sequence

from PIL import Image


def stack_images(images: Sequence[Image.Image]) -> Image.Image:
    """Stack images of equal height vertically, left-aligned on a white grayscale background."""
    height = images[0].height
    stack = Image.new("L", (max(image.width for image in images), height * len(images)), 255)
    for index, image in enumerate(images):
        stack.paste(image, (0, index * height))
    return stack
