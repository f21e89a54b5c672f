import json
from pathlib import Path

import pytest

from bench.study import main
from tests.bench.studies.user.helpers import read_key, read_sources


def format_answers(study, participant, choices, **fields):
    answers = [{"question": i, "chosen": chosen, "seconds": 4} for i, chosen in enumerate(choices)]
    document = {
        "format": "htgbench-answers",
        "version": 1,
        "study": read_key(study)["id"],
        "participant": participant,
        "name": "",
        "saved": "2030-01-01T10:00:00.000Z",
        "scripted": False,
        "answers": answers,
    }
    return json.dumps(document | fields, indent=1, ensure_ascii=False)


def write_answers(study, name, text, encoding="utf-8"):
    (study / "answers" / name).write_text(text, encoding=encoding)


def write_preferences(study, name, participant, labels, **fields):
    """Write an answer file that chooses `labels`, a space-separated label per question."""
    rows = zip(read_sources(study), labels.split(), strict=False)
    choices = [[sources.index(label)] for sources, label in rows]
    write_answers(study, name, format_answers(study, participant, choices, **fields))


def get_values(estimates):
    return {name: round(estimate["value"], 2) for name, estimate in estimates.items()}


@pytest.fixture
def study(preference_study):
    write_preferences(preference_study, "a.json", "a", "alpha alpha alpha bravo")
    write_preferences(preference_study, "b.json", "b", "alpha alpha bravo bravo")
    return preference_study


def test_preference_record_has_shares_and_nested_intervals(study, analyse_study, tmp_path):
    record = analyse_study(study)
    assert get_values(record["shares"]) == {"alpha": 62.5, "bravo": 37.5, "charlie": 0}
    assert (record["participants"], record["responses"], record["warnings"]) == (2, 8, [])
    assert record["per_participant"]["alpha"] == [75, 50]
    assert record["per_question"]["bravo"] == [0, 0, 50, 100]
    for share in record["shares"].values():
        wide = share["with_questions"]
        assert 0 <= wide["low"] <= share["low"] <= share["value"]
        assert share["value"] < share["high"] <= wide["high"] <= 100
    (stored,) = tmp_path.glob("results/*/study.json")
    assert record.pop("record") == {"path": str(stored)}
    assert json.loads(stored.read_text()) == record


def test_confusion_matrix_reproduces_diffbrush_table(build_study, analyse_study):
    study = build_study("plausibility", "--questions=30", "--height=16")
    real_votes = {"real": iter([0] * 245), "fake": iter([0] * 253)}
    for participant in range(30):
        choices = [[next(real_votes[source], 1)] for (source,) in read_sources(study)]
        write_answers(study, f"{participant}.json", format_answers(study, participant, choices))
    record = analyse_study(study)
    assert get_values(record["confusion"]["real"]) == {"real": 27.22, "fake": 22.78}
    assert get_values(record["confusion"]["fake"]) == {"real": 28.11, "fake": 21.89}
    assert (round(record["accuracy"]["value"], 2), record["responses"]) == (49.11, 900)
    correct, incorrect = record["confusion"]["real"].values()
    assert correct["low"] + incorrect["high"] == pytest.approx(50)


def test_constant_study_counts_images_and_one_participant_has_no_interval(
    build_study, analyse_study, capsys
):
    study = build_study("constant-plausibility", "--height=16")
    first, second = (sorted(range(6), key=row.__getitem__) for row in read_sources(study))
    choices = [first[3:], second[1:4]]  # 3 correct, then 1
    write_answers(study, "a.json", format_answers(study, "a", choices))
    record = analyse_study(study)
    assert record["responses"] == 12
    assert get_values(record["confusion"]["fake"]) == {"real": 16.67, "fake": 33.33}
    assert record["accuracy"]["value"] == pytest.approx(200 / 3)
    assert record["accuracy"]["low"] is None
    assert main(["analyse", str(study), "--results", str(study / "results")]) == 0
    assert "needs at least 2 participants" in capsys.readouterr().out


def test_renamed_pasted_and_duplicate_files_give_same_record(study, analyse_study, capsys):
    expected, answers = analyse_study(study), study / "answers"
    a, b = ((answers / name).read_text() for name in ("a.json", "b.json"))
    (answers / "b.json").unlink()
    write_answers(study, "answers (1).json", a, "utf-8-sig")
    quoted = json.dumps(json.loads(b), indent="\N{NO-BREAK SPACE}").replace("\n", "\n> ")
    write_answers(study, "from Zoë.txt", f"Hello :-{{\r\n> {quoted}\r\nAll the best :-}}", "utf-16")
    write_preferences(study, "z-early.json", "a", "charlie " * 4, saved="2030-01-01T09:00:00.000Z")
    write_preferences(study, "a-half.json", "a", "charlie", saved="2031")
    write_preferences(study, "unfinished.json", "c", "charlie")
    other_answers = format_answers(study, "d", [[0]] * 9).replace(expected["id"], "0")
    write_answers(study, "foreign.json", other_answers)
    (answers / "photo.jpg").write_bytes(bytes(range(256)))
    (answers / ".DS_Store").touch()
    record = analyse_study(study / "key.json", study, answers / "a.json")
    left_out = {"not_answers": 3, "other_study": 1, "repeated": 3, "unfinished": 1}
    assert record == expected | {"left_out": left_out}
    main(["analyse", str(study), "--results", str(study / "results")])
    stderr = capsys.readouterr().err
    assert f"(unfinished): {answers / 'unfinished.json'}." in stderr
    assert f"(belongs to another study): {answers / 'foreign.json'}." in stderr


def test_flagged_files_are_counted_with_anonymous_warnings(study, analyse_study):
    choices = [[0]] * 4
    write_answers(study, "Zoë.json", format_answers(study, "c", choices, name="Zoë", scripted=True))
    write_answers(
        study,
        "d.json",
        format_answers(study, "d", choices, name=" zoë").replace(": 4\n", ": 0.2\n"),
    )
    record = analyse_study(study)
    counts = [warning.split(" participants ")[0] for warning in record["warnings"]]
    assert counts == ["1 of the 4", "1 of the 4", "2 of the 4"]
    assert "zoë" not in json.dumps(record, ensure_ascii=False).lower()


def test_display_heights_are_summarized_and_small_ones_flagged(study, analyse_study, capsys):
    arguments = ["analyse", str(study), "--results", str(study / "results")]
    assert analyse_study(study)["display_height"] is None
    main(arguments)
    assert "on screen: not recorded" in capsys.readouterr().out
    for participant, heights in (("c", [18, 18, 20, 72]), ("d", [24, 24, 24, 56])):
        document = json.loads(format_answers(study, participant, [[0]] * 4))
        for answer, height in zip(document["answers"], heights, strict=True):
            answer["display_height"] = height
        write_answers(study, f"{participant}.json", json.dumps(document))
    record = analyse_study(study)
    expected = {"median": 24, "min": 18, "max": 72, "answers": 8}
    assert record["display_height"] == expected | {"per_participant": [None, None, 19, 24]}
    assert record["warnings"] == [
        "1 of the 4 participants saw most images less than 24 pixels high."
    ]
    main(arguments)
    assert "median 24 pixels, range 18 to 72, in the 8 answers" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda text: text[:-40], "truncated"),
        (lambda text: text + text, "2 sets of answers"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "newer htgbench"),
        (lambda text: text.replace('"participant"', '"person"'), "'participant' is missing"),
        (lambda text: text.replace('"question": 3', '"question": 2'), "answered twice"),
        (lambda text: text.replace('"question": 3', '"question": 4'), "out of range"),
        (lambda text: text.replace('"chosen": [', '"chosen": [-1,'), "invalid value"),
        (lambda text: text.replace('"chosen": [', '"chosen": [0, 1,'), "exactly 1"),
        (lambda text: text.replace('"question": 3', '"question": 3.0'), "invalid value"),
        (lambda text: text.replace('"seconds": 4', '"seconds": NaN'), "not finite"),
        (
            lambda text: text.replace('"seconds"', '"display_height": -1, "seconds"'),
            "invalid value",
        ),
        (
            lambda text: text.replace('"seconds"', '"display_height": NaN, "seconds"'),
            "invalid value",
        ),
    ],
)
def test_corrupt_answer_file_is_rejected(study, analyse_study, tmp_path, corrupt, cause):
    write_answers(study, "b.json", corrupt((study / "answers/b.json").read_text()))
    message = analyse_study(study, expect_error=True)
    assert cause in message and "b.json" in message
    assert not (tmp_path / "results").exists()


def test_repeated_class_index_counts_as_one_choice(build_study, analyse_study):
    study = build_study("plausibility", "--height=16")
    choices = [[0, 0] if source == "real" else [1] for (source,) in read_sources(study)]
    write_answers(study, "a.json", format_answers(study, "a", choices))
    assert analyse_study(study)["accuracy"]["value"] == 100


def test_key_without_writers_and_texts_gives_same_record(study, analyse_study):
    expected, key = analyse_study(study), read_key(study)
    for question in key["questions"]:
        for option in question["options"]:
            option.update(path=None, writer=None, text=None)
    (study / "key.json").write_text(json.dumps(key))
    assert analyse_study(study) == expected


def test_answer_file_with_ambiguous_code_page_is_not_skipped(study, analyse_study):
    choices = [[0]] * 4
    write_answers(study, "c.txt", format_answers(study, "c", choices, name="Ağaçlı"), "cp1254")  # noqa: RUF001
    assert "c.txt is not Unicode" in analyse_study(study, expect_error=True)
    assert analyse_study(study, "--encoding=cp1254")["participants"] == 3


def test_version_1_study_gives_its_original_record_and_a_warning(analyse_study):
    """Version 0.1 wrote these files: the key, its page's answer files, and their record."""
    study_directory = Path(__file__).with_name("version_1")
    expected = json.loads((study_directory / "study.json").read_text(encoding="utf-8"))
    record = analyse_study(study_directory)
    assert record["stimulus_version"] == 1
    assert "stimulus version 1" in record["warnings"].pop(0)
    for name in expected.keys() - {"versions", "shares"}:
        assert record[name] == expected[name]
    for label, share in expected["shares"].items():
        actual = record["shares"][label]
        assert actual.pop("with_questions") == pytest.approx(share.pop("with_questions"))
        assert actual == pytest.approx(share)


def test_wrong_directories_are_rejected_with_cause(study, build_study, analyse_study):
    other = build_study("preference", "--seed=1", "--height=16", out="other")
    assert "No finished answer file" in analyse_study(other, expect_error=True)
    assert "belongs to another study" in analyse_study(other, study / "answers", expect_error=True)
    assert "must be the study's directory" in analyse_study(study / "answers", expect_error=True)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"questions": [{}]}, "key.json is corrupt"),
        ({"questions": [{"options": [{}]}]}, "field `source`"),
        ({"questions": []}, "equal option counts"),
        ({"sources": ["Ours", "bravo", "charlie"]}, "replace it throughout the file"),
        ({"kind": "ranking"}, "study type 'ranking'"),
    ],
)
def test_corrupt_key_is_rejected(study, analyse_study, fields, cause):
    (study / "key.json").write_text(json.dumps(read_key(study) | fields))
    assert cause in analyse_study(study, expect_error=True)
