"""The timed processes of `readers`. They are separate from it, so that they import no torch."""

import time
from pathlib import Path

from bench.data.directories import list_entries, load_image_set
from bench.data.page_xml import cut_pages
from bench.studies.speed.timer import Result


def measure_reading(directory: str) -> Result:
    start = time.perf_counter()
    entries = list_entries(Path(directory))
    listed_at = time.perf_counter()
    samples = load_image_set(entries)
    return {
        "listing": round(listed_at - start, 3),
        "seconds": round(time.perf_counter() - start, 2),
        "labeled": sum(bool(sample.text and sample.writer) for sample in samples),
    }


def measure_cutting(list_path: str) -> Result:
    paths = map(Path, Path(list_path).read_text(encoding="utf-8").splitlines())
    return {"lines": len(cut_pages(paths).lines)}
