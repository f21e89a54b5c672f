"""Saving PNG files in a background thread, while the device generates the next batch."""

from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from PIL.Image import Image

from bench.support.files import write_atomically

_MAX_PENDING_COUNT = 1024


def save_image(image: Image, path: Path) -> None:
    with write_atomically(path) as temporary_path:
        image.save(temporary_path, compress_level=3)


def save_images(images_and_paths: Iterable[tuple[Image, Path]]) -> None:
    """Save each image. If the iterable raises an exception, its earlier images are still saved."""
    pending: deque[Future[None]] = deque()
    with ThreadPoolExecutor(1, "save-image") as pool:
        for image, path in images_and_paths:
            # A plug-in may overwrite its image in the next batch.
            pending.append(pool.submit(save_image, image.copy(), path))
            while pending and (pending[0].done() or len(pending) > _MAX_PENDING_COUNT):
                pending.popleft().result()
        for future in pending:
            future.result()
