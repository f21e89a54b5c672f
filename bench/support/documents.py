"""Reading JSON documents, and validating their format, version and schema."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from bench.support.errors import CorruptFileError, InputError
from bench.support.files import read_text

T = TypeVar("T")


def check_format_version(
    header: Mapping[str, Any], kind: str, max_version: int, path: Path
) -> None:
    """Raise InputError unless `header` has the format `htgbench-<kind>`, up to `max_version`."""
    if header.get("format") != f"htgbench-{kind}":
        raise InputError(f"{path} is not an htgbench {kind}. Check the path.")
    version = str(header.get("version"))
    if not re.fullmatch(r"\d+(\.\d+)?", version):
        raise _make_corruption_error(path, f"the {kind} has no version")
    if float(version) > max_version:
        raise InputError(f"{path} is a {kind} from a newer htgbench. Upgrade to open it.")


def read_json_file(path: Path) -> Any:
    """Read a user's or another program's JSON file, in any encoding that `read_text` accepts."""
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise CorruptFileError(f"{path} is not valid JSON ({error}). Restore or fix it.") from None


def read_document(path: Path, kind: str, max_version: int) -> dict[str, Any]:
    """Read a JSON object that htgbench wrote, and apply `check_format_version` to it."""
    try:
        document = dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError, RecursionError):
        raise CorruptFileError(
            f"{path} is not an htgbench {kind}, or is corrupt. Check the path, or create it again."
        ) from None
    check_format_version(document, kind, max_version, path)
    return document


def validate_schema(value: object, schema: type[T], path: Path) -> T:
    """Convert `value`, which was read from `path`, to `schema`, or raise CorruptFileError.

    `schema` is any type that msgspec supports, such as a TypedDict or a dataclass. Keys that it
    does not declare are accepted, and left out of the result.
    """
    import msgspec

    try:
        return msgspec.convert(value, schema)
    except (msgspec.ValidationError, UnicodeEncodeError) as error:  # JSON allows lone surrogates.
        raise _make_corruption_error(path, error) from None


def parse_json(text: str, schema: type[T], path: Path) -> T:
    """Like `validate_schema`, for a JSON `text` that is embedded in the file `path`."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise _make_corruption_error(path, error) from None
    return validate_schema(value, schema, path)


@contextmanager
def wrap_parse_errors(path: Path) -> Iterator[None]:
    """Report a failed lookup or conversion in the contents of `path` as CorruptFileError.

    Use it only for what `validate_schema` cannot express, such as an index that is out of range.
    """
    try:
        yield
    except InputError:
        raise
    except (LookupError, ValueError) as error:
        cause = f"the key {error} is missing" if isinstance(error, KeyError) else error
        raise _make_corruption_error(path, cause) from None


def _make_corruption_error(path: Path, cause: object) -> CorruptFileError:
    return CorruptFileError(f"{path} is corrupt: {cause}. Restore or remove it.")
