import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.data.samples import clean_text
from bench.generation.wrapping import wrap_text

CLUSTERS = ["a", "-", "q\u0307\u0323", "\u09ae\u09c7", "\u0915\u094d\u0937\u093f", "👩\u200d🔬"]


@pytest.mark.parametrize(
    ("text", "width", "expected"),
    [
        ("কলমকলমে", 6, ["কলমকল", "মে"]),
        ("ab মেমেমে", 4, ["ab", "মেমে", "মে"]),
        ("क्षिक्षि", 2, ["क्षि", "क्षि"]),
    ],
)
def test_wrap_text_breaks_between_clusters(text, width, expected):
    assert wrap_text(text, width) == expected


@given(st.text("abé漢 -,", max_size=60).map(clean_text), st.integers(1, 12))
def test_wrap_text_equals_textwrap_without_combining_characters(text, width):
    assert wrap_text(text, width) == textwrap.wrap(text, width)


@given(st.lists(st.lists(st.sampled_from(CLUSTERS), min_size=1), max_size=5), st.integers(1, 9))
def test_wrap_text_keeps_every_cluster(words, width):
    lines = wrap_text(" ".join(map("".join, words)), width)
    clusters = [cluster for word in words for cluster in word]
    assert "".join(lines).replace(" ", "") == "".join(clusters)
    for cluster in set(clusters):
        assert sum(line.count(cluster) for line in lines) == clusters.count(cluster)
    assert all(len(line) <= width or line in CLUSTERS for line in lines)
