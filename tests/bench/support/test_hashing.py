import hashlib
import os
import time
from unittest.mock import Mock

import pytest

from bench.support import hashing


@pytest.mark.parametrize(("resolution", "read_count"), [(0, 1), (60, 3)])
def test_file_digest_is_cached_until_the_file_changes(
    resolution, read_count, tmp_path, monkeypatch
):
    path, file_digest = tmp_path / "weights", Mock(wraps=hashlib.file_digest)
    monkeypatch.setattr(hashing, "_TIMESTAMP_RESOLUTION_SECONDS", resolution)
    monkeypatch.setattr(hashlib, "file_digest", file_digest)
    path.write_bytes(b"first")
    assert {hashing.compute_file_digest(path) for _ in range(3)} == {
        hashlib.sha256(b"first").hexdigest()
    }
    assert file_digest.call_count == read_count

    before = path.stat()
    time.sleep(0.02)
    path.write_bytes(b"other")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert hashing.compute_file_digest(path) == hashlib.sha256(b"other").hexdigest()
