"""Check that the manual's links resolve, its commands parse, and its task pages run."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from bench import cli
from bench.support.bundled_model import BUNDLED_NAME
from tests.helpers import read_doc_example, run_torchrun

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/**/*.md"))]
PROGRAM_PATTERN = r"(?:htgbench |python -m bench\.|torchrun .* -m -- bench\.)"
SMOKE_VALUES = {"--preset": "smoke", "--steps": "4", "--hold-out": "3", "--backbones": "reference"}
SCORING_FLAGS = ("--preset=smoke", "--metrics=spacing")
SMOKE_FLAGS = {
    "train": ("--preset=smoke", "--steps=4", "--set=batch_size=2"),
    "generate": ("--steps=2",),
    "score": SCORING_FLAGS,
    "run": (*SCORING_FLAGS, "--set=scored_lines=8"),
    "compare": SCORING_FLAGS,
}


def iter_commands(page):
    """Yield (arguments, whether it is launched by torchrun) for each command of a page."""
    blocks = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(encoding="utf-8"), re.S))
    for program, rest in re.findall(rf"^({PROGRAM_PATTERN})(.*)", blocks.replace("\\\n", ""), re.M):
        yield shlex.split(rest, comments=True), program.startswith("torchrun")


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_resolve():
    broken_links = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text(encoding="utf-8")):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken_links.append(f"{page.name}: {link}")
    assert not broken_links


def test_source_paths_exist():
    pattern = r"(?<![\w/])(?:baselines|bench|diffbrush|metrics|tests)/[\w/]+(?:\.py|/)"
    paths = {
        path
        for page in PAGES
        # The walk-throughs name files that the reader creates.
        for path in re.findall(
            pattern, re.sub(r"Create `.*?`|(?<=\.py) bench/\S+", "", page.read_text("utf-8"))
        )
    }
    assert len(paths) > 10
    assert not [path for path in paths if not (ROOT / path).exists()]


def test_commands_parse(monkeypatch):
    monkeypatch.setattr(
        cli.CommandParser, "run", lambda self, _, arguments: self.parse_args(arguments)
    )
    parsed = [cli.main(arguments) for page in PAGES for arguments, _ in iter_commands(page)]
    assert len(parsed) > 25


@pytest.fixture
def working_directory(tiny_dataset, tmp_path, monkeypatch):
    """The current directory, with the files that the manual's examples name."""
    for name in ("fake", "real", "model-a", "model-b", "writers"):
        shutil.copytree(tiny_dataset / "test", tmp_path / name)
    shutil.copytree(tiny_dataset, tmp_path / "my-lines")
    (tmp_path / "texts.txt").write_text("my cup\nso it is\n")
    (tmp_path / "slanted.py").write_text(read_doc_example("other-models.md", "class Slanted"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    "page",
    [
        "scoring",
        "training",
        "other-models",
        pytest.param("comparing", marks=pytest.mark.slow),
        pytest.param("many-gpus", marks=pytest.mark.slow),
    ],
)
def test_task_page_runs_at_smoke(page, working_directory, tiny_dataset, capsys):
    run_count = 0
    for arguments, uses_torchrun in iter_commands(ROOT / "docs" / f"{page}.md"):
        if "released.pt" in arguments or "outputs" in arguments:
            continue  # These need released weights or external images, and are tested separately.
        values = SMOKE_VALUES | {"--dataset": str(tiny_dataset)}
        command, *flags = [
            values.get(previous, argument)
            for previous, argument in zip(["", *arguments], arguments, strict=False)
        ]
        flags += [*SMOKE_FLAGS[command], "--device=cpu"]
        if BUNDLED_NAME in flags:  # Its layers are those of `medium`.
            flags.remove("--preset=smoke")
        if uses_torchrun:
            run_torchrun(f"bench.{command}", *flags, "--out", working_directory / "distributed")
        else:
            assert cli.main([command, *flags]) == 0, capsys.readouterr().err
        run_count += 1
    assert run_count
