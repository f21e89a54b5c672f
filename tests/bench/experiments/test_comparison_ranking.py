"""The ranking and the recommendation of `compare`, on scores with known differences."""

from pathlib import Path

import numpy as np
import pytest

from bench.experiments.comparison.ranking import Ranker
from bench.experiments.comparison.spec import Candidate, select_pairs
from bench.experiments.comparison.summary import format_comparison
from tests.bench.evaluation.test_significance import make_mean_score

# Candidate k gets k times this, so that a difference of 0.1 is noise and one of 10 is significant.
NOISE = np.linspace(-0.5, 0.5, 7)


def compare_means(means_by_name, directory=None, exclusions=None, image_keys=None):
    """Return the result and its text, for each candidate's mean score by metric."""
    names = list(means_by_name)
    candidates = [
        Candidate(Path("out", name), None, name, step, directory) for step, name in enumerate(names)
    ]
    scores = [
        {metric: make_mean_score(mean + index * NOISE) for metric, mean in means.items()}
        for index, means in enumerate(means_by_name.values())
    ]
    index_pairs = select_pairs(candidates, all_pairs=False)
    exclusions = exclusions or [None] * len(names)
    ranker = Ranker(candidates, names, scores, index_pairs, exclusions, image_keys or names)
    result = {
        **ranker.to_record(),
        "contenders": [
            {
                "name": name,
                "path": candidate.path,
                "scores": {metric: score.to_record() for metric, score in by_metric.items()},
            }
            for name, candidate, by_metric in zip(names, candidates, scores, strict=True)
        ],
        "judged_on": "7 writers",
        "skipped": {},
        "warnings": [],
        "record": {"path": Path("comparison.json")},
    }
    return result, format_comparison(result)


def get_order(result):
    return [entry["name"] for entry in result["ranking"]]


def test_higher_is_better_metric_ranks_in_descending_order():
    result, text = compare_means({"a": {"writer_acc": 20}, "b": {"writer_acc": 60}})
    assert get_order(result) == ["b", "a"]
    assert result["best"]["writer_acc"]["significant"]
    assert text.endswith("out/b\n  It is significantly better than the next best on writer_acc.")


def test_one_significant_loss_outweighs_two_insignificant_wins():
    result, text = compare_means(
        {"a": {"hwd": 20, "fid": 5, "kid": 5}, "b": {"hwd": 10, "fid": 5.1, "kid": 5.1}}
    )
    assert get_order(result) == ["b", "a"]
    assert [best["name"] for best in result["best"].values()] == ["b", "a", "a"]
    assert "scores better on fid, kid, but no test" in text


def test_disagreeing_metrics_are_reported_and_the_first_decides():
    result, text = compare_means({"a": {"hwd": 20, "fid": 10}, "b": {"hwd": 10, "fid": 20}})
    assert result["keep"]["name"] == "b"
    assert "The metrics disagree: it has a loss on fid" in text


def test_best_intermediate_checkpoint_is_tested_against_the_runner_up():
    means = {"a": 10, "b": 10.1, "untested": 90, "last": 30}
    result, text = compare_means({name: {"hwd": mean} for name, mean in means.items()}, "out")
    best = result["best"]["hwd"]
    assert (best["name"], best["runner_up"]["name"], best["significant"]) == ("a", "b", False)
    assert [pair["b"] for pair in result["pairs"]] == ["out/last"] * 3
    smallest = min(result["pairs"], key=lambda pair: pair["p"])
    assert smallest["p_adjusted"] == pytest.approx(4 * smallest["p"])
    assert [entry["losses"] for entry in result["ranking"]] == [[], [], ["hwd"], ["hwd"]]
    assert get_order(result) == ["a", "b", "last", "untested"]
    assert "do not separate it from b." in text
    assert "selected from 4 candidates" in text


def test_control_with_the_best_score_is_neither_best_nor_ranked():
    means = {"real": {"hwd": 1}, "a": {"hwd": 30}, "b": {"hwd": 20}}
    result, text = compare_means(means, exclusions=["control", None, None])
    best = result["best"]["hwd"]
    assert (best["name"], best["runner_up"]["name"], best["significant"]) == ("b", "a", True)
    assert get_order(result) == ["b", "a", "real"]
    assert result["keep"]["standings"] == {"hwd": "significantly_best"}
    assert "real: not ranked" in text
    result, text = compare_means(means, exclusions=["control"] * 3)
    assert get_order(result) == ["real", "b", "a"]
    assert "ranked only because all are excluded" in text


def test_only_ranked_candidate_has_no_runner_up():
    result, text = compare_means({"a": {"hwd": 1}, "b": {"hwd": 30}}, exclusions=["blank", None])
    best = result["best"]["hwd"]
    assert (best["name"], best["runner_up"], best["significant"]) == ("b", None, False)
    assert "Best hwd: b, with no other" in text


@pytest.mark.parametrize("directory", [None, "out"])
def test_duplicate_is_neither_the_runner_up_nor_a_further_test(directory):
    means = {"early": {"hwd": 30}, "a": {"hwd": 10}, "b": {"hwd": 10}}
    result, text = compare_means(means, directory, image_keys="xyy")
    best = result["best"]["hwd"]
    assert (best["name"], best["runner_up"]["name"], best["significant"]) == ("b", "early", True)
    assert best["p_adjusted"] == min(pair["p"] for pair in result["pairs"])
    assert [entry["duplicate_of"] for entry in result["ranking"]] == [None, "b", None]
    assert [entry["mean_rank"] for entry in result["ranking"]] == [1, 1, 2]
    assert "identical to those of a." in text
    assert "do not separate" not in text


def test_scoring_noise_between_duplicates_is_not_significant():
    result, _ = compare_means({"a": {"hwd": 10}, "b": {"hwd": 30}}, image_keys="xx")
    assert (result["best"]["hwd"]["significant"], result["keep"]["name"]) == (False, "b")
    assert [(pair["p"], pair["better"]) for pair in result["pairs"]] == [(1, None)]
