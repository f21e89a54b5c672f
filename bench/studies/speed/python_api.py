"""Benchmarks of `bench.Evaluator` and `bench.load_generator`, each beside its baseline."""

import json
import sys
from pathlib import Path

import numpy as np

import bench
from bench.data.directories import write_image_set
from bench.data.manifest import MANIFEST_NAME, read_manifest
from bench.evaluation.backbones import fetch_weights
from bench.studies.speed.context import BenchmarkContext, create_cold_cache, create_work_directory
from bench.studies.speed.inputs import repeat_lines
from bench.studies.speed.timer import Result, time_function, time_process
from bench.support.files import write_text

_BATCH_SIZE = 32


def time_python_api(context: BenchmarkContext, line_count: int) -> Result:
    """Time a whole process of each, with nothing cached."""
    fetch_weights(["style"], context.backbones, context.assets)  # Downloads must not be timed.
    train_set, options = context.dataset.require_split("train"), context.serialize_api_options()
    with create_work_directory() as root:
        generated, real = (
            write_image_set(root / name, repeat_lines(train_set, line_count, index))
            for index, name in enumerate(("generated", "real"))
        )
        results = {
            name: time_function(function, generated, real, options, cache=create_cold_cache(root))
            for name, function in (("Evaluator", update_evaluator), ("evaluate", evaluate_arrays))
        }
        dataset = write_image_set(root / "dataset", repeat_lines(train_set, 64, has_splits=True))
        entries, model, texts = read_manifest(real / MANIFEST_NAME), root / "model", root / "t.txt"
        write_text(texts, "\n".join(entry.text for entry in entries))

        def time_command(name: str, **flags: object) -> Result:
            arguments = [f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items()]
            command = [sys.executable, "-m", f"bench.{name}", *arguments, *context.common_flags]
            return time_process(command, {"HTGBENCH_CACHE": str(create_cold_cache(root))})[0]

        time_command("train", dataset=dataset, preset="smoke", out=model)
        style = entries[0].path
        arguments = model, style, texts, context.device
        return results | {
            "load_generator": time_function(_generate, *arguments, cache=create_cold_cache(root)),
            "generate": time_command(
                "generate", checkpoint=model, style=style, text_file=texts, out=root / "lines"
            ),
        }


def evaluate_arrays(generated: str, real: str, options: str) -> Result:
    entries = read_manifest(Path(generated, MANIFEST_NAME))
    arrays = [np.asarray(entry.load_image()) for entry in entries]
    images = bench.Images(arrays, writers=[entry.writer for entry in entries])
    record = bench.evaluate(images, real, metrics=["hwd"], **json.loads(options))
    return {"hwd": record["scores"]["hwd"]["value"]}


def update_evaluator(generated: str, real: str, options: str) -> Result:
    entries = read_manifest(Path(generated, MANIFEST_NAME))
    evaluator = bench.Evaluator(real, metrics=["hwd"], **json.loads(options))
    for start in range(0, len(entries), _BATCH_SIZE):
        batch = entries[start : start + _BATCH_SIZE]
        arrays = [np.asarray(entry.load_image()) for entry in batch]
        evaluator.update(arrays, writers=[entry.writer for entry in batch])
    return {"hwd": evaluator.compute()["scores"]["hwd"]["value"]}


def _generate(checkpoint: str, style: str, text_path: str, device: str) -> Result:
    texts = Path(text_path).read_text(encoding="utf-8").splitlines()
    return {"images": len(bench.load_generator(checkpoint, device=device).generate(texts, style))}
