"""A scripted participant. It identifies stimuli by their pixels, without the key."""

import base64
import io
import json
from functools import cache

import numpy as np
import pytest
from PIL import Image
from selenium.webdriver import ActionChains
from selenium.webdriver.support.wait import WebDriverWait

from bench.data.image_io import open_image
from metrics.preprocessing.ink import crop_to_ink
from tests.bench.browser import get_console_errors


def create_thumbnail(image):
    return np.asarray(crop_to_ink(image).resize((96, 16), Image.Resampling.BOX), float)


@cache
def load_thumbnails(sets):
    return {path: create_thumbnail(open_image(path)) for path in sets.rglob("*.png")}


class Participant:
    def __init__(self, driver, sets):
        self.driver, self.sets = driver, sets

    def open_page(self, study):
        self.driver.get((study / "page.html").as_uri())
        self.driver.execute_script("localStorage.clear()")
        self.reload_page()

    def reload_page(self):
        self.driver.refresh()
        self.wait_until(lambda: self.find_element("#next").text)

    def wait_until(self, condition):
        return WebDriverWait(self.driver, 30, 0.02).until(lambda _: condition())

    def find_element(self, selector):
        return self.driver.find_element("css selector", selector)

    def find_elements(self, selector):
        return self.driver.find_elements("css selector", selector)

    def send_keys(self, *keys):
        ActionChains(self.driver).send_keys(*keys).perform()

    def get_image_urls(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((c) => c.toDataURL())"
        return self.driver.execute_script(script, f"{selector} canvas")

    def classify_images(self, selector):
        """Return the set of each image's nearest neighbor among the input files."""
        thumbnails, sources = load_thumbnails(self.sets), []
        for url in self.get_image_urls(selector):
            query = create_thumbnail(Image.open(io.BytesIO(base64.b64decode(url.split(",")[1]))))
            nearest = min(thumbnails, key=lambda path: np.abs(thumbnails[path] - query).sum())
            sources.append(nearest.parts[-3])
        return sources

    def save_answers(self, study, name, button="#next"):
        self.find_element(button).click()
        (file,) = self.wait_until(lambda: list(self.driver.downloads.glob("*.json")))
        self.wait_until(lambda: file.stat().st_size)
        self.download_name = file.name
        return json.loads(file.replace(study / "answers" / name).read_text(encoding="utf-8"))

    def start_new_session(self):
        self.find_element("#restart").click()

    def resume_session(self, index=0):
        self.find_elements("#open-sessions .resume")[index].click()

    def get_open_sessions(self):
        """Return each listed session's name and answer count, without its time."""
        return [row.text.split(",")[0] for row in self.find_elements("#open-sessions li > span")]

    def load_file(self, path):
        self.find_element("#load").send_keys(str(path))
        self.wait_until(lambda: not self.find_element("#load").get_property("value"))


@pytest.fixture
def user(browser, sets):
    yield Participant(browser, sets)
    assert not get_console_errors(browser)
