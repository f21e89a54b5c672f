import subprocess
import sys

import pytest

from bench.evaluation.protocols import PROTOCOLS
from bench.evaluation.registry import PROTOCOL_NAMES, RECORDED_METRICS


@pytest.mark.parametrize("name", RECORDED_METRICS)
def test_spec_names_an_existing_scorer(name):
    assert callable(RECORDED_METRICS[name].load_scorer())


def test_protocol_names_match_the_protocols():
    assert tuple(PROTOCOLS) == PROTOCOL_NAMES


def test_registry_imports_neither_torch_nor_numpy():
    script = "import sys, bench.evaluation.registry; print({'torch', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
