"""Image sets with their texts in the order that a network takes."""

from dataclasses import replace

from bench.data.samples import ImageSet
from diffbrush.core.text_order import TextOrder, order_text


def order_texts(image_set: ImageSet, text_order: TextOrder = "visual") -> ImageSet:
    """Reorder the logical texts of `image_set`. Its digest changes only if a text does."""
    texts = [order_text(text, text_order) for text in image_set.texts]
    if texts == image_set.texts:
        return image_set
    pairs = zip(image_set, texts, strict=True)
    return ImageSet(replace(sample, text=text) for sample, text in pairs)
