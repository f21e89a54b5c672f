import json

from bench.evaluation.record import build_record, is_legacy_record, load_record, save_record
from bench.evaluation.score import Score


def test_record_round_trips_with_relative_paths(tmp_path):
    baseline = {"real": 0.5, "generated": 1.75, "n": 5}
    score = Score(1.5, 10, real_baseline=baseline, per_writer={"anna": 1.5})
    record = build_record({"seed": 0}, {"hwd": score}, log={"path": tmp_path / "log.jsonl"})
    path = tmp_path / "run" / "record.json"
    save_record(record, path)
    stored = json.loads(path.read_text())
    assert stored["log"] == {"path": "../log.jsonl"}
    assert stored["scores"]["hwd"]["floor"] == baseline
    assert stored["per_writer"] == {"hwd": {"anna": 1.5}}
    assert load_record(path) == record
    assert not is_legacy_record(record)


def test_legacy_record_loads_with_its_unknown_fields(tmp_path):
    stored = {"format": "htgbench-record", "version": 1, "notes": {"tags": ["a"]}, "scores": {}}
    (tmp_path / "record.json").write_text(json.dumps(stored))
    record = load_record(tmp_path / "record.json")
    assert record == stored
    assert is_legacy_record(record)
