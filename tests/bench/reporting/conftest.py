import shutil
import subprocess

import pytest

from tests.bench.reporting.results_builder import ResultsBuilder


@pytest.fixture
def results(tmp_path):
    return ResultsBuilder(tmp_path / "results")


@pytest.fixture
def run_pdflatex():
    """Return a function that compiles a document and returns the log."""
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not on the PATH")

    def compile_document(directory, name="report"):
        flags = ["-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape"]
        process = subprocess.run(["pdflatex", *flags, name], cwd=directory, capture_output=True)
        log = (directory / f"{name}.log").read_text(errors="replace")
        assert process.returncode == 0, log[-2000:]
        assert "Missing character" not in log
        return log

    return compile_document
