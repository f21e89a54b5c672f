"""What every format's reader returns, and the split names that the formats share."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Self

from bench.data.absolute_names import get_absolute_name
from bench.data.samples import SampleInfo

MISSING_IMAGE_REASON = "label without an image"
SPLIT_ALIASES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
}
SHORT_SPLIT_ALIASES = SPLIT_ALIASES | {"tr": "train", "va": "validation", "te": "test"}
"""Also PyLaia's abbreviations."""


@dataclass(frozen=True)
class ListedImage:
    entry: SampleInfo
    name: PurePosixPath
    """The user's file, relative to the set. For a cut line, that is its page's XML."""
    directory: str
    """The writer under `--writer-from directory`. It is empty at the top of the set or a split."""
    page: str = ""
    """The page's name, if the format states it."""

    @classmethod
    def from_name(cls, entry: SampleInfo, name: PurePosixPath) -> Self:
        return cls(entry, name, get_directory_name(name.parent, entry.split))

    @classmethod
    def from_entry(cls, entry: SampleInfo, root: Path) -> Self:
        return cls.from_name(entry, get_relative_name(entry.path, root))

    def replace_entry(self, **labels: str) -> Self:
        return replace(self, entry=replace(self.entry, **labels))  # type: ignore[arg-type]


@dataclass
class Listing:
    """The images of a set, with the labels that its files state. No image has been read."""

    images: list[ListedImage] = field(default_factory=list)
    format_name: str = ""
    """For the log. It is empty for htgbench's own formats: a manifest, or images alone."""
    skipped: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """The names of excluded lines, by reason."""
    default_writer_rule: str | None = "directory"
    """None if the set has no writers unless they are requested."""

    @property
    def entries(self) -> list[SampleInfo]:
        return [image.entry for image in self.images]

    def skip_missing_images(self) -> Self:
        """Count the labels whose image is absent, as it is in a partial copy of a set."""
        images, self.images = self.images, []
        for image in images:
            if image.entry.path.is_file():
                self.images.append(image)
            else:
                self.skipped[MISSING_IMAGE_REASON].append(str(image.name))
        return self

    def drop_lone_train_split(self) -> Self:
        """Treat a set that is all "train" as unsplit, since exports give that name by default."""
        if all(image.entry.split == "train" for image in self.images):
            self.images = [image.replace_entry(split="") for image in self.images]
        return self


def get_relative_name(path: Path, root: Path) -> PurePosixPath:
    """Return `path` relative to `root`, or absolute if it is outside `root`."""
    # This runs for every image, and pathlib's methods take several times as long as strings.
    name, prefix = (f"{get_absolute_name(part)}/" for part in (path, root))
    return PurePosixPath(name.removeprefix(prefix))


def get_directory_name(directory: PurePosixPath, split: str) -> str:
    """Return the last component of `directory` that does not name `split`, as train_images does."""
    split = SPLIT_ALIASES.get(split, "")
    for part in reversed(directory.parts):
        names_split = SHORT_SPLIT_ALIASES.get(part) == split or split in map(
            SPLIT_ALIASES.get, re.split(r"[-_. ]", part.lower())
        )
        if not names_split:
            return part
    return ""


def find_directory_split(name: PurePosixPath) -> str:
    """Return the split that one of the directories of `name` is named after, or ""."""
    return next(filter(None, (SPLIT_ALIASES.get(part.lower()) for part in name.parent.parts)), "")


def find_file_split(name: PurePosixPath, aliases: Mapping[str, str] = SPLIT_ALIASES) -> str:
    """Return the split that is a word of the file's name, or else that of its directories."""
    splits = map(aliases.get, re.findall(r"[a-z]+", name.name.lower()))
    return next(filter(None, splits), None) or find_directory_split(name)
