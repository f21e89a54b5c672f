"""Train `AlternatingModel` with small gradient buckets, both at once and with a resume.

Usage, under torchrun: -m tests.bench.training.distributed_overlap TRAIN_SET OUTPUT_DIRECTORY
"""

import sys
from pathlib import Path

from bench.data.directories import read_image_set
from bench.support.device import DeviceContext
from bench.support.distributed import join_process_group
from bench.training import gradient_reducer
from tests.bench.training.alternating_model import train_model

if __name__ == "__main__":
    train_path, output_directory = map(Path, sys.argv[1:])
    gradient_reducer.BUCKET_BYTES = 100
    with join_process_group() as distributed:
        device_context = DeviceContext.create("cpu", distributed=distributed)
        for name, step_count in (("complete", 7), ("resumed", 3), ("resumed", 7)):
            arguments = read_image_set(train_path), output_directory / name, device_context
            train_model(*arguments, step_count, accumulation=2)
