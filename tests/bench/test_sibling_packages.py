"""A user's own `metrics`, `baselines` and `diffbrush` modules, beside htgbench's packages."""

import ast
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import bench
from tests.helpers import read_doc_example

ROOT = Path(bench.__file__).parents[1]
NAMES = ("metrics", "baselines", "diffbrush")
LAYOUTS = {"module": "{}.py", "package": "{}/__init__.py", "namespace": "{}/features.py"}
SCORE_FLAGS = ("--metrics=spacing", "--json")


def create_user_modules(directory, layout):
    """Return a statement that imports each module, and checks that it is the user's."""
    for name in NAMES:
        path = directory / LAYOUTS[layout].format(name)
        path.parent.mkdir(exist_ok=True)
        path.write_text("OWNER = fid = core = 'user'\n")
    modules = [f"{name}.features" if layout == "namespace" else name for name in NAMES]
    return "; ".join(
        f"import {name}; assert {name}.OWNER == {name}.fid == 'user'" for name in modules
    )


def run_python(directory, *arguments):
    # A `PYTHONPATH` entry resolves as an installed wheel does: after the script's directory.
    process = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=directory,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def run_script(directory, *lines):
    (directory / "script.py").write_text("\n".join(lines))
    return run_python(directory, "script.py")


@pytest.fixture(scope="module")
def spacing_scores(tiny_dataset):
    sets = tiny_dataset / "test", tiny_dataset / "test"
    return bench.evaluate(*sets, metrics=["spacing"])["scores"]


@pytest.mark.parametrize(
    ("layout", "position"),
    [
        pytest.param(layout, position, marks=[] if index == position else [pytest.mark.slow])
        for index, layout in enumerate(("namespace", "package", "module"))
        for position in range(3)
    ],
)
def test_script_imports_user_modules(tmp_path, tiny_dataset, spacing_scores, layout, position):
    """`position` puts the imports before `import bench`, after it, or after `evaluate`."""
    path = repr(str(tiny_dataset / "test"))
    lines = [
        "import bench, json",
        f"print(json.dumps(bench.evaluate({path}, {path}, metrics=['spacing'])['scores']))",
    ]
    import_statement = create_user_modules(tmp_path, layout)
    lines.insert(position, import_statement)
    assert json.loads(run_script(tmp_path, *lines, import_statement)) == spacing_scores


@pytest.mark.slow
def test_command_runs_beside_user_modules(tmp_path, tiny_dataset, spacing_scores):
    create_user_modules(tmp_path, "module")
    sets = (f"--{kind}={tiny_dataset / 'test'}" for kind in ("generated", "real"))
    stdout = run_python(tmp_path, "-m", "bench.score", *sets, *SCORE_FLAGS)
    assert json.loads(stdout)["scores"] == spacing_scores


def test_directory_of_data_shadows_nothing(tmp_path):
    for name in NAMES:
        (tmp_path / name).mkdir()
        (tmp_path / name / "scores.csv").touch()
    run_script(
        tmp_path,
        "import sys; sys.path.append(None)",  # as from a missing environment variable
        "import bench.evaluation.features",
        "from metrics.features import Features",
        "assert bench.evaluation.features.Features is Features",
    )


def test_directory_of_data_does_not_hide_an_editable_install(tmp_path):
    for name in ("metrics/features", "diffbrush/core"):
        (tmp_path / name).mkdir(parents=True)
    run_script(
        tmp_path,
        "import bench, sys",
        f"sys.path = [entry for entry in sys.path if entry != {str(ROOT)!r}]",
        "from metrics.features import Features",
        "import diffbrush.core; assert diffbrush.core.__file__",
    )


@pytest.mark.slow
def test_module_imported_from_a_removed_path_entry_is_kept(tmp_path):
    (tmp_path / "src").mkdir()
    import_statement = create_user_modules(tmp_path / "src", "module")
    run_script(
        tmp_path,
        "import bench, sys",
        f"sys.path.insert(0, 'src'); {import_statement}; sys.path.pop(0)",
        "bench.Evaluator",
        import_statement,
    )


@pytest.mark.slow
def test_networks_load_beside_user_modules(
    tmp_path, tiny_dataset, trained_checkpoint, random_weight_files
):
    import_statement = create_user_modules(tmp_path, "module")
    source = f"""
import bench, pickle
real = {str(tiny_dataset / "test")!r}
generator = bench.load_generator({str(trained_checkpoint.checkpoint.path)!r}, steps=1, device="cpu")
images = generator.generate(["my cup"], style=real + "/test0/0.png")
local = {{"hwd": {str(random_weight_files["hwd"])!r}}}
evaluator = bench.Evaluator(real, ["hwd", "read_cer"], local=local, preset="smoke", device="cpu")
evaluator.update(images, ["test0"], ["my cup"])
print(pickle.loads(pickle.dumps(evaluator)).compute()["scores"])
"""
    (tmp_path / "empty").mkdir()
    assert run_script(tmp_path, source, import_statement) == run_script(tmp_path / "empty", source)


@pytest.mark.slow
def test_plugin_imports_and_hashes_user_modules(tmp_path, tiny_dataset):
    import_statement = create_user_modules(tmp_path, "module")
    plugin_source = read_doc_example("other-models.md", "class Slanted")
    (tmp_path / "slanted.py").write_text(f"{import_statement}\n{plugin_source}")
    # As with the console script, -P leaves the working directory off the path.
    launcher = "-P", "-c", "import sys; from bench.cli import main; sys.exit(main())"
    flags = "--method=slanted:Slanted", f"--dataset={tiny_dataset}", "--preset=smoke", *SCORE_FLAGS

    def get_identity():
        return json.loads(run_python(tmp_path, *launcher, "run", *flags))["source"]["identity"]

    identity = get_identity()
    (tmp_path / "metrics.py").write_text("OWNER = fid = 'user'\nTHRESHOLD = 2\n")
    assert get_identity() != identity


def test_source_names_sibling_packages_only_in_from_imports():
    """Only those are redirected."""
    paths = [path for name in ("bench", *NAMES) for path in (ROOT / name).rglob("*.py")]
    imports = [
        f"{path}: {alias.name}"
        for path in paths
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Import)
        for alias in node.names
        if alias.name.partition(".")[0] in NAMES
    ]
    assert len(paths) > 100
    assert not imports
