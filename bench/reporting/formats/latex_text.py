"""Escaping text, numbers and shell commands for pdflatex."""

import re
import unicodedata
from html.entities import html5

_MATH_SYMBOLS = {"↑": "uparrow", "↓": "downarrow", "→": "rightarrow", "±": "pm", "≈": "approx"}
_MATH_SYMBOLS |= {"†": "dagger", "‡": "ddagger", "∅": "emptyset", "≤": "leq", "≥": "geq"}
_MATH_SYMBOLS |= {"\N{MIDDLE DOT}": "cdot", "∞": "infty", "\N{MICRO SIGN}": "mu"}
# The other Greek letters look like Latin ones, and have no command.
_GREEK_NAMES = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
_MATH_SYMBOLS |= {html5[f"{name};"]: name for name in _GREEK_NAMES.split()}
_SPECIAL_LETTERS = {"ß": "ss", "æ": "ae", "œ": "oe", "ø": "o", "ł": "l"}
_SPECIAL_LETTERS |= {
    "Æ": "AE",
    "Œ": "OE",
    "Ø": "O",
    "Ł": "L",
    "\N{LATIN SMALL LETTER DOTLESS I}": "i",
}
# The default fonts lack these strokes and marks, so similar glyphs are overlaid.
_STROKED_LETTERS = {
    "đ": r"\mbox{\ooalign{d\cr\hidewidth\char22\kern-.1em\cr}}",
    "ħ": r"\mbox{\ooalign{h\cr\kern-.07em\char22\hidewidth\cr}}",
    **dict.fromkeys("ĐÐ", r"\mbox{\ooalign{D\cr\kern.04em\raise.3ex\hbox{-}\hidewidth\cr}}"),
}
_ATTACHED_MARKS = {
    "\N{COMBINING OGONEK}": r"\llap{\lower1.55ex\hbox{`}}",
    "\N{COMBINING HORN}": r"\kern-.14em\lower.2ex\hbox{'}\kern-.08em",
}
_HOOK_ABOVE = "\N{COMBINING HOOK ABOVE}"
_ESCAPES = {
    **_STROKED_LETTERS,
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*`"},  # They can extend a `\\` or `!`.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "\N{EN DASH}": "--",
    "\N{EM DASH}": "---",
    "\N{RIGHT SINGLE QUOTATION MARK}": "'",
    "\N{LEFT SINGLE QUOTATION MARK}": "{`}",
    "\N{LEFT DOUBLE QUOTATION MARK}": r"\textquotedblleft{}",
    "\N{RIGHT DOUBLE QUOTATION MARK}": r"\textquotedblright{}",
    "§": r"\S{}",
    "°": r"$^\circ$",
    "²": r"\textsuperscript{2}",
    "³": r"\textsuperscript{3}",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
    "␣": r"\texttt{\char32}",
    **{symbol: f"$\\{name}$" for symbol, name in _MATH_SYMBOLS.items()},
    **{letter: f"\\{name}{{}}" for letter, name in _SPECIAL_LETTERS.items()},
}
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327",
        "`'^~=u.\"rHvdc",
        strict=True,
    )
) | {"\N{COMBINING COMMA BELOW}": "textcommabelow"}
_ACCENTS_BELOW = "\N{COMBINING DOT BELOW}\N{COMBINING CEDILLA}\N{COMBINING COMMA BELOW}"

_TYPEWRITER_CODES = {character: ord(character) for character in "_\\{}<>|"} | {"'": 13}
"""Positions in the typewriter font, whose glyphs can be copied from the PDF as ASCII."""


def escape_text(text: str) -> str:
    """Return ASCII LaTeX that prints `text` in pdflatex's default fonts.

    A character that these fonts lack would stop the compilation, so it prints as its code point.
    """
    normalized = unicodedata.normalize("NFC", " ".join(text.split()))
    # The empty match between two hyphens becomes "{}", which prevents the dash ligature.
    tokens = re.findall("(?<=-)(?=-)|.", normalized)
    return "".join(_escape_character(token) if token else "{}" for token in tokens)


def escape_command(command: str) -> str:
    r"""Escape a shell command for `\ttfamily`, keeping its spaces."""
    parts = re.split(f"([{re.escape(''.join(_TYPEWRITER_CODES))}])", command)
    return "".join(
        rf"\char{_TYPEWRITER_CODES[part]} "
        if part in _TYPEWRITER_CODES
        else r"\ ".join(map(escape_text, part.split(" ")))
        for part in parts
    )


def format_number(formatted: str) -> str:
    """Typeset the exponent and the minus sign of a number that Python has formatted."""
    mantissa, _, exponent = formatted.partition("e")
    if exponent:
        return rf"${mantissa} \times 10^{{{int(exponent)}}}$"
    return mantissa.replace("-", "$-$")


def _escape_character(character: str) -> str:
    if character in _ESCAPES or " " <= character <= "~":
        return _ESCAPES.get(character, character)
    letter, *marks = list(unicodedata.normalize("NFD", character))
    accents = [mark for mark in marks if mark not in (*_ATTACHED_MARKS, _HOOK_ABOVE)]
    if not (letter.isascii() and letter.isalpha() and _ACCENTS.keys() >= set(accents)):
        return f"{{[}}U+{ord(character):04X}{{]}}"
    above = [_ACCENTS[accent] for accent in accents if accent not in _ACCENTS_BELOW]
    below = [_ACCENTS[accent] for accent in accents if accent in _ACCENTS_BELOW]
    # TeX sets an accent above only on a bare letter, so a second one is raised over the first.
    text = r"\i" if letter == "i" and (above or _HOOK_ABOVE in marks) else letter
    for command in (*above[:1], *below):
        text = f"\\{command}{{{text}}}"
    overlays = [(0.45, f"\\{command}{{}}") for command in above[1:]]
    if _HOOK_ABOVE in marks:
        overlays.append((0.9 if above else 0.5, "'"))
    for height, glyph in overlays:
        accent_box = rf"\raise{height + 0.55 * letter.isupper():.2f}ex\hbox{{{glyph}}}"
        text = rf"\mbox{{\ooalign{{{text}\cr\hidewidth{accent_box}\hidewidth\cr}}}}"
    if attached := "".join(_ATTACHED_MARKS.get(mark, "") for mark in marks):
        text = rf"\mbox{{{text}{attached}}}"
    return text
