"""Compiling one table to a PDF file with pdflatex."""

import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.reporting.formats.latex import PDF_CREATOR, format_standalone_table
from bench.reporting.table import Table
from bench.support.errors import InputError
from bench.support.files import write_atomically, write_text

_FLAGS = ("-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape")
_HINT = "Install texlive-latex-recommended, or use --standalone and compile its output elsewhere."


def compile_table(table: Table, output_path: Path) -> None:
    """Write the PDF. Raise InputError if `output_path` exists and is not such a PDF."""
    marker = f"/Creator ({PDF_CREATOR})".encode()
    if output_path.exists() and not (output_path.is_file() and marker in output_path.read_bytes()):
        raise InputError(
            f"--pdf={output_path} exists, and is not a table that htgbench compiled. Give a new "
            "path."
        )
    if not shutil.which("pdflatex"):
        raise InputError(f"--pdf needs pdflatex, which is not on the PATH. {_HINT}")
    with TemporaryDirectory() as directory:
        source_path = Path(directory, "table.tex")
        write_text(source_path, format_standalone_table(table))
        command = ["pdflatex", *_FLAGS, source_path.name]
        process = subprocess.run(command, cwd=directory, capture_output=True, errors="replace")
        if process.returncode:
            errors = (line for line in process.stdout.splitlines() if line.startswith("!"))
            cause = next(errors, f"exit code {process.returncode}").strip("! .")
            raise InputError(f"pdflatex failed: {cause}. {_HINT}")
        with write_atomically(output_path) as temporary_path:
            shutil.copyfile(source_path.with_suffix(".pdf"), temporary_path)
