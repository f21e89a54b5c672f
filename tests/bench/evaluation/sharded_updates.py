"""Under torchrun, update an `Evaluator` with each rank's shard, and print every rank's scores."""

import json
import pickle
import sys
from pathlib import Path

import bench
from bench.support.distributed import join_process_group


def main():
    shards, real, weight_files = pickle.loads(Path(sys.argv[1]).read_bytes())

    def create_evaluator(**options):
        metrics = ["hwd", "kid", "spacing"]
        return bench.Evaluator(real, metrics, local=weight_files, device="cpu", **options)

    def compute_scores(evaluator, rows):
        for image, writer, text in rows:
            evaluator.update([image], [writer], [text])
        return evaluator.compute()["scores"]

    evaluator = create_evaluator()  # Lightning builds its modules before the process group.
    with join_process_group() as distributed:
        shard = shards[distributed.rank]
        result = {
            "lines": compute_scores(evaluator, shard),
            "diffbrush": compute_scores(create_evaluator(protocol="diffbrush"), shard),
            "empty rank": compute_scores(create_evaluator(), shard if distributed.rank else []),
            "local": compute_scores(create_evaluator(distributed=False), shard),
        }
        try:
            compute_scores(create_evaluator(seed=distributed.rank), shard)
        except bench.InputError as error:
            result["error"] = str(error)
        results = distributed.all_gather(result)
        if distributed.rank == 0:
            print(json.dumps(results))


if __name__ == "__main__":
    main()
