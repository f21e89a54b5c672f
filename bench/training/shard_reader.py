"""Reading single rows of safetensors files.

Unlike a memory map, a plain read leaves no pages in the process, so memory stays flat.
"""

import threading
import weakref
from collections import OrderedDict
from collections.abc import Sequence
from io import FileIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

MAX_OPEN_FILES = 128  # macOS allows a process 256 by default.

_Layout = dict[str, tuple[int, NDArray[Any]]]
"""Each tensor's file offset, and a template with the dtype and shape of one row."""


class ShardReader:
    """Parses the header of each of `paths` once, and keeps the most recently read files open."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths
        self._layouts: dict[int, _Layout] = {}
        self._files: OrderedDict[int, FileIO] = OrderedDict()
        self._lock = threading.Lock()
        weakref.finalize(self, _close_files, self._files)

    def list_keys(self, shard_index: int) -> list[str]:
        return list(self._get_layout(shard_index))

    def read_rows(self, shard_index: int, key: str, start: int, stop: int) -> NDArray[Any]:
        """Return `tensor[start:stop]` of the tensor `key`."""
        offset, row = self._get_layout(shard_index)[key]
        rows = np.empty((stop - start, *row.shape), row.dtype)
        with self._lock:
            file = self._get_file(shard_index)
            file.seek(offset + start * row.nbytes)
            byte_count = file.readinto(rows.data)
        if byte_count != rows.nbytes:
            raise OSError(f"{file.name} was truncated during training. Run the command again.")
        return rows

    def _get_layout(self, shard_index: int) -> _Layout:
        if shard_index not in self._layouts:
            path = self._paths[shard_index]
            layout, offset = {}, path.stat().st_size
            with safe_open(path, "np") as shard:
                # The format has no padding between tensors, or after the last one.
                for key in reversed(shard.offset_keys()):
                    tensor = shard.get_tensor(key)
                    offset -= tensor.nbytes
                    # Broadcasting stores one element, not a whole row for each shard.
                    row = np.broadcast_to(np.zeros((), tensor.dtype), tensor.shape[1:])
                    layout[key] = offset, row
            self._layouts[shard_index] = layout
        return self._layouts[shard_index]

    def _get_file(self, shard_index: int) -> FileIO:
        if shard_index not in self._files:
            if len(self._files) == MAX_OPEN_FILES:
                self._files.popitem(last=False)[1].close()
            self._files[shard_index] = FileIO(self._paths[shard_index])
        self._files.move_to_end(shard_index)
        return self._files[shard_index]


def _close_files(files: dict[int, FileIO]) -> None:
    for file in files.values():
        file.close()
