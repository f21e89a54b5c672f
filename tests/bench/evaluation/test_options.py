import pytest

from bench import InputError
from bench.data.directories import read_image_set
from bench.evaluation.options import EvaluationOptions
from tests.helpers import save_line


@pytest.mark.parametrize(
    ("preset", "context", "expected"),
    [
        (None, {}, "paper"),
        (None, {"is_new_run": True}, "small"),
        (None, {"model_presets": ["small", "smoke"]}, "small"),
        (None, {"model_presets": ["smoke", "released"]}, "paper"),
        (None, {"model_presets": ["medium", "smoke"]}, "small"),
        ("medium", {}, "small"),
        ("smoke", {"is_new_run": True}, "smoke"),
        ("smoke", {"model_presets": ["paper"]}, "smoke"),
    ],
)
def test_resolve_preset_applies_the_default_of_each_command(preset, context, expected):
    assert EvaluationOptions(preset=preset).resolve_preset(**context) == expected


@pytest.mark.parametrize(
    ("options", "text", "expected"),
    [
        ({}, "two words", "lines"),
        ({"preset": "paper"}, None, "lines"),
        ({"preset": "paper"}, "two words", "diffbrush"),
        ({"preset": "paper"}, "word", "constant"),
        ({"preset": "paper", "protocol": "ts-gan"}, "word", "ts-gan"),
    ],
)
def test_resolve_protocol_uses_a_papers_only_with_its_preset(options, text, expected, tmp_path):
    test_set = None
    if text:
        save_line(tmp_path / "image.png").with_suffix(".txt").write_text(text)
        test_set = read_image_set(tmp_path)
    assert EvaluationOptions(**options).resolve_protocol(test_set).name == expected


def test_requested_metrics_are_split_and_sorted_in_registry_order():
    assert EvaluationOptions(metrics=["KID, fid", "hwd"]).requested_metrics == ["hwd", "fid", "kid"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"protocol": "line"}, "protocol 'line'"),
        ({"backbones": "vgg"}, "backbone set 'vgg'"),
        ({"backbones": None}, "backbone set 'None'"),
        ({"precision": None}, "precision 'None'"),
        ({"precision": "fp16"}, "precision 'fp16'"),
        ({"preset": "tiny"}, "preset 'tiny'"),
        ({"metrics": []}, "--metrics is empty"),
        ({"metrics": ["cer_unseen"]}, "metric 'cer_unseen'"),
        ({"retrain": -1}, "retrain=-1 is negative"),
        ({"local": {"hwd": "missing.pth"}}, r"missing\.pth"),
    ],
)
def test_invalid_option_is_rejected_on_construction(options, message):
    with pytest.raises(InputError, match=message):
        EvaluationOptions(**options)
