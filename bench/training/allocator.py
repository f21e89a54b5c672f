"""Keeping freed memory in the process between training steps."""

import ctypes
import platform

# The parameter numbers of mallopt(3).
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def retain_freed_memory() -> None:
    """Stop glibc from unmapping a step's activations, which the next step would fault in again.

    This lasts until the process exits. glibc returns the free top of its heap only above 1 GiB.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)  # the limit of glibc's adaptive threshold
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
