from pathlib import Path
from typing import TypedDict

import pytest

from bench.support.documents import parse_json, validate_schema, wrap_parse_errors
from bench.support.errors import CorruptFileError

PATH = Path("plan.json")


class Document(TypedDict):
    seeds: tuple[int, ...]


def test_valid_document_is_converted_and_may_have_unknown_keys():
    assert validate_schema({"seeds": [1], "added_later": 0}, Document, PATH) == {"seeds": (1,)}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{}", "seeds"),
        ('{"seeds": [1, "2"]}', r"seeds\[1\]"),
        ("[]", "array"),
        ("{", "line 1"),
        (r'{"seeds": [1], "\udce9": 0}', "surrogates"),
    ],
)
def test_invalid_document_error_names_the_file_and_the_cause(text, cause):
    with pytest.raises(CorruptFileError, match=rf"plan\.json is corrupt: .*{cause}"):
        parse_json(text, Document, PATH)


@pytest.mark.parametrize("error_type", [AttributeError, TypeError])
def test_programming_error_is_not_reported_as_corruption(error_type):
    with pytest.raises(error_type), wrap_parse_errors(PATH):
        raise error_type
