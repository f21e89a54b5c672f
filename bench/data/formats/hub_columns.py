"""The column names that Hugging Face datasets use for a line's labels."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from bench.data.samples import SampleInfo, clean_text

TEXT_COLUMNS = (
    *("text", "transcription", "transcript", "ground_truth", "gt"),
    *("sentence", "caption", "label"),
)
WRITER_COLUMNS = (
    *("writer", "writer_id", "author", "author_id"),
    *("scribe", "scribe_id", "hand", "hand_id"),
)
LABEL_COLUMNS = (*TEXT_COLUMNS, *WRITER_COLUMNS, "split")


def parse_labels(image_path: Path, row: Mapping[str, str], default_split: str) -> SampleInfo:
    """Return the entry of `row`, whose keys are lower-case column names."""
    writer, text = (
        row.get(_find_column(row, names), "") for names in (WRITER_COLUMNS, TEXT_COLUMNS)
    )
    split = row.get("split", "").strip().lower() or default_split
    return SampleInfo(image_path, clean_text(writer), clean_text(text), split)


def _find_column(columns: Collection[str], names: Sequence[str]) -> str:
    return next((name for name in names if name in columns), names[0])
