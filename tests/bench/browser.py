"""Headless Chromium, for the tests of pages. Import the fixture `browser`."""

import os
import shutil

import pytest
from selenium import webdriver

_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=1280,900",
)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    """A Selenium driver, for `file:` pages. Downloads go to the directory `.downloads`."""
    chromium_path, driver_path = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium_path and driver_path):
        pytest.skip("chromium and chromedriver are not on the PATH")
    options, downloads = webdriver.ChromeOptions(), tmp_path_factory.mktemp("downloads")
    options.binary_location = chromium_path
    for flag in _FLAGS:
        options.add_argument(flag)
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # Chromium refuses to run its sandbox as root.
        options.add_argument("--no-sandbox")
    options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "localhost,127.0.0.1")  # The driver listens there.
        with webdriver.Chrome(options, webdriver.ChromeService(driver_path)) as driver:
            driver.downloads = downloads
            yield driver


def set_viewport(browser, width, height, *, is_phone=False):
    """Emulate a screen of that size in CSS pixels. A phone has touch input and a dense display."""
    metrics = {"width": width, "height": height, "mobile": is_phone}
    metrics["deviceScaleFactor"] = 2 if is_phone else 1
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    browser.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": is_phone})


def get_console_errors(browser):
    """Return the errors that pages have logged since the last call."""
    return [entry["message"] for entry in browser.get_log("browser") if entry["level"] == "SEVERE"]
