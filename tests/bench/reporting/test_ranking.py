import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bench.evaluation.significance import is_significantly_different
from bench.reporting.estimate import Estimate


def test_ranking_marks_best_tied_and_not_significant(results):
    for name, hwd, accuracy in (("a", 1.001, 90), ("b", 1.004, 50), ("c", 1.1, 70), ("d", 2, 10)):
        results.add_record(
            name, scores={"hwd": hwd, "writer_acc": accuracy}, options={"margin": 0.1}
        )
    assert results.format_column() == {"a": "*1.00*=", "b": "*1.00*=", "c": "1.10≈", "d": "2.00"}
    assert results.format_column(index=1) == {
        "a": "*90.00*",
        "b": "50.00",
        "c": "70.00",
        "d": "10.00",
    }


def test_score_without_interval_is_not_significant(results):
    for name, hwd in (("a", 1), ("b", 9)):
        results.add_record(name, scores={"hwd": hwd}, options={"margin": None})
    assert results.format_column() == {"a": "*1.00*", "b": "9.00≈"}


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 60)), min_size=3, max_size=8))
def test_significance_matches_paired_t_test_over_seeds_or_writers(pairs):
    samples = list(zip(*pairs, strict=True))
    if len({a - b for a, b in pairs}) > 1:
        expected = stats.ttest_rel(*samples).pvalue < 0.05
        for unit in ("by_seed", "by_writer"):
            a, b = (Estimate(sum(s) / len(s), **{unit: dict(enumerate(s))}) for s in samples)
            assert is_significantly_different(a, b) == is_significantly_different(b, a) == expected


def test_other_signatures_and_controls_are_marked_and_not_ranked(results):
    results.add_record("a", scores={"hwd": 2})
    results.add_record("b", scores={"hwd": 3})
    results.add_record("odd", scores={"hwd": 1}, options={"plan": "another"})
    results.add_record("real", scores={"hwd": 0.5}, shots=0)
    assert results.format_column() == {"a": "*2.00*", "b": "3.00", "odd": "1.00", "real": "0.50"}
    assert "scored with other settings (plan)" in results.format_notes()
    assert "Control, not ranked: other real samples" in results.format_notes()


def test_other_presets_and_backbones_are_marked_and_not_ranked_against_the_paper(results):
    small = {"label": "DiffBrush (small)", "preset": "small", "backbones": "imagenet"}
    results.add_record(scores={"hwd": 0.5}, options={"weights": "imagenet-vgg16"}, **small)
    assert results.format_rows("diffbrush-table1-measured")["DiffBrush (small)‡"][1] == "0.50†"
    rows = results.format_rows("diffbrush-table1")
    assert (rows["DiffBrush"][1], rows["DiffBrush (small)§‡"][1]) == ("*1.41*", "0.50†")


def make_share(value, question_margin):
    interval = question_margin and {"low": value - question_margin, "high": value + question_margin}
    return {"value": value, "low": value - 1, "high": value + 1, "with_questions": interval}


@pytest.mark.parametrize(
    ("question_margin", "expected"), [(9, "40.0"), (12, "40.0≈"), (25, "40.0≈"), (None, "40.0≈")]
)
def test_preference_significance_uses_the_interval_over_questions(
    results, question_margin, expected
):
    """With two options, the winner's interval must exclude 50%."""
    shares = {"Mine": make_share(60, question_margin), "VATr": make_share(40, question_margin)}
    results.add_user_study("preference", shares=shares)
    assert results.format_rows("diffbrush-figure9-measured")["VATr"] == [expected]
    cell = results.get_rows("diffbrush-figure9-measured")[0].cells[0]
    assert cell.estimate.low == (question_margin and 60 - question_margin)
