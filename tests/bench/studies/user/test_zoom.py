"""Enlarging the images by touch, on an emulated phone."""

# ruff: noqa: F811

import json

import pytest

from tests.bench.browser import browser, set_viewport  # noqa: F401
from tests.bench.studies.user.helpers import mark_slow_except_first, transform_images
from tests.bench.studies.user.participant import user  # noqa: F401

PORTRAIT, LANDSCAPE = (360, 740), (740, 360)
ZOOM_IN, ZOOM_OUT = (f"section:not([hidden]) [data-zoom={name}]" for name in ("in", "out"))


@pytest.fixture
def open_study(user, build_study, sets_copy):
    """Return a function that starts a study of lines with the maximum aspect ratio."""
    transform_images(sets_copy, lambda image: image.resize((24 * 32, 32)))

    def start_study(study_type, size):
        set_viewport(user.driver, *size, is_phone=True)
        user.open_page(study := build_study(study_type, root=sets_copy))
        user.find_element("#next").click()
        return study

    return start_study


def get_boxes(user, selector):
    script = """return [...document.querySelectorAll(arguments[0])]
        .map((element) => element.getBoundingClientRect().toJSON())"""
    return user.driver.execute_script(script, selector)


def get_center(user, selector):
    box = get_boxes(user, selector)[0]
    return {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}


def get_image_height(user):
    """Assert that all visible images have one size and aspect ratio 16, and return the height."""
    boxes = get_boxes(user, "section:not([hidden]) canvas")
    ((width, height),) = {(round(box["width"], 1), round(box["height"], 1)) for box in boxes}
    assert width / height == pytest.approx(16, rel=0.01)
    return round(height)


def wait_for_frame(user):
    user.driver.execute_async_script("requestAnimationFrame(() => setTimeout(arguments[0]))")


def send_touch(user, point, x_offsets=((0,),)):
    """Press, move and lift. Each item of `x_offsets` has every finger's offset from `point`."""
    for index, offsets in enumerate([*x_offsets, ()]):
        points = [point | {"x": point["x"] + dx, "id": i} for i, dx in enumerate(offsets)]
        event_type = "touchEnd" if not offsets else "touchMove" if index else "touchStart"
        event = {"type": event_type, "touchPoints": points}
        user.driver.execute_cdp_cmd("Input.dispatchTouchEvent", event)
        wait_for_frame(user)


def tap_element(user, selector):
    send_touch(user, get_center(user, selector))


@pytest.mark.parametrize(
    "case",
    mark_slow_except_first(
        [
            (study_type, size)
            for study_type in ("constant-plausibility", "preference", "plausibility")
            for size in (PORTRAIT, LANDSCAPE)
        ]
    ),
    ids=str,
)
def test_repeated_taps_enlarge_all_images_equally_and_choose_nothing(user, open_study, case):
    study_type, size = case
    open_study(study_type, size)
    if study_type == "plausibility":
        gallery_height = get_image_height(user)
        user.find_element("#next").click()
        assert get_image_height(user) == gallery_height
    heights, point = [get_image_height(user)], get_center(user, ZOOM_IN)
    for _ in range(5):
        send_touch(user, point)  # The finger does not follow a change of layout.
        heights.append(get_image_height(user))
    assert heights[1:] == ([36, 52, 72, 104, 104] if size == PORTRAIT else [72, 104, 104, 104, 104])
    assert user.driver.execute_script("return document.documentElement.scrollWidth") == size[0]

    user.driver.execute_script("scrollTo(0, document.body.scrollHeight)")
    (left,) = {box["x"] for box in get_boxes(user, "#question canvas")}
    swipe_start = {"x": size[0] / 2, "y": get_boxes(user, "#question canvas")[-1]["bottom"] - 10}
    send_touch(user, swipe_start, [[0], [-30], [-60], *[[-100]] * 6])  # Stops without momentum.
    (swiped_left,) = {box["x"] for box in get_boxes(user, "#question canvas")}
    assert swiped_left < left - 50
    assert 0 <= get_boxes(user, "#prompt")[0]["x"] < 20

    for _ in range(4):
        tap_element(user, ZOOM_OUT)
    assert get_image_height(user) == heights[0]
    assert not user.find_elements("[aria-pressed=true]")
    assert user.find_element("#count").text.startswith("Question 1 ")


def test_answers_record_largest_height_after_zoom_rotation_and_pinch(
    user, open_study, analyse_study
):
    def answer_question():
        user.find_element("#choices button").click()
        user.find_element("#next").click()

    study = open_study("preference", PORTRAIT)
    fitted_height = get_image_height(user)
    assert fitted_height == 20
    answer_question()
    for selector in (ZOOM_IN, ZOOM_IN, ZOOM_OUT, ZOOM_OUT):
        tap_element(user, selector)
    answer_question()
    set_viewport(user.driver, *LANDSCAPE, is_phone=True)
    rotated_height = get_image_height(user)
    assert rotated_height > 2 * fitted_height
    wait_for_frame(user)
    set_viewport(user.driver, *PORTRAIT, is_phone=True)
    answer_question()
    send_touch(user, get_center(user, "#choices button"), [(-x, x) for x in range(40, 120, 15)])
    scale = user.driver.execute_script("return visualViewport.scale")
    pinched_height = scale * get_boxes(user, "#question canvas")[0]["height"]
    assert scale > 1.5 and not user.find_elements("[aria-pressed=true]")
    user.driver.execute_cdp_cmd("Emulation.setPageScaleFactor", {"pageScaleFactor": 1})
    answer_question()

    heights = [answer["display_height"] for answer in user.save_answers(study, "a.json")["answers"]]
    assert heights == [fitted_height, 52, rotated_height, round(pinched_height)]
    summary = analyse_study(study)["display_height"]
    assert (summary["min"], summary["max"], summary["answers"]) == (fitted_height, max(heights), 4)


@pytest.mark.slow
def test_zoom_lasts_across_questions_but_not_across_participants(user, open_study):
    open_study("preference", PORTRAIT)
    for selector in (ZOOM_IN, "#choices button", "#next"):
        tap_element(user, selector)
    assert (user.find_element("#count").text, get_image_height(user)) == ("Question 2 of 4", 36)
    user.start_new_session()
    user.find_element("#next").click()
    assert get_image_height(user) == 20


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["file", "storage"])
def test_session_without_display_heights_is_continued(user, open_study, analyse_study, origin):
    study = open_study("preference", PORTRAIT)
    user.send_keys("1\n2\n")
    saved = user.save_answers(study, "unfinished.json", "#save-unfinished")
    if origin == "file":
        for answer in saved["answers"]:
            del answer["display_height"]
        (path := study / "answers/unfinished.json").write_text(json.dumps(saved))
        user.open_page(study)
        user.load_file(path)
    else:
        user.driver.execute_script(
            """for (const [key, value] of Object.entries(localStorage))
                localStorage[key] = value.replaceAll(/,"display_height":\\d+/g, "")"""
        )
        user.reload_page()
        user.resume_session()
    user.send_keys("3\n1\n")
    answers = user.save_answers(study, "a.json")["answers"]
    assert [answer.get("display_height") for answer in answers] == [None, None, 20, 20]
    assert [answer["order"].index(*answer["chosen"]) for answer in answers] == [0, 1, 2, 0]
    assert analyse_study(study)["display_height"]["answers"] == 2
