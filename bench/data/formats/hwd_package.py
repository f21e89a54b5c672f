"""The HWD package's layout: `<writer>/<image>`, with the texts in `transcriptions.json`."""

from collections.abc import Sequence
from pathlib import Path

from bench.data.formats.listing import ListedImage, Listing, find_directory_split, get_relative_name
from bench.data.manifest import resolve_path
from bench.data.samples import SampleInfo, clean_text
from bench.support.documents import read_json_file
from bench.support.errors import InputError

FILE_NAME = "transcriptions.json"


def is_transcriptions_file(path: Path) -> bool:
    return path.name.lower() == FILE_NAME


def read_transcriptions(root: Path, paths: Sequence[Path]) -> Listing:
    images = []
    for path in paths:
        texts = read_json_file(path)
        if not isinstance(texts, dict) or not all(
            isinstance(text, str | None) for text in texts.values()
        ):
            raise InputError(
                f"{path} does not map image paths to strings; expected an object such as "
                '{"anna/1.png": "Dear Sir"}.'
            )
        for file_name, text in texts.items():
            image_path = resolve_path(path.parent, file_name)
            name = get_relative_name(image_path, root)
            entry = SampleInfo(
                image_path, text=clean_text(text or ""), split=find_directory_split(name)
            )
            images.append(ListedImage.from_name(entry, name))
    return Listing(images, f"the HWD package's {FILE_NAME}").skip_missing_images()
