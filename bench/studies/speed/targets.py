"""The workloads that have a GPU speed target, each beside its baseline.

Every measurement is one process and is stored at once, so a run can be split into short parts.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import bench
from bench.config import RunConfig
from bench.data.directories import read_image_set, write_image_set
from bench.data.manifest import write_manifest
from bench.methods import METHODS, get_method
from bench.methods.latent import LatentMethod
from bench.studies.speed import sampling, scoring, step_probe
from bench.studies.speed.context import BenchmarkContext, create_cold_cache, create_work_directory
from bench.studies.speed.gpu_monitor import measure_with_utilization
from bench.studies.speed.inputs import generate_spliced_lines, prepare_peer_inputs
from bench.studies.speed.random_weights import ensure_backbone, save_random_vae
from bench.studies.speed.timer import (
    Result,
    build_worker_command,
    expand_placeholders,
    time_process,
)

DIFFBRUSH_PHASES = {
    "paper": ("diffusion", "reader", "content"),
    "small": ("aligner", "diffusion", "reader", "content"),
}

_PRETRAINED_KEYS = ("imagenet_start", "canine_start")
"""Each would download initial weights, which do not affect the time of a step."""
_AUTHORS_BATCH_SIZE = 65
_SAMPLED_BATCH_COUNT = 8


@dataclass(frozen=True)
class TargetBenchmark:
    context: BenchmarkContext
    release_directory: Path | None
    """The source of the htgbench release that is the baseline of the training rows."""
    peers: Mapping[str, Sequence[str]]
    step_count: int
    set_size: int
    is_tiny: bool
    """Whether to replace every preset by `smoke`, which only checks the benchmark itself."""

    @property
    def _root_key(self) -> str:
        return "tiny targets" if self.is_tiny else "targets"

    def run(self, name: str) -> None:
        with create_work_directory() as directory:
            if name in ("diffbrush", "small"):
                preset = "small" if name == "small" else "paper"
                self._time_training(directory, "diffbrush", preset, DIFFBRUSH_PHASES[preset])
            elif name in METHODS:
                is_diffusion = isinstance(get_method(name), LatentMethod)
                phase_name = "diffusion" if is_diffusion else "adversarial"
                self._time_training(directory, name, "paper", [phase_name])
            elif name == "recogniser":
                self._time_recogniser(directory)
            elif name == "sampling":
                self._time_sampling(directory)
            else:
                self._time_scoring(directory, name)

    def _measure(self, row: Sequence[str], column: str, measure: Callable[[], Result]) -> None:
        key_path = self._root_key, *row, column
        self.context.measure_once(key_path, measure_with_utilization, self.context.device, measure)

    @property
    def _release_environment(self) -> dict[str, str]:
        assert self.release_directory
        paths = str(self.release_directory.resolve()), os.environ.get("PYTHONPATH")
        return {"PYTHONPATH": os.pathsep.join(filter(None, paths))}

    @cached_property
    def _release_methods(self) -> list[str]:
        """The methods that have a baseline. An earlier release may lack some."""
        if not self.release_directory:
            return []
        command = [sys.executable, "-P", "-c", "from bench.methods import METHODS; print(*METHODS)"]
        return time_process(command, self._release_environment)[1].split()

    def _time_steps(
        self, row: Sequence[str], phase_name: str, command: Sequence[str], has_baseline: bool
    ) -> None:
        def run_probe(environment: Mapping[str, str], *extra_flags: str) -> Result:
            probe = [sys.executable, "-P", step_probe.__file__, phase_name, str(self.step_count)]
            with create_work_directory() as directory:
                flags = [*self.context.common_flags, *extra_flags, f"--out={directory / 'out'}"]
                process, stdout = time_process([*probe, *command, *flags], environment)
            return {"whole_process": process["seconds"], **json.loads(stdout)}

        # The baseline trains on whole lines, so only such a step is the same work.
        whole_line_flags = ["--set=span_aspect=none"] if command[0] == "train" else []
        self._measure(row, "current", partial(run_probe, {}, *whole_line_flags))
        if has_baseline:
            self._measure(row, "baseline", partial(run_probe, self._release_environment))

    def _write_training_manifest(self, directory: Path) -> Path:
        """Every release reads a manifest, whatever the dataset's format."""
        samples = self.context.dataset.require_split("train")
        rows = [(str(line.path.resolve()), line.writer, line.text, "train") for line in samples]
        write_manifest(path := directory / "lines.csv", rows, last_column="split")
        return path

    def _time_training(
        self, directory: Path, method_name: str, preset: str, phase_names: Sequence[str]
    ) -> None:
        actual_preset = "smoke" if self.is_tiny else preset
        config = RunConfig.from_preset(get_method(method_name), actual_preset).model
        command = ["train", f"--method={method_name}", f"--preset={actual_preset}"]
        command.append(f"--dataset={self._write_training_manifest(directory)}")
        if self.is_tiny:
            command.append("--steps=1000")
        if getattr(config, "vae", None):
            command.append(f"--set=vae={json.dumps(str(save_random_vae(directory / 'vae')))}")
        command += [f"--set={key}=false" for key in _PRETRAINED_KEYS if getattr(config, key, False)]
        for phase_name in phase_names:
            row = "training", method_name, preset, phase_name
            self._time_steps(row, phase_name, command, method_name in self._release_methods)

    def _time_recogniser(self, directory: Path) -> None:
        path, preset = (
            self._write_training_manifest(directory),
            "small" if self.is_tiny else "paper",
        )
        command = ["score", f"--generated={path}", f"--real={path}", "--metrics=cer"]
        command.append(f"--preset={preset}")
        self._time_steps(["recogniser"], "", command, bool(self.release_directory))

    def _time_sampling(self, directory: Path) -> None:
        """Times are per line. Ours use the default precision and batch size."""
        batch_size, batch_count = (
            (1, 1) if self.is_tiny else (_AUTHORS_BATCH_SIZE, _SAMPLED_BATCH_COUNT)
        )
        weights, styles = sampling.write_sampling_inputs(self.context, batch_size, directory)
        vae = save_random_vae(directory / "vae")

        def time_peer() -> Result:
            values = {"weights": weights, "styles": styles, "text": sampling.TEXT}
            command = expand_placeholders(
                self.peers["sampler"], values | {"device": self.context.device}
            )
            return {"seconds": sampling.time_sampler(command)["seconds"] / batch_size}

        def time_solver(solver: str, step_count: int) -> Result:
            arguments = weights, vae, styles, self.context.device, solver, step_count, batch_count
            process, stdout = time_process(build_worker_command(_measure_sampling, *arguments))
            return {"whole_process": process["seconds"], **json.loads(stdout)}

        for solver, step_count in sampling.STEPS_BY_SOLVER.items():
            measure = partial(time_solver, solver, 1 if self.is_tiny else step_count)
            self._measure(["sampling"], solver, measure)
        if "sampler" in self.peers:
            self.context.measure_once((self._root_key, "sampling", "baseline"), time_peer)

    def _time_scoring(self, directory: Path, name: str) -> None:
        workload = scoring.WORKLOADS[name]
        assert workload.backbone
        context = ensure_backbone(self.context, workload.backbone, directory)
        paths = {
            side: write_image_set(
                directory / side,
                generate_spliced_lines(context.dataset.test, side, self.set_size, context.seed),
            )
            for side in ("generated", "real")
        }

        def time_peer() -> Result:
            values: dict[str, object] = {**paths, "device": context.device}
            if name == "inception":  # torch-fidelity needs folded lines.
                sets = map(read_image_set, paths.values())
                values |= prepare_peer_inputs(context, name, next(sets), next(sets), directory)
            command = expand_placeholders(self.peers[name], values)
            return measure_with_utilization(context.device, lambda: time_process(command)[0])

        def time_score() -> Result:
            flags = f"--metrics={workload.metrics}", f"--protocol={workload.protocol}"
            arguments = paths["generated"], paths["real"], create_cold_cache(directory), *flags
            result = scoring.time_score(context, *arguments)
            return result | {"has_random_weights": context is not self.context}

        row = "scoring", name, str(self.set_size)
        self._measure(row, "current", time_score)
        if name in self.peers:
            self.context.measure_once((self._root_key, *row, "baseline"), time_peer)


def _measure_sampling(
    weights: str, vae: str, styles: str, device: str, solver: str, steps: str, batch_count: str
) -> Result:
    generator = bench.load_generator(
        weights,
        method="diffbrush",
        device=device,
        solver=solver,
        steps=int(steps),
        settings={"vae": vae},
    )
    texts = [sampling.TEXT] * int(batch_count)
    generator.generate(texts, styles, seed=1)  # The first call loads kernels, and may compile.
    start = time.time()
    image_count = len(generator.generate(texts, styles))
    stop = time.time()
    return {"seconds": (stop - start) / image_count, "window": [start, stop]}
