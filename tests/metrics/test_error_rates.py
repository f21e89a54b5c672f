import jiwer
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein

from metrics.error_rates import compute_error_rate, count_confusions, count_edits
from tests.metrics.helpers import texts


def compute_rate(references, hypotheses, unit):
    return compute_error_rate(count_edits(references, hypotheses, unit))


def test_error_rate_is_pooled_over_lines():
    references, hypotheses = ["a", "the cat sat"], ["b", "the cat sat"]
    assert compute_rate(references, hypotheses, "characters") == pytest.approx(100 / 12)
    assert compute_rate(references, hypotheses, "words") == 25


def test_error_rate_can_exceed_100():
    assert compute_rate(["a", ""], ["xyz", "q"], "characters") == 400


@pytest.mark.parametrize(("unit", "measure"), [("characters", jiwer.cer), ("words", jiwer.wer)])
@given(pairs=st.lists(st.tuples(texts, texts), max_size=5), rng=st.randoms())
def test_error_rate_matches_jiwer_in_any_order(unit, measure, pairs, rng):
    pairs = [("ab", "a"), ("", "b C"), *pairs]
    expected = 100 * measure(*map(list, zip(*pairs, strict=True)))
    rng.shuffle(pairs)
    assert compute_rate(*zip(*pairs, strict=True), unit) == pytest.approx(expected)


@pytest.mark.parametrize(("unit", "edit_count"), [("characters", 3), ("words", 2)])
def test_insertions_count_against_empty_reference(unit, edit_count):
    assert count_edits(["", ""], ["a b", ""], unit).tolist() == [[edit_count, 0], [0, 0]]
    assert compute_rate(["", "x"], ["a b", "x"], unit) == 100 * edit_count


@given(texts, texts)
def test_edit_count_is_levenshtein_distance(reference, hypothesis):
    distance = Levenshtein.distance(reference, hypothesis)
    counts = count_edits([reference], [hypothesis], "characters")
    assert counts.tolist() == [[distance, len(reference)]]
    assert count_confusions([reference], [hypothesis]).total() == distance


def test_confusions_list_substitutions_deletions_and_insertions():
    confusions = count_confusions(["cat", "dog", "ox"], ["cot", "do", "oxe"])
    assert confusions == {("a", "o"): 1, ("g", ""): 1, ("", "e"): 1}
