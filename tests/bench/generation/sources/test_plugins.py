"""Cached results follow a plug-in's code, and its interrupted output can be regenerated."""

import importlib
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image

from bench.data.directories import read_image_set
from bench.methods import get_method
from bench.methods.source_digest import compute_source_digest
from bench.support.errors import InputError
from bench.training.checkpoint import Checkpoint
from tests.bench.methods.example_method import RefinerMethod
from tests.helpers import save_line

METHOD_SOURCE = """
from tests.bench.methods.example_method import RefinerMethod

class Plugin(RefinerMethod):
    version = 1

    def build(self, *args, **kwargs):
        from plugin_helper import SCALE

        model = super().build(*args, **kwargs)
        generate = model.generate
        model.generate = lambda requests: [
            image.resize((SCALE * image.width, image.height)) for image in generate(requests)
        ]
        return model
"""
GENERATOR_SOURCE = """
import os
import time
from pathlib import Path
from PIL import Image

class Plugin:
    def generate(self, requests):
        if requests[0].text == os.environ.get("KILL_AT_TEXT"):
            deadline = time.monotonic() + 60  # A thread is still saving the two earlier images.
            while len(list(Path().glob("out/*/[0-9]*.png"))) < 2 and time.monotonic() < deadline:
                time.sleep(0.01)
            os.kill(os.getpid(), 9)
        return [Image.new("L", (int(Path("width.txt").read_text()), 32)) for _ in requests]
"""


@pytest.fixture
def write_modules(tmp_path, monkeypatch):
    """Return a function that writes source files and unloads them, as a new process would."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write_sources(sources):
        for name, source in sources.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(source)
        for name in [name for name in sys.modules if name.startswith("plugin")]:
            del sys.modules[name]
        importlib.invalidate_caches()
        get_method.cache_clear()

    yield write_sources
    write_sources({})


def test_edited_method_gets_new_training_cache_images_and_record(
    run_benchmark, write_modules, reset_cache
):
    cache_directory = reset_cache()
    flags = (
        "--method=plugin:Plugin",
        "--set=steps=1",
        "--set=batch_size=2",
        "--set=scored_lines=4",
    )
    write_modules({"plugin.py": METHOD_SOURCE, "plugin_helper.py": "SCALE = 1"})
    first = run_benchmark(*flags, metrics="alignment")
    write_modules({"plugin.py": METHOD_SOURCE + "# A comment.\n"})
    assert run_benchmark(*flags, metrics="alignment")["record"] == first["record"]

    write_modules({"plugin_helper.py": "SCALE = 2"})
    second = run_benchmark(*flags, metrics="alignment")
    for part in ("checkpoint", "generated", "record"):
        assert second[part]["path"] != first[part]["path"]
    assert second["source"] != first["source"]
    assert len(list((cache_directory / "lines").glob("*/00000.safetensors"))) == 2
    widths = [
        sum(sample.size[0] for sample in read_image_set(Path(record["generated"]["path"])))
        for record in (first, second)
    ]
    assert widths[1] == 2 * widths[0]


def test_source_digest_follows_version_and_transitive_imports(write_modules):
    def compute_digest(sources):
        write_modules(sources)
        return compute_source_digest(importlib.import_module("plugin.main").Plugin)

    main = "import numpy\nclass Plugin:\n version = 1\n def build(self):\n  from .nets import unet"
    sources = {
        "plugin/__init__.py": "",
        "plugin/main.py": main,
        "plugin/nets/unet.py": "from ..layers import WIDTH",
        "plugin/layers.py": "import plugin_helper\nWIDTH = 1",
        "plugin/unused.py": "",
        "plugin_helper.py": "",
    }
    digests = [compute_digest(sources)]
    assert compute_digest({"plugin/unused.py": "x = 1"}) == digests[0]
    for name in sorted(sources.keys() - {"plugin/unused.py"}):
        digests.append(compute_digest({name: sources[name] + "\nx = 1"}))
    subclass = importlib.import_module("plugin.main").Plugin
    subclass.version = 2
    digests.append(compute_source_digest(subclass))
    assert len(set(digests)) == 7


def test_checkpoint_cannot_select_an_entry_point(
    run_benchmark, write_modules, trained_checkpoint, tmp_path
):
    write_modules(
        {
            "plugin.py": "open('imported', 'w').close()" + METHOD_SOURCE,
            "plugin-1.dist-info/METADATA": "Name: plugin\nVersion: 1\n",
            "plugin-1.dist-info/entry_points.txt": "[htgbench.methods]\nplugin = plugin:Plugin\n",
        }
    )
    path = tmp_path / "plugin.safetensors"
    config = RefinerMethod.presets["smoke"]
    replace(trained_checkpoint.checkpoint, path=path, method_name="plugin", config=config).save()
    for flags in ((), ("--method=stitched",)):
        assert "If you trust that" in run_benchmark("--checkpoint", path, *flags, expect_error=True)
    with pytest.raises(InputError, match="If you trust that"):
        Checkpoint.open_with_methods(path, ["diffbrush"])
    assert not (tmp_path / "imported").exists()
    opened = [
        Checkpoint.open_with_methods(p, ["plugin"])
        for p in (path, trained_checkpoint.checkpoint.path)
    ]
    assert [checkpoint.method_name for checkpoint in opened] == ["plugin", "diffbrush"]


def test_unversioned_generator_reruns_after_sigkill(run_cli, write_modules, tmp_path):
    write_modules({"plugin.py": GENERATOR_SOURCE, "width.txt": "40"})
    arguments = [
        "generate",
        "--method=plugin:Plugin",
        "--batch-size=1",
        "--out=out",
        "--device=cpu",
    ]
    style_path = save_line(tmp_path / "style.png")
    arguments += [f"--style={style_path}", "--text=a", "--text=b", "--text=c"]
    environment = os.environ | {"KILL_AT_TEXT": "c", "PYTHONPATH": str(Path(__file__).parents[4])}
    killed = subprocess.run(
        [sys.executable, "-m", "bench.generate", *arguments[1:]], env=environment
    )
    assert killed.returncode != 0
    assert len(list(tmp_path.glob("out/*/*.png"))) == 2
    assert "contains other" in run_cli(*arguments, "--seed=1", expect_error=True)

    (tmp_path / "width.txt").write_text("50")
    run_cli(*arguments)
    assert [Image.open(path).width for path in tmp_path.glob("out/*/*.png")] == [50] * 3
    assert "contains other" in run_cli(*arguments, expect_error=True)


def test_versioned_generator_is_rerun_after_an_edit(run_benchmark, write_modules):
    source = GENERATOR_SOURCE + "    version = 1\n"
    write_modules({"plugin.py": source, "width.txt": "40"})
    first = run_benchmark("--method=plugin:Plugin")
    write_modules({"plugin.py": source.replace("32", "48")})
    second = run_benchmark("--method=plugin:Plugin")
    assert {sample.size for sample in read_image_set(Path(second["generated"]["path"]))} == {
        (40, 48)
    }
    assert second["record"] != first["record"]
