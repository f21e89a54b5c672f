"""The features of a set of images."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Features:
    """One row of `values` and one writer id for each image."""

    values: Array
    writers: NDArray[np.str_]

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Array) -> "Features":
        return Features(self.values[rows], self.writers[rows])

    def select_writer(self, writer: str) -> Array:
        return self.values[self.writers == writer]

    def sum_by_writer(self) -> dict[str, Array]:
        return {
            str(writer): self.select_writer(writer).sum(axis=0, dtype=np.float64)
            for writer in np.unique(self.writers)
        }
