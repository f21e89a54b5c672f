"""Overriding the fields of nested frozen dataclasses by dotted key, as `--set` does."""

import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, is_dataclass, replace
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

from bench.support.errors import InputError, make_unknown_name_error
from bench.support.files import read_text

T = TypeVar("T")

_PYTHON_BOOLEANS = {"True": "true", "False": "false"}
_TYPE_DESCRIPTIONS = {
    bool: "true or false",
    int: "a non-negative integer",
    float: "a non-negative number",
    str: "a string",
}


def flatten_mapping(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the (dotted key, value) pairs of the leaves of nested mappings."""
    for name, value in tree.items():
        if isinstance(value, Mapping):
            yield from flatten_mapping(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _flatten_config(config: Any) -> dict[str, Any]:
    return dict(flatten_mapping(asdict(config)))


def read_overrides(config_path: Path | None, assignments: Iterable[str]) -> dict[str, Any]:
    """Return values by dotted key, from a TOML file and then from KEY=VALUE `assignments`."""
    try:
        tree = tomllib.loads(read_text(config_path)) if config_path else {}
        overrides = dict(flatten_mapping(tree))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{config_path} is not valid TOML: {error}. Fix that line.") from None
    for assignment in assignments:
        key, separator, text = (part.strip() for part in assignment.partition("="))
        if not separator:
            raise InputError(f"--set {assignment} has no value; expected --set KEY=VALUE.")
        overrides[key] = _parse_value(text)
    return overrides


def _parse_value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {_PYTHON_BOOLEANS.get(text, text)}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def expand_keys(config: Any, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Replace each key with the least deeply nested key of `config` that ends in it."""
    names = list(_flatten_config(config))
    expanded = {}
    for key, value in overrides.items():
        matches = [name for name in names if f".{name}".endswith(f".{key}")]
        if not matches:
            suffixes = (".".join(name.split(".")[-1 - key.count(".") :]) for name in names)
            raise make_unknown_name_error("setting", key, list(dict.fromkeys(suffixes)))
        depth = min(name.count(".") for name in matches)
        shortest = [name for name in matches if name.count(".") == depth]
        if len(shortest) > 1:
            raise InputError(f"The setting {key!r} is ambiguous. Write {' or '.join(shortest)}.")
        expanded[shortest[0]] = value
    return expanded


def apply_overrides(config: T, overrides: Mapping[str, Any]) -> T:
    """Return a copy of `config` with type-checked `overrides`, whose keys may be suffixes."""
    return _replace_fields(config, expand_keys(config, overrides), "")


def replace_by_key(config: T, values: Mapping[str, Any]) -> T:
    """Like `apply_overrides`, but each key must be complete, as in a stored config."""
    names = list(_flatten_config(config))
    for key in values:
        if key not in names:
            raise make_unknown_name_error("setting", key, names)
    return _replace_fields(config, values, "")


def _replace_fields(config: Any, overrides: Mapping[str, Any], prefix: str) -> Any:
    changes = {}
    for name, type_hint in get_type_hints(type(config)).items():
        key, current = prefix + name, getattr(config, name)
        if is_dataclass(current):
            changes[name] = _replace_fields(current, overrides, f"{key}.")
        elif isinstance(current, dict):  # Only a plug-in's config has these.
            changes[name] = _replace_entries(current, overrides, f"{key}.")
        elif key in overrides:
            changes[name] = _convert_value(overrides[key], type_hint, key)
    try:
        return replace(config, **changes)
    except ValueError as error:
        raise InputError(f"In the {prefix[:-1] or 'given'} settings, {error}.") from None


def _replace_entries(entries: dict[Any, Any], overrides: Mapping[str, Any], prefix: str) -> Any:
    changes = {}
    for name, current in entries.items():
        key = f"{prefix}{name}"
        if isinstance(current, dict):
            changes[name] = _replace_entries(current, overrides, f"{key}.")
        elif key in overrides:
            changes[name] = _convert_value(overrides[key], type(current), key)
    return entries | changes


def _convert_value(value: Any, type_hint: Any, key: str) -> Any:
    origin, options = get_origin(type_hint), get_args(type_hint)
    if origin is UnionType and NoneType in options:
        return None if value in (None, "none", "None") else _convert_value(value, options[0], key)
    if origin is tuple and isinstance(value, list | tuple):
        return tuple(_convert_value(element, options[0], key) for element in value)
    if origin is Literal and value in options:
        return value
    if type_hint in (bool, str) and isinstance(value, type_hint):
        return value
    is_number = type(value) in (int, float) and 0 <= value < 2**63
    if type_hint in (int, float) and is_number and type_hint(value) == value:
        return type_hint(value)
    description = _TYPE_DESCRIPTIONS.get(type_hint, "a list such as [1, 2]")
    expected = " or ".join(options) if origin is Literal else description
    raise InputError(f"The setting {key} cannot be {value!r}; expected {expected}.")


def list_differing_keys(first: Any, second: Any) -> list[str]:
    """Return the dotted keys at which two configs of one class differ."""
    second_values = _flatten_config(second)
    return [key for key, value in _flatten_config(first).items() if value != second_values[key]]


def require_positive(config: object, *names: str) -> None:
    """Raise ValueError if a named field is 0. `apply_overrides` rejects negative values."""
    for name in names:
        if getattr(config, name) == 0:
            raise ValueError(f"{name} must be above 0")
