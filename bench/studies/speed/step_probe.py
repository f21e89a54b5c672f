"""Timing the training steps of any htgbench release, through its progress bars.

`python -P step_probe.py PHASE STEP_COUNT COMMAND [FLAG...]` runs the command with its real
schedule. It skips the phases before PHASE, warms up for STEP_COUNT steps, times as many again,
prints the result as JSON and exits. It uses nothing of a release but its commands.
"""

import json
import os
import sys
import time
from collections.abc import Iterator
from importlib import import_module
from itertools import islice
from typing import Any, NoReturn

import tqdm


def _read_clock() -> float:
    import torch

    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.time()


def _report_steps(steps: Iterator[int], step_count: int, total: int) -> Iterator[int]:
    # The last step of a phase saves a checkpoint, so it is never run.
    step_count = min(step_count, (total - 1) // 2)
    if step_count < 1:
        sys.exit(f"The phase has {total} steps; expected at least 3.")
    yield from islice(steps, step_count)
    start = _read_clock()
    yield from islice(steps, step_count)
    stop = _read_clock()
    result = {"seconds": (stop - start) / step_count, "steps": total, "window": [start, stop]}
    print(json.dumps(result), flush=True)
    os._exit(0)  # An exception would be handled as an interruption of the training.


def main(phase_name: str, step_count: str, command: str, *flags: str) -> NoReturn:
    class ProbingBar(tqdm.tqdm):  # type: ignore[type-arg]
        def __iter__(self) -> Iterator[Any]:
            if getattr(self, "unit", None) != "step":
                return super().__iter__()
            # The title of a model's only phase has no name.
            _, separator, name = self.desc.rpartition(": ")
            if separator and name != phase_name:
                return iter(())
            return _report_steps(super().__iter__(), int(step_count), int(self.total or 0))

    setattr(tqdm, "tqdm", ProbingBar)  # noqa: B010
    exit_code = import_module(f"bench.{command}").main(flags)
    sys.exit(exit_code or f"The command has no training phase named {phase_name!r}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
