import psutil
import pytest
import torch
from safetensors.torch import save_file

from bench.training import shard_reader
from bench.training.shard_reader import ShardReader


def list_open_files(directory):
    return [file.path for file in psutil.Process().open_files() if str(directory) in file.path]


def test_rows_match_the_saved_tensors_in_every_dtype(tmp_path):
    values, path = torch.arange(30).view(5, 3, 2) % 7, tmp_path / "shard"
    dtypes = torch.bool, torch.uint8, torch.int64, torch.float16, torch.float32
    tensors = {str(dtype): values.to(dtype, copy=True) for dtype in dtypes}
    tensors |= {"scalars": torch.arange(5.0), "empty": torch.ones(5, 0)}
    save_file(tensors, path, {"hash": "0"})
    reader = ShardReader([path])
    assert set(reader.list_keys(0)) == set(tensors)
    for key, tensor in tensors.items():
        torch.testing.assert_close(
            reader.read_rows(0, key, 2, 5), tensor[2:].numpy(), rtol=0, atol=0
        )


def test_recent_files_stay_open_until_the_reader_is_freed(tmp_path, monkeypatch):
    monkeypatch.setattr(shard_reader, "MAX_OPEN_FILES", 2)
    reader = ShardReader([tmp_path / str(index) for index in range(3)])
    for index in range(3):
        save_file({"rows": torch.tensor([index])}, tmp_path / str(index))
    for index in (0, 1, 0, 2):
        assert reader.read_rows(index, "rows", 0, 1) == index
    assert sorted(path[-1] for path in list_open_files(tmp_path)) == ["0", "2"]
    del reader
    assert not list_open_files(tmp_path)


def test_truncated_file_is_an_error(tmp_path):
    path = tmp_path / "shard"
    reader = ShardReader([path])
    save_file({"rows": torch.arange(4)}, path)
    reader.read_rows(0, "rows", 0, 1)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(OSError, match="was truncated"):
        reader.read_rows(0, "rows", 3, 4)
