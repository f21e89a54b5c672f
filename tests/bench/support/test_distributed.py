import subprocess
import sys
import threading
import time
from pathlib import Path
from unittest.mock import Mock

import psutil
import pytest
import torch

from bench.support.distributed import DistributedContext, join_process_group
from bench.support.errors import InputError


@pytest.mark.slow
def test_exception_in_one_rank_ends_all_ranks_within_a_minute(tmp_path):
    arguments = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    arguments += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    arguments += ["-m", "--", "tests.bench.support.failing_rank", tmp_path]
    repository = Path(__file__).parents[3]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, cwd=repository) as launcher:
        try:
            _, stderr = launcher.communicate(timeout=120)
        finally:
            launcher.terminate()  # After a timeout, torchrun forwards this to its ranks.
    assert time.time() - float((tmp_path / "failure_time").read_text()) < 60
    assert launcher.returncode == 1
    assert "RuntimeError: rank 1 failed" in stderr
    assert [psutil.pid_exists(int(path.stem)) for path in tmp_path.glob("*.pid")] == [False] * 2


def test_unusable_gpu_under_torchrun_names_the_cause(monkeypatch):
    def raise_cuda_error(_):
        raise RuntimeError("CUDA error: device is busy")

    for name, value in {"WORLD_SIZE": "2", "LOCAL_RANK": "1", "TORCHELASTIC_RUN_ID": "1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", raise_cuda_error)
    with pytest.raises(InputError, match="'cuda:1' is not usable: CUDA error: device is busy"):
        join_process_group().__enter__()


def test_exception_schedules_a_forced_exit_and_skips_the_blocking_shutdown(monkeypatch):
    for name, value in {"WORLD_SIZE": "2", "TORCHELASTIC_RUN_ID": "1"}.items():
        monkeypatch.setenv(name, value)
    process_group, timer = Mock(), Mock()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.distributed, "init_process_group", process_group.init)
    monkeypatch.setattr(torch.distributed, "destroy_process_group", process_group.destroy)
    monkeypatch.setattr(DistributedContext, "from_process_group", lambda: DistributedContext(1, 2))
    monkeypatch.setattr(threading, "Timer", Mock(return_value=timer))
    with pytest.raises(ZeroDivisionError), join_process_group():
        raise ZeroDivisionError
    timer.start.assert_called_once()
    process_group.destroy.assert_not_called()
