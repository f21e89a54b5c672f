"""Every command's `--help`."""

import subprocess
import sys

import pytest

from bench.cli import COMMANDS


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_examples_and_imports_no_torch(name):
    command = [sys.executable, "-X", "importtime", "-m", f"bench.{name}", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert f"examples:\n  htgbench {name}" in process.stdout
    assert " torch" not in process.stderr
