"""Run under torchrun: rank 1 raises while rank 0 waits in a collective."""

import os
import sys
import threading
import time
from pathlib import Path

import torch

from bench.support.distributed import join_process_group

if __name__ == "__main__":
    output_directory = Path(sys.argv[1])
    # NCCL's shutdown waits for the other ranks. Gloo's does not, so that is simulated.
    torch.distributed.destroy_process_group = lambda: time.sleep(600)
    with join_process_group() as distributed:
        (output_directory / f"{os.getpid()}.pid").touch()
        distributed.barrier()
        if distributed.rank == 1:
            # A non-daemon thread, as a plug-in may start, blocks the interpreter's shutdown.
            threading.Thread(target=time.sleep, args=[600]).start()
            (output_directory / "failure_time").write_text(str(time.time()))
            raise RuntimeError("rank 1 failed")
        distributed.barrier()
