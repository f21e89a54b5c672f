"""The page in a browser. Answers are chosen from the displayed pixels."""

# ruff: noqa: F811

import json

import pytest
from selenium.webdriver import Keys

from tests.bench.browser import browser  # noqa: F401
from tests.bench.studies.user.participant import user  # noqa: F401


def test_preference_study_counts_two_participants_using_mouse(
    user, preference_study, analyse_study
):
    study = preference_study
    user.open_page(study)
    files = []
    for name, preferred_labels in (("Zoë", ["alpha"] * 4), ("Li", ["alpha", "charlie"] * 2)):
        user.find_element("#name").send_keys(name)
        user.find_element("#next").click()
        for label in preferred_labels:
            assert user.classify_images("#stimuli") == ["real"]
            index = user.classify_images("#choices").index(label)
            user.find_elements("#choices button")[index].click()
            user.find_element("#next").click()
        files.append(user.save_answers(study, f"{name}.json"))
        user.start_new_session()
    assert [file["name"] for file in files] == ["Zoë", "Li"]
    first, second = ([(a["question"], a["order"]) for a in file["answers"]] for file in files)
    assert first != second
    record = analyse_study(study)
    assert [share["value"] for share in record["shares"].values()] == [75, 0, 25]
    assert "2 of the 2 participants answered in a browser that a script" in record["warnings"][0]


def test_plausibility_study_works_by_keyboard_across_reloads(user, build_study, analyse_study):
    study = build_study("plausibility", "--examples=4")
    user.open_page(study)
    user.send_keys(Keys.ENTER)
    assert user.classify_images("#gallery") == ["real"] * 4
    user.send_keys(Keys.ENTER, Keys.ENTER)
    assert user.find_element("#status").text == "Choose 1 first."
    wrong_keys = iter("r")
    for number in range(1, 7):
        assert user.find_element("#count").text == f"Question {number} of 6"
        expected_urls = user.get_image_urls("#stimuli")
        user.send_keys(
            "1" if user.classify_images("#stimuli") == ["real"] else next(wrong_keys, "f")
        )
        if number in (2, 6):
            user.reload_page()
            user.resume_session()
            assert user.get_image_urls("#stimuli") == expected_urls
        user.send_keys(Keys.ENTER)
        if number == 3:
            user.save_answers(study, "halfway.json", "#save-unfinished")
            user.open_page(study)  # Clears localStorage.
            user.load_file(study / "answers/halfway.json")
    user.reload_page()
    user.resume_session()
    copied = json.loads(user.find_element("#answer-text").get_property("value"))
    assert user.save_answers(study, "answers (1).json")["answers"] == copied["answers"]
    record = analyse_study(study)
    cells = [cell["value"] for row in record["confusion"].values() for cell in row.values()]
    assert cells == pytest.approx([50, 0, 100 / 6, 200 / 6])
    assert record["left_out"]["repeated"] == 1


def test_constant_study_requires_three_choices_and_allows_correction(
    user, build_study, analyse_study
):
    study = build_study("constant-plausibility")
    user.open_page(study)
    user.send_keys(Keys.ENTER, "12", Keys.ENTER)
    assert user.find_element("#count").text == "Question 1 of 2"
    user.send_keys("34")
    assert len(user.find_elements("[aria-pressed=true]")) == 3
    user.send_keys(Keys.ENTER, Keys.BACKSPACE, "123")
    assert user.find_element("#status").text == "0 of 3 chosen"
    for _ in range(2):
        assert user.classify_images("#stimuli") == ["real"] * 6
        buttons = user.find_elements("#choices button")
        for button, source in zip(buttons, user.classify_images("#choices"), strict=True):
            if source == "real":
                button.send_keys(Keys.SPACE)
        user.send_keys(Keys.ENTER)
    user.save_answers(study, "answers.json")
    assert analyse_study(study)["accuracy"]["value"] == 100


@pytest.mark.parametrize("width", [500, 1280])
def test_images_fit_window_at_one_scale(user, build_study, width):
    user.driver.set_window_size(width, 900)
    user.open_page(build_study("constant-plausibility"))
    user.send_keys(Keys.ENTER)
    boxes = [canvas.rect for canvas in user.find_elements("#question canvas")]
    assert len(boxes) == 12
    assert len({(box["width"], box["height"]) for box in boxes}) == 1
    assert max(box["x"] + box["width"] for box in boxes) < width


def test_notes_are_escaped_and_storage_failure_is_reported(user, build_study, tmp_path):
    notes = '</p><script>alert("x")</script> & {{ 1 }}\nÜber 50%'
    (tmp_path / "notes.txt").write_text(notes, encoding="utf-16")
    user.open_page(build_study("preference", "--notes", tmp_path / "notes.txt"))
    assert user.find_element("#notes").text == notes
    assert not user.find_element("#script-warning").is_displayed()
    user.driver.execute_script("Storage.prototype.setItem = () => { throw new Error('full') }")
    user.send_keys(Keys.ENTER, "1", Keys.ENTER)
    assert user.find_element("#storage-warning").is_displayed()
    assert user.find_element("#count").text == "Question 2 of 4"
