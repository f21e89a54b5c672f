"""Output paths that exist already, or that several commands are given at the same time."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from bench.evaluation import api
from bench.support.distributed import DistributedContext
from bench.support.errors import InputError
from bench.support.files import write_atomically
from bench.support.output_directory import (
    check_output_directory,
    lock_output_directory,
    open_output_directory,
    reserve_output_path,
)
from tests.helpers import save_line


def test_second_score_with_the_same_output_is_rejected(
    run_cli, tiny_dataset, tmp_path, monkeypatch
):
    images, output_path = tiny_dataset / "train", tmp_path / "same.json"
    flags = ["--generated", images, "--real", images, "--out", output_path]
    score_image_set, competitors = api.score_image_set, []

    def score_after_competitor(*args, **options):
        arguments = [sys.executable, "-m", "bench.score", *flags, "--metrics=alignment"]
        competitors.append(subprocess.run(arguments, capture_output=True, text=True))
        return score_image_set(*args, **options)

    monkeypatch.setattr(api, "score_image_set", score_after_competitor)
    run_cli("score", *flags, "--metrics=spacing")
    (competitor,) = competitors
    assert competitor.returncode == 2
    assert f"Another command is writing to {output_path}" in competitor.stderr
    assert list(json.loads(output_path.read_text())["scores"]) == ["spacing"]
    assert list(tmp_path.iterdir()) == [output_path]
    assert "already exists" in run_cli("score", *flags, expect_error=True)


def test_convert_rejects_a_reserved_output(run_cli, tmp_path):
    save_line(tmp_path / "source/049/word.png")
    arguments = ("convert", "one-dm", tmp_path / "source", "--out", tmp_path / "output")
    with reserve_output_path(tmp_path / "output", DistributedContext()):
        assert "Another command" in run_cli(*arguments, expect_error=True)
    assert run_cli(*arguments)["generated"]["items"] == 1


def test_exactly_one_concurrent_reservation_succeeds(tmp_path):
    barrier = Barrier(6)

    def try_to_write(path):
        barrier.wait()
        try:
            with reserve_output_path(path, DistributedContext()):
                path.write_text("record")
        except InputError:
            return False
        return True

    with ThreadPoolExecutor(6) as pool:
        for index in range(30):
            assert sum(pool.map(try_to_write, [tmp_path / f"{index}.json"] * 6)) == 1
    assert len(list(tmp_path.iterdir())) == 30


def test_reservation_ends_when_its_process_dies(tmp_path):
    program = """
import os, pathlib, sys
from bench.support.output_directory import DistributedContext, reserve_output_path
with reserve_output_path(pathlib.Path(sys.argv[1]), DistributedContext()):
    os._exit(9)
"""
    assert subprocess.run([sys.executable, "-c", program, tmp_path / "a.json"]).returncode == 9
    with reserve_output_path(tmp_path / "a.json", DistributedContext()):
        pass
    assert not list(tmp_path.iterdir())


def test_directory_lock_is_exclusive_and_leaves_no_file(tmp_path):
    with lock_output_directory(tmp_path):
        for _ in range(2):
            with pytest.raises(InputError, match="Another command"):
                lock_output_directory(tmp_path).__enter__()
    assert not list(tmp_path.iterdir())


def test_output_directory_is_exclusive_to_one_process_and_one_key(tmp_path):
    with open_output_directory(tmp_path, "one", "results", DistributedContext()):
        with (
            pytest.raises(InputError, match="Another command"),
            open_output_directory(tmp_path, "one", "results", DistributedContext()),
        ):
            pass
        (tmp_path / "result").touch()
    with (
        pytest.raises(InputError, match="contains other results"),
        open_output_directory(tmp_path, "two", "results", DistributedContext()),
    ):
        pass


def test_temporary_file_of_a_killed_write_is_removed(tmp_path):
    context = write_atomically(tmp_path / "result")
    temporary = context.__enter__()
    temporary.write_text("half")
    with open_output_directory(tmp_path, "key", "results", DistributedContext()):
        assert not temporary.exists()


def test_existing_directory_needs_its_marker_file(tmp_path):
    check_output_directory(tmp_path / "absent")
    check_output_directory(tmp_path)
    (tmp_path / "key.json").touch()
    check_output_directory(tmp_path, marker_name="key.json")
    with pytest.raises(InputError, match="already contains other files"):
        check_output_directory(tmp_path)
    with pytest.raises(InputError, match="is a file; expected a directory"):
        check_output_directory(tmp_path / "key.json")
