"""Measuring a subprocess's wall time and peak memory.

A child's peak RSS starts at its parent's, so this module runs as a small intermediate process.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from bench.support.errors import InputError

Result = dict[str, Any]
"""A node of times.json."""


def time_process(
    command: Sequence[str], environment: Mapping[str, str] | None = None
) -> tuple[Result, str]:
    """Run `command`. Return its `seconds` and peak `gigabytes`, and its standard output."""
    with TemporaryDirectory() as directory:
        report_path = Path(directory, "report.json")
        process = subprocess.run(
            [sys.executable, "-m", __name__, report_path, *command],
            env={**os.environ, **(environment or {})},
            capture_output=True,
            text=True,
            errors="replace",
        )
        if process.returncode:
            cause = process.stderr.strip().rpartition("\n")[2].rstrip(".")
            raise InputError(f"{' '.join(command[:4])} failed: {cause}. Run it directly to debug.")
        return json.loads(report_path.read_bytes()), process.stdout


def time_function(function: Callable[..., Result], *arguments: object, cache: Path) -> Result:
    """Run `function` in a new process, and add its result to that process's measurements."""
    command = build_worker_command(function, *arguments)
    measurements, stdout = time_process(command, {"HTGBENCH_CACHE": str(cache)})
    return measurements | json.loads(stdout)


def build_worker_command(function: Callable[..., object], *arguments: object) -> list[str]:
    """Return a command that calls the module-level `function` with `arguments` as strings."""
    name = f"{function.__module__}:{function.__name__}"
    return [sys.executable, "-m", "bench.studies.speed.worker", name, *map(str, arguments)]


def expand_placeholders(command: Sequence[str], values: Mapping[str, object]) -> Sequence[str]:
    """Replace each `{name}`. `str.format` would fail on other braces in a user's command."""
    for name, value in values.items():
        command = [argument.replace(f"{{{name}}}", str(value)) for argument in command]
    return command


def main(report_path: str, *command: str) -> int:
    import resource  # Windows lacks it.

    start = time.perf_counter()
    exit_code = subprocess.call(command)
    seconds = time.perf_counter() - start
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    peak_bytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * bytes_per_unit
    report = {"seconds": round(seconds, 2), "gigabytes": round(peak_bytes / 1e9, 2)}
    Path(report_path).write_text(json.dumps(report))
    return exit_code


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
