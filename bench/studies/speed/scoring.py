"""Benchmarks of `htgbench score` as a whole process: against peers, by precision and at scale."""

import json
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from tempfile import mkdtemp

from bench.data.directories import write_image_set
from bench.evaluation.backbones import fetch_weights
from bench.studies.speed.context import BenchmarkContext, create_cold_cache, create_work_directory
from bench.studies.speed.inputs import (
    generate_spliced_lines,
    prepare_peer_inputs,
    sample_three_sets,
)
from bench.studies.speed.peers import UNCACHED_TROCR
from bench.studies.speed.timer import Result, expand_placeholders, time_process


@dataclass(frozen=True)
class Workload:
    title: str
    peer_title: str
    metrics: str
    backbone: str | None
    """The role of its network. A workload without one does not depend on the precision."""
    protocol: str = "lines"


WORKLOADS = {
    "inception": Workload("FID + KID + IS", "torch-fidelity", "fid,kid,is", "inception"),
    "hwd": Workload("HWD", "aimagelab/HWD", "hwd", "style", protocol="hwd-package"),
    "gs": Workload("GS", "KhrulkovV/geometry-score", "gs", backbone=None),
    "trocr": Workload("Recognition with TrOCR", "transformers", "trocr_cer,trocr_wer", "trocr"),
}
_METRICS_WITHOUT_PEER = "writer_fid,bfid,bkid,cer,wer,read_cer,read_wer,writer_acc"


def benchmark_against_peers(
    context: BenchmarkContext,
    line_count: int,
    names: Sequence[str],
    peer_commands: Mapping[str, Sequence[str]],
) -> None:
    """Time the workloads `names` beside their peers and, if they are all, in one process too."""
    workloads = {name: workload for name, workload in WORKLOADS.items() if name in names}
    generated, real, second = sample_three_sets(context.dataset, line_count // 2, context.seed)
    roles = [workload.backbone for workload in workloads.values() if workload.backbone]
    fetch_weights(roles, context.backbones, context.assets)  # Downloads must not be timed.
    with create_work_directory() as directory:
        sets = {"generated": generated, "real": real, "second": second}
        paths = {name: write_image_set(directory / name, images) for name, images in sets.items()}
        paths["renamed"] = shutil.copytree(paths["generated"], directory / "renamed")

        def time_peer(name: str, peer_name: str) -> Result:
            values = paths | prepare_peer_inputs(context, name, generated, real, directory)
            command = expand_placeholders(peer_commands[peer_name], {"device": context.device})
            if name == "trocr":  # An untimed run on no images downloads the model.
                time_process(expand_placeholders(command, {"generated": mkdtemp(dir=directory)}))
            return time_process(expand_placeholders(command, values), {"HF_HUB_OFFLINE": "1"})[0]

        def time_cold_then_warm(warm_set: str, *flags: str) -> Result:
            """Score "generated" with an empty cache, then `warm_set` with the filled one."""
            cache = create_cold_cache(directory)
            cold = time_score(context, paths["generated"], paths["real"], cache, *flags)
            warm = time_score(context, paths[warm_set], paths["real"], cache, *flags)
            return cold | {warm_set: warm["seconds"]}

        for name, workload in workloads.items():
            if name in peer_commands:
                context.measure_once(("peers", line_count, name, "peer"), time_peer, name, name)
            if name == "trocr" and UNCACHED_TROCR in peer_commands:
                key_path = "peers", line_count, name, "uncached peer"
                context.measure_once(key_path, time_peer, name, UNCACHED_TROCR)
            for precision in context.precisions if workload.backbone else ["fp32"]:
                flags = [f"--metrics={workload.metrics}", f"--protocol={workload.protocol}"]
                flags.append(f"--precision={precision}")
                key_path = "peers", line_count, name, precision
                context.measure_once(key_path, time_cold_then_warm, "renamed", *flags)
        if workloads != WORKLOADS:
            return
        all_metrics = ",".join(workload.metrics for workload in WORKLOADS.values())
        for precision in context.precisions:
            flags = [f"--metrics={all_metrics}", f"--precision={precision}"]
            key_path = "peers", line_count, "all", precision
            context.measure_once(key_path, time_cold_then_warm, "second", *flags)


def benchmark_precision_drift(context: BenchmarkContext, line_count: int) -> None:
    """Compute the metrics that have no peer in each precision, which also applies to training."""
    generated, real, _ = sample_three_sets(context.dataset, line_count // 2, context.seed)
    with create_work_directory() as directory:
        generated_path = write_image_set(directory / "generated", generated)
        real_path = write_image_set(directory / "real", real)
        paths = generated_path, real_path, create_cold_cache(directory)
        for precision in context.precisions:
            flags = f"--metrics={_METRICS_WITHOUT_PEER}", f"--precision={precision}"
            key_path = "drift", line_count, precision
            context.measure_once(key_path, time_score, context, *paths, *flags)


def time_large_sets(context: BenchmarkContext, set_size: int) -> Result:
    """Time the distribution metrics on two sets of `set_size` spliced lines."""
    precision = context.precisions[-1]
    with create_work_directory() as directory:
        for name in ("generated", "real"):
            lines = generate_spliced_lines(context.dataset.test, name, set_size, context.seed)
            write_image_set(directory / name, lines)
        paths = directory / "generated", directory / "real", create_cold_cache(directory)
        flags = "--metrics=fid,kid,is,gs", f"--precision={precision}"
        return time_score(context, *paths, *flags) | {"precision": precision}


def time_score(
    context: BenchmarkContext, generated: Path, real: Path, cache: Path, *flags: str
) -> Result:
    """Return the process's measurements, and each score as [value, low, high]."""
    command = [sys.executable, "-m", "bench.score", "--json", *flags, *context.common_flags]
    command += [f"--set={key}={json.dumps(value)}" for key, value in context.overrides.items()]
    command += [f"--backbones={context.backbones}", f"--preset={context.preset}"]
    command += [f"--generated={generated}", f"--real={real}"]
    measurements, stdout = time_process(command, {"HTGBENCH_CACHE": str(cache)})
    get_values = itemgetter("value", "low", "high")
    scores = {name: list(get_values(score)) for name, score in json.loads(stdout)["scores"].items()}
    return measurements | {"scores": scores}
