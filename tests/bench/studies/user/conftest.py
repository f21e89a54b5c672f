import shutil

import numpy as np
import pytest

from bench.data.datasets.synthetic_writer import FONTS, SyntheticWriter
from bench.data.manifest import MANIFEST_NAME, write_manifest
from bench.study import main
from tests.bench.studies.user.helpers import LABELS
from tests.helpers import sample_sentence

WRITER_COUNT, LINES_PER_WRITER = 4, 14


@pytest.fixture(scope="session")
def sets(tmp_path_factory):
    """A real set and three generated sets. Each writer's first real line is the style reference."""
    root, rng = tmp_path_factory.mktemp("sets"), np.random.default_rng(0)
    texts = iter(dict.fromkeys(sample_sentence(rng) for _ in range(200)))
    rows_by_source = {source: [] for source in ("real", *LABELS)}
    for writer_index in range(WRITER_COUNT):
        writer = f"writer{writer_index}"
        style = SyntheticWriter.sample_style(FONTS[writer_index % len(FONTS)], rng)
        for line_index in range(LINES_PER_WRITER):
            name, text = f"{writer}/{line_index}.png", next(texts)
            for source in rows_by_source if line_index else ["real"]:
                (root / source / writer).mkdir(parents=True, exist_ok=True)
                style.render_text(text, rng).save(root / source / name, compress_level=1)
                reference = "" if source == "real" else f"../real/{writer}/0.png"
                rows_by_source[source].append((name, writer, text, reference))
    for source, rows in rows_by_source.items():
        write_manifest(root / source / MANIFEST_NAME, rows)
    return root


@pytest.fixture(scope="session")
def prebuilt_preference_study(sets, tmp_path_factory):
    directory = tmp_path_factory.mktemp("preference")
    paths = [str(sets / label) for label in LABELS]
    assert main(["preference", *paths, "--questions=4", f"--out={directory}"]) == 0
    return directory


@pytest.fixture
def preference_study(prebuilt_preference_study, tmp_path):
    """A private copy of what `build_study("preference")` builds."""
    return shutil.copytree(prebuilt_preference_study, tmp_path / "study")


@pytest.fixture
def sets_copy(sets, tmp_path):
    return shutil.copytree(sets, tmp_path / "copy")


@pytest.fixture
def build_study(run_cli, sets, tmp_path):
    """Return a function that builds a small study and returns its directory."""

    def run_build(study_type, *flags, root=sets, out="study"):
        pair = root / "alpha", "--real", root / "real"
        arguments = {
            "preference": [*(root / label for label in LABELS), "--questions=4"],
            "plausibility": [*pair, "--questions=6", "--examples=2"],
            "constant-plausibility": [*pair, "--questions=2"],
        }[study_type]
        run_cli("study", study_type, *arguments, *flags, "--out", tmp_path / out)
        return tmp_path / out

    return run_build


@pytest.fixture
def analyse_study(run_cli, tmp_path):
    def run_analysis(*paths, **options):
        return run_cli("study", "analyse", *paths, "--results", tmp_path / "results", **options)

    return run_analysis
