"""Recognizing page XML, and parsing it without namespaces or entities."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from bench.support.errors import CorruptFileError, InputError
from bench.support.files import read_text

MAX_XML_BYTES = 50 * 10**6

_HEAD_BYTES = 1 << 14
_COMMENT = re.compile(rb"<!--.*?(?:-->|\Z)", re.DOTALL)
_FIRST_TAG = re.compile(rb"<(?:!DOCTYPE\s+)?(?:[\w.-]+:)?([\w.-]+)")
_PROLOG = re.compile(r"\A[\ufeff\s]*(<\?xml\s[^>]*>)?")
_DECLARED_ENCODING = re.compile(rb"\s*<\?xml[^>]*encoding=[\"'](?!utf)([\w.-]+)", re.IGNORECASE)


def is_page_xml(path: Path) -> bool:
    """Return whether `path` is an .xml file whose root element is that of PAGE-XML or ALTO."""
    if path.suffix.lower() != ".xml" or not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES).replace(b"\0", b"")  # UTF-16 pads ASCII with null bytes.
    tag = _FIRST_TAG.search(_COMMENT.sub(b"", head))
    return tag is not None and tag[1] in (b"PcGts", b"alto")


def parse_xml(path: Path) -> Element:
    """Return the root element, with local tag names. No DTD is read, and no entity is resolved."""

    def reject_entity(name: str, *_: object) -> NoReturn:
        raise InputError(
            f"{path} uses the XML entity {name!r}, and entities are not resolved. Replace it with "
            "its text."
        )

    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler = lambda tag, values: builder.start(tag.rpartition(":")[2], values)
    parser.EndElementHandler = lambda tag: builder.end(tag.rpartition(":")[2])
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = reject_entity
    # Unless a document is standalone, expat silently drops the entities of an external DTD.
    body = _PROLOG.sub("", _decode_xml(path), count=1).rstrip("\x1a")
    try:
        parser.Parse(f'<?xml version="1.0" standalone="yes"?>{body}', True)
    except expat.ExpatError as error:
        raise CorruptFileError(
            f"{path} is not well-formed XML ({error}). Export it again, or remove it."
        ) from None
    return builder.close()


def _decode_xml(path: Path) -> str:
    """Editors change a file's encoding and keep its declaration, so valid UTF-8 overrides that."""
    if path.stat().st_size > MAX_XML_BYTES:
        raise InputError(
            f"{path} is over {MAX_XML_BYTES // 10**6} MB, the limit for the XML of a page. Export "
            "one file per page."
        )
    content = path.read_bytes()
    if declaration := _DECLARED_ENCODING.match(content):
        for encoding in ("utf-8", declaration[1].decode()):
            with suppress(UnicodeError, LookupError):
                return content.decode(encoding)
    return read_text(path)
