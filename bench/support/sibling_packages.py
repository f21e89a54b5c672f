"""Importing htgbench's `metrics`, `baselines` and `diffbrush` beside a user's modules of that name.

If a user's module shadows one of them, it keeps the top-level name. htgbench's package is then
loaded as a submodule of this module, to which htgbench's own `from` imports are redirected.
"""

import builtins
import os
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

_PACKAGES = ("metrics", "baselines", "diffbrush")
_MARKER = "bench/__init__.py"
_ROOT = Path(__file__).parents[2]

__path__ = [str(_ROOT)]


@cache
def find_shadowed_packages() -> frozenset[str]:
    """Return the names that belong to the user. It is cached, so that no package loads twice."""

    def is_shadowed(name: str) -> bool:
        origin = getattr(sys.modules.get(name), "__file__", None)
        is_imported = origin and Path(origin).resolve() != (_ROOT / name / "__init__.py").resolve()
        # `--method` adds the working directory to the path later.
        return bool(is_imported or _find_user_spec(name, [*sys.path, ""]))

    return frozenset(filter(is_shadowed, _PACKAGES))


def get_import_name(name: str) -> str:
    """Return the name under which htgbench's module `name` is imported."""
    package, shadowed = name.partition(".")[0], find_shadowed_packages()
    # `baselines` imports `diffbrush`, and only modules inside `bench` have redirected imports.
    is_moved = package in shadowed or (package == "baselines" and "diffbrush" in shadowed)
    return f"{__name__}.{name}" if is_moved else name


def _find_user_spec(name: str, search_path: Iterable[str]) -> ModuleSpec | None:
    """Find `name` outside every copy of htgbench. A directory without source files is data."""
    # `import` tolerates unreadable and non-string entries, on which `Path.exists` would raise.
    entries = [
        entry for entry in search_path if not os.access(f"{entry or '.'}/{_MARKER}", os.F_OK)
    ]
    spec = PathFinder.find_spec(name, entries)
    if spec is None or spec.origin:
        return spec
    directories = spec.submodule_search_locations or ()
    return spec if any(any(Path(path).rglob("*.py")) for path in directories) else None


def _import_redirected(name: str, *arguments: Any) -> ModuleType:
    _globals, _locals, fromlist, level = arguments
    is_absolute_from_import = fromlist and level == 0
    return builtins.__import__(
        get_import_name(name) if is_absolute_from_import else name, *arguments
    )


class _RedirectingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import_redirected}
        super().exec_module(module)


class SiblingPackageFinder:
    """An entry of `sys.meta_path`. It redirects nothing unless a package is shadowed."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in _PACKAGES:
            if name in find_shadowed_packages():
                return _find_user_spec(name, sys.path)
            # An editable install is not on `sys.path`, so a directory of data would precede it.
            return PathFinder.find_spec(name, __path__)
        if not (name.startswith("bench.") and find_shadowed_packages()):
            return None
        spec = PathFinder.find_spec(name, path)
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _RedirectingLoader(name, spec.loader.path)
        return spec
