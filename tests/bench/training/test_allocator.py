import platform
import subprocess
import sys

import pytest

_COUNT_PAGE_FAULTS = """
import resource, sys
from bench.training.allocator import retain_freed_memory

if sys.argv[1] == "retain":
    retain_freed_memory()
for _ in range(3):
    start = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    activations = [b"x" * 2**20 for _ in range(100)]
    del activations
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - start)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_retained_memory_is_reused_without_page_faults():
    default_count, retained_count = (
        int(subprocess.check_output([sys.executable, "-c", _COUNT_PAGE_FAULTS, mode]))
        for mode in ("default", "retain")
    )
    assert retained_count < default_count / 10
