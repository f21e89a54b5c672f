"""Participants who share a browser, and unfinished answer files, in Chromium."""

# ruff: noqa: F811

import json
import re

import pytest
from selenium.webdriver import Keys

from tests.bench.browser import browser  # noqa: F401
from tests.bench.studies.user.participant import user  # noqa: F401

# These start a second browser. test_page.py has fast tests of resuming and of loading a file.
pytestmark = pytest.mark.slow


@pytest.fixture
def study(user, preference_study):
    """Open a four-question study in which Zoë has answered two questions."""
    user.open_page(preference_study)
    answer_questions(user, "12", name="Zoë")
    return preference_study


def answer_questions(user, keys, name=None):
    if name:
        user.find_element("#name").send_keys(name, Keys.ENTER)
    user.send_keys(*(key + Keys.ENTER for key in keys))


def get_pressed_keys(answer_file):
    answers = answer_file["answers"]
    return "".join(str(answer["order"].index(*answer["chosen"]) + 1) for answer in answers)


def simulate_idle_time(user):
    user.driver.execute_script("const now = Date.now; Date.now = () => now() + 6 * 60 * 1000")
    user.wait_until(user.find_element("#welcome").is_displayed)


@pytest.mark.parametrize(
    "leave_page",
    [lambda user: user.reload_page(), lambda user: user.start_new_session(), simulate_idle_time],
    ids=["reload", "button", "idle"],
)
def test_next_participant_starts_empty_and_both_are_counted(user, study, analyse_study, leave_page):
    leave_page(user)
    assert user.find_element("#name").get_property("value") == ""
    assert user.get_open_sessions() == ["Zoë: 2 of 4 answered"]
    answer_questions(user, "3333", name="Li")
    second = user.save_answers(study, "second.json")
    user.reload_page()
    assert user.get_open_sessions() == ["Zoë: 2 of 4 answered"]
    user.resume_session()
    assert user.find_element("#participant").text == "Answering as Zoë"
    answer_questions(user, "21")
    first = user.save_answers(study, "first.json")
    assert (first["name"], get_pressed_keys(first)) == ("Zoë", "1221")
    assert (second["name"], get_pressed_keys(second)) == ("Li", "3333")
    assert analyse_study(study)["participants"] == 2


def test_submitted_answers_are_read_only_and_can_be_saved_again(user, study):
    answer_questions(user, "33")
    submitted = user.save_answers(study, "first.json")
    user.send_keys(Keys.BACKSPACE, "1")
    assert (
        user.find_element("#end").is_displayed() and not user.find_element("#back").is_displayed()
    )
    user.reload_page()
    assert not user.find_element("#open-sessions").is_displayed()
    user.find_element("#submitted-sessions summary").click()
    user.find_element("#submitted-sessions .resume").click()
    assert user.save_answers(study, "second.json")["answers"] == submitted["answers"]


def test_delete_needs_confirmation_and_removes_one_session(user, study):
    user.start_new_session()
    answer_questions(user, "1", name="<b>Li</b>")
    user.reload_page()
    user.find_element(".delete").click()
    user.driver.switch_to.alert.dismiss()
    assert user.get_open_sessions() == ["<b>Li</b>: 1 of 4 answered", "Zoë: 2 of 4 answered"]
    user.find_element(".delete").click()
    user.driver.switch_to.alert.accept()
    user.reload_page()
    assert user.get_open_sessions() == ["Zoë: 2 of 4 answered"]


def test_unfinished_file_has_distinct_name_and_restores_session(user, study, analyse_study):
    expected_stimuli = user.get_image_urls("#question")
    unfinished = user.save_answers(study, "unfinished.json", "#save-unfinished")
    assert re.fullmatch(r"unfinished-[0-9a-f]{8}-2-of-4\.json", user.download_name)
    user.open_page(study)  # Clears localStorage, as on another computer.
    user.load_file(study / "answers/unfinished.json")
    assert user.find_element("#count").text == "Question 3 of 4"
    assert user.get_image_urls("#question") == expected_stimuli
    answer_questions(user, "31")
    finished = user.save_answers(study, "finished.json")
    assert user.download_name == f"answers-{unfinished['participant'][:8]}.json"
    assert (finished["name"], get_pressed_keys(finished)) == ("Zoë", "1231")
    assert finished["answers"][:2] == unfinished["answers"]
    record = analyse_study(study)
    assert (record["participants"], record["left_out"]["repeated"]) == (1, 1)


def test_older_file_does_not_replace_newer_answers(user, study):
    user.save_answers(study, "unfinished.json", "#save-unfinished")
    user.find_element("#count").click()
    answer_questions(user, "3")
    user.reload_page()
    user.load_file(study / "answers/unfinished.json")
    assert user.find_element("#count").text == "Question 4 of 4"


def test_invalid_file_is_rejected_with_its_cause(user, study, tmp_path):
    valid = user.save_answers(study, "unfinished.json", "#save-unfinished")
    answer = valid["answers"][0]
    invalid_answers = [
        [answer, answer],
        [answer | {"question": 4}],
        [answer | {"chosen": [3]}],
        [answer | {"chosen": [0, 1]}],
        [answer | {"seconds": "4"}],
        [answer | {"display_height": -1}],
        [None],
    ]
    cases = [
        ("", "is not an answer file"),
        ((study / "key.json").read_text(encoding="utf-8"), "is not an answer file"),
        (json.dumps(valid | {"study": "0"}), "belongs to another study"),
        (json.dumps(valid | {"version": 2}), "was saved by a newer version"),
        (json.dumps(valid)[:-20], "is damaged"),
        (json.dumps(valid | {"participant": "Zoë"}), "is damaged"),
        *((json.dumps(valid | {"answers": answers}), "is damaged") for answers in invalid_answers),
    ]
    user.reload_page()
    for index, (text, cause) in enumerate(cases):
        (tmp_path / f"{index}.json").write_text(text, encoding="utf-8")
        user.load_file(tmp_path / f"{index}.json")
        assert user.find_element("#load-error").text.startswith(f"{index}.json {cause}")
    assert user.get_open_sessions() == ["Zoë: 2 of 4 answered"]


def test_second_tab_affects_only_the_session_that_it_opens(user, study):
    driver, first_tab = user.driver, user.driver.current_window_handle
    driver.switch_to.new_window("tab")
    driver.get((study / "page.html").as_uri())
    user.wait_until(user.get_open_sessions)
    user.resume_session()
    answer_questions(user, "1")
    user.start_new_session()
    answer_questions(user, "1", name="Li")
    driver.close()
    driver.switch_to.window(first_tab)
    user.wait_until(lambda: user.find_element("#count").text == "Question 4 of 4")
    assert user.find_element("#participant").text == "Answering as Zoë"
