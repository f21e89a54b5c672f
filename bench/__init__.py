"""htgbench: train, sample and score generators of styled handwriting."""

import sys
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from bench.support.errors import InputError
from bench.support.sibling_packages import SiblingPackageFinder
from bench.support.version import __version__

__all__ = [
    "Evaluator",
    "Images",
    "InputError",
    "LineGenerator",
    "Record",
    "__version__",
    "evaluate",
    "load_generator",
    "save_row",
]

_LAZY_EXPORTS = {
    "Evaluator": "bench.evaluation.incremental",
    "Images": "bench.data.in_memory",
    "LineGenerator": "bench.generation.api",
    "Record": "bench.evaluation.record",
    "evaluate": "bench.evaluation.api",
    "load_generator": "bench.generation.api",
    "save_row": "bench.experiments.labeled_records",
}

sys.meta_path.insert(0, SiblingPackageFinder())

if TYPE_CHECKING:
    from bench.data.in_memory import Images
    from bench.evaluation.api import evaluate
    from bench.evaluation.incremental import Evaluator
    from bench.evaluation.record import Record
    from bench.experiments.labeled_records import save_row
    from bench.generation.api import LineGenerator, load_generator
else:
    # Type checkers must not see it, or they would accept any misspelled name.
    def __getattr__(name: str) -> object:
        # Imported on first use, so that `--help` starts quickly.
        if name not in _LAZY_EXPORTS:
            raise AttributeError(f"module 'bench' has no attribute {name!r}")
        return resolve_name(f"{_LAZY_EXPORTS[name]}:{name}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
