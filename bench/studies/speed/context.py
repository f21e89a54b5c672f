"""The conditions that all benchmarks share, and the resumable file of their results."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any, TypeVarTuple

import torch

from bench import __version__
from bench.config import PRESETS
from bench.data.dataset import Dataset
from bench.studies.speed.timer import Result
from bench.support.assets import Assets
from bench.support.cache import get_cache_directory
from bench.support.device import DeviceContext, supports_bf16
from bench.support.documents import read_json_file
from bench.support.errors import InputError
from bench.support.files import write_text
from bench.support.hashing import compute_digest
from bench.support.logging import logger
from bench.support.overrides import apply_overrides

Ts = TypeVarTuple("Ts")


@dataclass
class BenchmarkContext:
    results_path: Path
    dataset: Dataset
    assets: Assets
    backbones: str
    preset: str
    overrides: Mapping[str, Any]
    seed: int
    device_name: str | None

    def __post_init__(self) -> None:
        self.evaluation_config = apply_overrides(PRESETS[self.preset].evaluation, self.overrides)
        self.device_context = DeviceContext.create(self.device_name)
        self.device = self.device_context.device
        self.precisions = ["fp32", "bf16"] if supports_bf16(self.device) else ["fp32"]
        # A virtual machine gives several generations of processor one name, such as "AMD EPYC".
        instructions = [torch.backends.cpu.get_cpu_capability()] * (self.device.type == "cpu")
        conditions = {
            "device": ", ".join([self.device_context.hardware_name, *instructions]),
            "cpu_features": compute_digest(dict(torch.cpu.get_capabilities()))[:12],
            "htgbench": __version__,
            "local": sorted(self.assets.local),
            "torch": version("torch"),
            "dataset": [self.dataset.train.digest[:12], self.dataset.test.digest[:12]],
            "backbones": self.backbones,
            "preset": self.preset,
            "settings": self.overrides,
            "seed": self.seed,
        }
        self.results: Result = {"conditions": conditions}
        if self.results_path.exists():
            self.results = read_json_file(self.results_path)
        stored = self.results.get("conditions") if isinstance(self.results, dict) else None
        if stored != conditions:
            stored = stored if isinstance(stored, dict) else {}
            differences = (
                f"{key}={stored.get(key)!r}, not {conditions.get(key)!r}"
                for key in stored | conditions
                if stored.get(key) != conditions.get(key)
            )
            raise InputError(
                f"{self.results_path} was measured under other conditions: "
                f"{'; '.join(differences)}. Pass a new directory as --out."
            )

    def measure_once(
        self, key_path: Sequence[object], measure: Callable[[*Ts], Result], *arguments: *Ts
    ) -> None:
        """Store `measure(*arguments)` at `key_path` in the results, unless it is already there."""
        *parent_keys, name = map(str, key_path)
        parent = self.results
        for key in parent_keys:
            parent = parent.setdefault(key, {})
        if name not in parent:
            logger.info(f"Timing: {', '.join([*parent_keys, name])}")
            parent[name] = measure(*arguments)
            write_text(self.results_path, json.dumps(self.results, indent=1) + "\n")

    def serialize_api_options(self, precision: str = "fp32") -> str:
        """Return the keyword arguments of `bench.evaluate` as JSON, for a worker process."""
        local = {name: str(path) for name, path in self.assets.local.items()}
        options = {"backbones": self.backbones, "precision": precision, "device": self.device_name}
        return json.dumps({**options, "local": local})

    @property
    def common_flags(self) -> list[str]:
        flags = [f"--local={name}={path}" for name, path in self.assets.local.items()]
        flags.append(f"--seed={self.seed}")
        return [*flags, f"--device={self.device_name}"] if self.device_name else flags


@contextmanager
def create_work_directory() -> Iterator[Path]:
    with TemporaryDirectory(prefix="htgbench-speed-") as directory:
        yield Path(directory)


def create_cold_cache(parent: Path) -> Path:
    """Return a new cache directory that has only the user's downloads."""
    cache = Path(mkdtemp(dir=parent))
    (cache / "downloads").symlink_to(get_cache_directory("downloads").resolve())
    return cache
