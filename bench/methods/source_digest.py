"""Hash a plug-in's source code, so that an edit invalidates its cached results."""

import ast
import hashlib
import site
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

from bench.support.hashing import compute_digest, compute_file_digest
from bench.support.sibling_packages import find_shadowed_packages

_HTGBENCH_PACKAGES = frozenset({"bench", "baselines", "diffbrush", "metrics"})
_MODULE_DIGESTS: dict[type[Any], list[str]] = {}


def compute_source_digest(plugin_class: type[Any]) -> str:
    """Hash the `version` of `plugin_class`, its module, and what that imports, transitively.

    Imports are read from the source, so those inside functions count before they have run. The
    standard library, htgbench and installed libraries are excluded, unless they define the class;
    so are comments and formatting. The source is read once, because loaded code does not change.
    """
    if plugin_class not in _MODULE_DIGESTS:
        _MODULE_DIGESTS[plugin_class] = _hash_modules(plugin_class)
    version = getattr(plugin_class, "version", None)
    return compute_digest(plugin_class.__qualname__, str(version), _MODULE_DIGESTS[plugin_class])


def _hash_modules(plugin_class: type[Any]) -> list[str]:
    root_package = _get_top_level_name(plugin_class.__module__)
    base_modules = [base.__module__ for base in plugin_class.__mro__]
    excluded_packages = set(sys.stdlib_module_names)
    htgbench_packages = _HTGBENCH_PACKAGES - find_shadowed_packages()
    if root_package not in htgbench_packages:
        excluded_packages |= htgbench_packages
    pending, visited, module_digests = list(base_modules), set[str](), []
    while pending:
        name = pending.pop()
        package = _get_top_level_name(name)
        if name in visited or not package or package in excluded_packages:
            continue
        visited.add(name)
        pending.append(name.rpartition(".")[0])
        spec = _find_module_spec(name)
        if not spec or not spec.origin or not (path := Path(spec.origin)).is_file():
            continue
        if package != root_package and _is_installed(path):
            continue
        tree = _parse_source(path)
        if tree is None:
            module_digests.append(compute_file_digest(path))
        else:
            module_digests.append(hashlib.sha256(ast.unparse(tree).encode()).hexdigest())
            pending += _list_imports(tree, spec.parent or "")
    return sorted(module_digests)


def _get_top_level_name(module_name: str) -> str:
    return module_name.partition(".")[0]


def _is_installed(path: Path) -> bool:
    # On Windows, `getsitepackages` also lists the environment's root directory.
    directories = map(Path, [*site.getsitepackages(), site.getusersitepackages()])
    return any(path.is_relative_to(d) for d in directories if d.name.endswith("-packages"))


def _find_module_spec(name: str) -> ModuleSpec | None:
    """Locate a module. Unlike `find_spec`, this does not import its parent packages."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    parent_name = name.rpartition(".")[0]
    if not parent_name:
        return find_spec(name)
    parent = _find_module_spec(parent_name)
    if not parent or not parent.submodule_search_locations:
        return None
    locations = list(parent.submodule_search_locations)
    # A namespace package's spec would look its parent up in `sys.modules` under a dotted name.
    child_spec = PathFinder.find_spec(name.rpartition(".")[2], locations)
    if not child_spec:
        return None
    spec = ModuleSpec(name, None, origin=child_spec.origin)
    if child_spec.submodule_search_locations is not None:
        spec.submodule_search_locations = list(child_spec.submodule_search_locations)
    return spec


def _parse_source(path: Path) -> ast.Module | None:
    """Return None for an extension module, or for invalid source that is never imported."""
    try:
        return ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):
        return None


def _list_imports(tree: ast.Module, package: str) -> Iterator[str]:
    """Yield the absolute name of everything imported. Some names are attributes, not modules."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(package and package.split(".")):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)
