"""Line wrapping that preserves grapheme clusters."""

import textwrap

import regex

_GRAPHEME_CLUSTER = regex.compile(r"\X")


def split_clusters(text: str) -> list[str]:
    """Return the extended grapheme clusters of `text` (Unicode Standard Annex 29)."""
    return _GRAPHEME_CLUSTER.findall(text)


def wrap_text(text: str, width: int) -> list[str]:
    """Wrap single-spaced `text` to `width` code points. No grapheme cluster is ever split."""
    lines: list[str] = []
    while text:
        boundaries = {cluster.end() for cluster in _GRAPHEME_CLUSTER.finditer(text)}
        end = 0
        for line in textwrap.wrap(text, width):
            start = text.index(line, end)
            end = start + len(line)
            if end not in boundaries:
                break
            lines.append(line)
        else:
            break
        # `textwrap` split a cluster. Break before it, or after it if it starts the line.
        fitting = (index for index in boundaries if start < index < end)
        end = max(fitting, default=min(index for index in boundaries if index > end))
        lines.append(text[start:end].rstrip())
        text = text[end:].lstrip()
    return lines
