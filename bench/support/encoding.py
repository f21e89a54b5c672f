"""Decoding users' text files as Unicode, or else in the code page that `--encoding` names."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import regex

from bench.support.errors import InputError

_WESTERN = "cp1252"
_ALPHABETS = {
    _WESTERN: (
        *("àâæçéèêëîïôœùûüÿ", "áéíóúüñ¿¡ªº", "áàâãçéêíóôõúüªº", "àèéìíîòóùú", "áéíóúèëïöü"),
        *("äöüßé", "åäöæøé", "äöüõšž"),
    ),
    "cp1254": ("âçğıİîöşûü",),
    "cp1250": ("áčďéěíľňóřšťúůýž", "ąćęłńóśźż", "áéíóöőúüű", "čćđšž", "ăâîşţ"),
    "cp1257": ("ąčęėįšųūž", "āčēģīķļņšūž"),
}
"""The non-ASCII letters of each language that a code page is used for."""
_ICELANDIC_ALPHABET = "áðéíóúýþæöø"
_ACCENTED_WORD = regex.compile(r"(?<![A-Za-z])[A-Za-z]*+[^\0-\x7f\xa0][^\0-@\[-`{-\x7f\xa0]*")
_MALFORMED_WORD = regex.compile(
    r"^[¡-ÿ]{2,}[À-ÿ]$|[ÂÃ][¡-¿]|\p{L}[£¥³¹¼¾¿¡¤„]\p{L}|\p{Ll}[ŠŽŸŒƒˆ\u201a]|\u201a.\u201a"
)
"""A word with no ASCII letter, a UTF-8 sequence, an inner symbol, or Mac Roman or DOS letters."""

_declared_encoding: ContextVar[str | None] = ContextVar("declared_encoding", default=None)


class AmbiguousEncodingError(InputError):
    """A file is not Unicode, and its text does not identify it as Windows-1252."""


@contextmanager
def use_encoding(encoding: str | None) -> Iterator[None]:
    """Decode files that are not Unicode as `encoding`. None keeps the enclosing setting."""
    try:
        "a".encode(_WESTERN if encoding is None else encoding)
    except (LookupError, ValueError):
        raise InputError(
            f"--encoding {encoding!r} is not a text encoding. Give one such as cp1252 or gbk."
        ) from None
    token = _declared_encoding.set(encoding or _declared_encoding.get())
    try:
        yield
    finally:
        _declared_encoding.reset(token)


def decode_files(contents: Mapping[Path, bytes]) -> dict[Path, str]:
    """Decode each file by its byte-order mark, else as UTF-8, else by one shared code page."""
    from bs4.dammit import UnicodeDammit  # Every command imports this module, even for --help.

    declared = _declared_encoding.get()
    code_page = (declared or _WESTERN).lower()
    texts, undeclared = {}, {}
    for path, data in contents.items():
        # Latin-1 accepts any bytes, which keeps the library from guessing.
        decoded = UnicodeDammit(data, user_encodings=["utf-8", code_page, "latin-1"])
        text, encoding = decoded.unicode_markup or "", decoded.original_encoding or "utf-8"
        if not encoding.startswith("utf"):
            if "\0" in text or encoding == "latin-1" != code_page:
                raise InputError(
                    f"{path} is not a text file in Unicode or {code_page}. Save it as UTF-8, or "
                    "give its code page as --encoding."
                )
            if not declared:
                undeclared[path] = text
        texts[path] = text
    _check_western(undeclared)
    return texts


def _check_western(texts: Mapping[Path, str]) -> None:
    """Raise AmbiguousEncodingError if `texts`, decoded as cp1252, may be in another code page."""
    paths = {word: path for path, text in texts.items() for word in _ACCENTED_WORD.findall(text)}
    if ambiguous := _find_ambiguous_word([word for word in paths if len(word) > 2]):
        word, code_page = ambiguous
        alternative = f" but {_convert_word(word, code_page)!r} in {code_page}" if code_page else ""
        raise AmbiguousEncodingError(
            f"{paths[word]} is not Unicode, and its code page is unclear: it has {word!r} in "
            f"{_WESTERN}{alternative}. Give --encoding, such as {_WESTERN} (Western), cp1250 "
            "(Central European), cp1251 (Cyrillic) or cp1254 (Turkish), or save it as UTF-8."
        )


def _find_ambiguous_word(words: Sequence[str]) -> tuple[str, str | None] | None:
    """Return a word that may not be cp1252 and, if one is known, a code page that it may be."""
    if word := next(filter(_MALFORMED_WORD.search, words), None):
        return word, None
    characters = "".join({*"".join(words)})
    is_icelandic = "ð" in characters and _is_in_alphabet(characters, [_ICELANDIC_ALPHABET])
    # Each word is also checked alone, because one foreign name makes a file fit no alphabet.
    for text in [characters] if is_icelandic else [characters, *words]:
        if _is_in_alphabet(text, _ALPHABETS[_WESTERN]):
            continue
        for code_page, alphabets in _ALPHABETS.items():
            converted = _convert_word(text, code_page)
            if converted != text and _is_in_alphabet(converted, alphabets):
                candidates = words if text == characters else [text]
                differing = (word for word in candidates if _convert_word(word, code_page) != word)
                return next(differing), code_page
    return None


def _is_in_alphabet(characters: str, alphabets: Sequence[str]) -> bool:
    letters = {*regex.findall(r"[^\0-\x7f\p{Pi}\p{Pf}\p{Ps}\p{Pd}…°€]", characters)}
    return any(letters <= {*alphabet, *alphabet.upper()} for alphabet in alphabets)


def _convert_word(word: str, code_page: str) -> str:
    return word.encode(_WESTERN).decode(code_page, "replace")
