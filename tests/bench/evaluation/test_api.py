import jiwer
import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

import bench
from bench.evaluation.api import score_image_set
from bench.evaluation.options import EvaluationOptions
from bench.evaluation.record import load_record
from bench.evaluation.registry import DEFAULT_METRICS, PROTOCOL_NAMES
from bench.evaluation.scorers.distribution import compute_fid_score, compute_writer_mean_score
from bench.reporting.formats.terminal import format_record
from bench.support.device import DeviceContext
from bench.support.distributed import DistributedContext
from metrics.features import Features
from metrics.fid import compute_writer_fids
from metrics.networks.trocr import model as trocr
from tests.helpers import get_score_values, render_line, save_line


def test_scores_are_independent_of_names_padding_and_format(evaluate, image_directories, tmp_path):
    generated, real = image_directories
    for index, path in enumerate(sorted(generated.rglob("*.png"))):
        (tmp_path / path.parent.name).mkdir(exist_ok=True)
        padded = ImageOps.expand(Image.open(path), (index, 9, 300, 2), 255).convert("RGB")
        padded.save(tmp_path / path.parent.name / f"{99 - index}.tif")
    metrics = ["hwd", "fid", "gs", "alignment", "spacing"]
    expected = get_score_values(evaluate(generated, real, metrics=metrics))
    actual = get_score_values(evaluate(tmp_path, real, metrics=metrics))
    assert actual == pytest.approx(expected, rel=1e-5)
    assert min(expected["hwd"], expected["fid"]) > 0


def test_distance_of_a_set_to_itself_is_zero(evaluate, image_directories):
    generated, _ = image_directories
    record = evaluate(generated, generated, metrics=["hwd", "gs"], protocol="diffbrush")
    assert get_score_values(record) == {"hwd": 0, "gs": 0}
    assert "15 generated images are copies of real ones" in record["warnings"][0]
    assert any(warning.startswith("gs is 0") for warning in record["warnings"])


def test_signature_depends_on_real_set_seed_protocol_and_settings(evaluate, image_directories):
    generated, real = image_directories

    def get_signature(*image_sets, **options):
        return evaluate(*image_sets, metrics=["gs"], **options)["scores"]["gs"]["signature"]

    signatures = {
        get_signature(generated, real),
        get_signature(generated, generated),
        get_signature(generated, real, seed=1),
        get_signature(generated, real, protocol="hwd-package"),
        get_signature(generated, real, settings={"gs_draws": 3}),
    }
    assert len(signatures) == 5


def test_unsupported_metric_is_skipped_unless_requested(
    run_cli, narrow_weight_flags, image_directories, tmp_path
):
    generated, real = image_directories
    flags = ("score", "--generated", generated / "test0", "--real", real / "test1")
    flags += ("--preset=smoke", *narrow_weight_flags)
    record_path = tmp_path / "record.json"
    record = run_cli(*flags, "--out", record_path)
    assert list(record["scores"]) == ["fid", "kid", "bfid", "bkid"]
    assert list(record["skipped"]) == ["hwd", "is", "gs", "writer_fid", "alignment", "spacing"]
    assert "writers" in record["scores"]["fid"]["reasons"]["interval"]
    assert load_record(record_path)["real"]["path"] == real / "test1"

    assert "needs each image's writer" in run_cli(*flags, "--metrics=fid,hwd", expect_error=True)
    flags += ("--generated", tmp_path)
    save_line(tmp_path / "untranscribed.png")
    assert "needs every image's text" in run_cli(*flags, "--metrics", "cer", expect_error=True)
    assert "Did you mean 'fid'" in run_cli(*flags, "--metrics=fidd", expect_error=True)
    assert "already exists" in run_cli(*flags, "--out", record_path, expect_error=True)


def test_every_score_has_signature_interval_and_real_baseline(evaluate, tiny_dataset):
    record = evaluate(
        tiny_dataset / "test", tiny_dataset, metrics=DEFAULT_METRICS, settings={"gs_draws": 20}
    )
    assert record["real"]["items"] == record["scores"]["read_cer"]["floor"]["n"] == 40
    assert record["scores"].pop("writer_acc")["reasons"] == {
        "floor": "it needs another evaluation model; pass --retrain to train it"
    }
    for name, score in record["scores"].items():
        assert score["signature"].startswith(f"{name}:v")
        assert score["low"] <= score["value"] <= score["high"]
        assert score["floor"]["n"] >= 20 and not score["reasons"]
    assert list(record["confusions"]) == ["cer", "read_cer"]


def test_writer_fid_is_the_mean_of_per_writer_fids(evaluate, image_directories):
    generated, real = image_directories
    record = evaluate(generated, real, metrics=["writer_fid"])
    expected = {
        writer: get_score_values(evaluate(generated / writer, real / writer, metrics="fid"))["fid"]
        for writer in ("test0", "test1", "test2")
    }
    assert record["per_writer"]["writer_fid"] == pytest.approx(expected)
    assert get_score_values(record)["writer_fid"] == pytest.approx(sum(expected.values()) / 3)


def test_real_baseline_uses_and_counts_all_usable_rows():
    writers = np.array(["a"] * 4 + ["b"] * 2 + list("cdefghijklmnopqrstuvwxyz"))
    generated, real = (
        Features(np.random.default_rng(seed).random((30, 4)), writers) for seed in (0, 1)
    )

    def get_writer_baseline(real_rows):
        score = compute_writer_mean_score(compute_writer_fids, generated, real_rows, 0, 2)
        return score.real_baseline

    assert compute_fid_score(generated, real, 0).real_baseline["n"] == 15
    assert get_writer_baseline(real)["n"] == 2
    assert get_writer_baseline(real[np.arange(4, 30)]) is None


def test_alignment_rejects_single_words(evaluate):
    words = {"a": ["quiz", "box"], "b": ["elf", "jam"]}
    images = {writer: list(map(render_line, texts)) for writer, texts in words.items()}
    with pytest.raises(bench.InputError, match="lines of several words"):
        evaluate(images, images, metrics=["alignment"])


def test_fid_variants_match_their_protocols_and_report_ink_fractions(
    run_cli, evaluate, narrow_weight_flags, image_directories
):
    generated, real = (directory / "test0" for directory in image_directories)
    flags = ("--generated", generated, "--real", real, "--metrics=kid", *narrow_weight_flags)
    record = run_cli("score", *flags, "--fid-variants")
    variants = record["fid_variants"]
    for protocol in set(PROTOCOL_NAMES) - {"constant"}:  # `constant` accepts only words.
        expected = evaluate(generated, real, metrics=["fid"], protocol=protocol)["scores"]["fid"]
        assert variants[protocol]["fid"] == expected
    assert len({variant["fid"]["value"] for variant in variants.values()}) == 7
    cropping = [name for name, variant in variants.items() if variant["ink_seen"]["real"] < 0.5]
    assert cropping == ["diffbrush", "hwd-package", "ganwriting"]
    assert "100% / 100%" in format_record(record)


def test_trocr_error_rates_match_jiwer_and_baseline_recognises_real_lines(
    evaluate, image_directories, tmp_path, monkeypatch
):
    recognised_images = []

    def recognise(images):
        recognised_images.extend(images)
        return [" ant  box"] * len(images)

    monkeypatch.setattr(trocr, "TrOCR", lambda *_: recognise)
    local = {"trocr": tmp_path / "trocr.pt", "trocr-vocabulary": tmp_path / "vocab.json"}
    torch.save({"weight": torch.zeros(1)}, local["trocr"])
    local["trocr-vocabulary"].write_text("{}")
    record = evaluate(*image_directories, metrics=["trocr_cer", "trocr_wer"], local=local)
    texts = [path.read_text() for path in image_directories[0].rglob("*.txt")]
    for name, compute_rate in (("trocr_cer", jiwer.cer), ("trocr_wer", jiwer.wer)):
        expected = 100 * compute_rate(texts, ["ant box"] * 15)
        assert get_score_values(record)[name] == pytest.approx(expected)
    assert len(recognised_images) == 15 + record["scores"]["trocr_cer"]["floor"]["n"] == 21


def test_ranks_with_different_images_are_rejected(image_directories, monkeypatch):
    monkeypatch.setattr(DistributedContext, "all_gather", lambda _, value: [value, value[::-1]])
    options = EvaluationOptions(metrics=["spacing"])
    with pytest.raises(bench.InputError, match="ranks were given different images"):
        score_image_set(*image_directories, options, distributed=DistributedContext())


def test_bf16_without_hardware_support_logs_a_warning(monkeypatch, caplog):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    assert DeviceContext("cpu").device and not caplog.text
    assert DeviceContext("cpu", "bf16").device and "slower than fp32" in caplog.text
