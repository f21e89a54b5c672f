import ntpath
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import pytest

from bench.support import files
from bench.support.files import get_relative_path, list_files, write_atomically, write_text


def test_failed_atomic_write_keeps_only_the_old_file(tmp_path):
    path = tmp_path / "kept"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(path) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["old"]


def test_symlinks_are_followed_without_cycles(tmp_path):
    (tmp_path / "root").mkdir()
    (tmp_path / "target").mkdir()
    (tmp_path / "target/a.png").touch()
    (tmp_path / "root/w").symlink_to(tmp_path / "target")
    (tmp_path / "root/again").symlink_to(tmp_path / "root")
    (tmp_path / "target/back").symlink_to(tmp_path / "root")
    assert list_files(tmp_path / "root") == [tmp_path / "root/w/a.png"]


def test_file_name_of_maximum_length_can_be_written(tmp_path):
    write_text(tmp_path / ("a" * 255), "text")
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["text"]


class ResolvedWindowsPath(PureWindowsPath):
    def resolve(self):
        return self


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (r"C:\data\w\a.png", "../data/w/a.png"),
        (r"D:\data\a.png", "D:/data/a.png"),
        (r"\\server\share\a.png", "//server/share/a.png"),
    ],
)
def test_relative_path_is_absolute_across_windows_drives(monkeypatch, path, expected):
    monkeypatch.setattr(files, "os", SimpleNamespace(path=ntpath))
    directory = ResolvedWindowsPath(r"C:\out")
    stored = get_relative_path(ResolvedWindowsPath(path), directory)
    assert stored == expected
    assert ntpath.normpath(directory / stored) == path


def test_replace_is_retried_on_windows_until_timeout(tmp_path, monkeypatch):
    path, replace, errors = tmp_path / "open.txt", Path.replace, [PermissionError()]

    def replace_unless_open(source, target):
        if errors:
            raise errors.pop()
        return replace(source, target)

    path.write_text("old")
    monkeypatch.setattr(files, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(Path, "replace", replace_unless_open)
    write_text(path, "new")
    errors.append(PermissionError())
    monkeypatch.setattr(files, "_REPLACE_TIMEOUT_SECONDS", -1)
    with pytest.raises(PermissionError):
        write_text(path, "newer")
    assert path.read_text() == "new"
