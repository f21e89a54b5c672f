"""The fraction of time in which a GPU runs a kernel, as nvidia-smi samples it."""

import math
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean

import torch

from bench.studies.speed.timer import Result


def measure_with_utilization(device: torch.device, measure: Callable[[], Result]) -> Result:
    """Return `measure()`, with the GPU's mean `utilization` if `device` is one.

    If the result has a `window` of two `time.time()` values, only that interval counts.
    """
    result, samples = _sample_during(device, measure) if device.type == "cuda" else (measure(), [])
    start, stop = result.pop("window", (0, math.inf))
    values = [value for timestamp, value in samples if start <= timestamp <= stop]
    return result | {"utilization": round(fmean(values), 2)} if values else result


def _sample_during(
    device: torch.device, measure: Callable[[], Result]
) -> tuple[Result, list[tuple[float, float]]]:
    command = ["nvidia-smi", f"--id=GPU-{torch.cuda.get_device_properties(device).uuid}"]
    command += ["--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--loop-ms=100"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    def read_samples() -> list[tuple[float, float]]:
        lines = process.stdout or ()  # A MIG instance reports "[N/A]".
        return [(time.time(), int(line) / 100) for line in lines if line.strip().isdecimal()]

    with process, ThreadPoolExecutor(1) as pool:
        samples = pool.submit(read_samples)
        try:
            result = measure()
        finally:
            process.terminate()
        return result, samples.result()
