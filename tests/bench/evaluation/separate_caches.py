"""Score `read_cer` under torchrun with one cache per rank, as on nodes with no shared disk."""

import json
import os
import sys
from pathlib import Path

import bench
from bench.support.distributed import join_process_group

if __name__ == "__main__":
    generated, real, cache_parent = sys.argv[1:]
    with join_process_group() as distributed:
        os.environ["HTGBENCH_CACHE"] = str(Path(cache_parent, str(distributed.rank)))
        settings = {"recogniser.steps": 1, "recogniser.batch_size": 2}
        record = bench.evaluate(
            generated,
            real,
            metrics=["read_cer"],
            preset="smoke",
            settings=settings,
            device="cpu",
            distributed=True,
        )
        evaluator_ids = distributed.all_gather(record["scores"]["read_cer"]["evaluator"])
        if distributed.rank == 0:
            print(json.dumps(evaluator_ids))
