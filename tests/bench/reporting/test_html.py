# ruff: noqa: F811

import pytest
from selenium.webdriver import Keys

from bench.evaluation.registry import get_metric
from bench.reporting.report import write_report
from tests.bench.browser import browser, get_console_errors, set_viewport  # noqa: F401
from tests.bench.reporting.results_builder import LATEX_SPECIALS, ResultsBuilder

HTML_SPECIALS = "<img src=x onerror=alert(1)>"
LONG_LABEL = "long_" * 30
TABLE_1 = "#diffbrush-table1"


@pytest.fixture(scope="module")
def page_path(tmp_path_factory):
    results = ResultsBuilder(tmp_path_factory.mktemp("page") / "results")
    for label, hwd, score in ((LATEX_SPECIALS, 10, 3), ("b", 9, 1), (HTML_SPECIALS, 100, 2)):
        scores = {"hwd": hwd, "is": score}
        results.add_record("elsewhere", scores=scores, label=label, warnings=[label])
    results.add_record("unranked", scores={"hwd": 1, "is": 9}, options={"plan": "other"})
    path = results.add_record("c", scores={"fid": 1, "spacing": 1}, log={"path": "log.csv"})
    path.with_name("log.csv").write_text("phase,step,loss\nfirst,1,2\nfirst,2,-1\n")
    results.add_record("font", scores={"hwd": 50, "is": 1.5})
    results.add_record("real", scores={"hwd": 0.5, "is": 8})
    scores = dict.fromkeys(("hwd", "cer", "wer", "fid", "is", "gs"), 222.5)
    results.add_record("elsewhere", "demo", scores, label=LONG_LABEL)
    write_report(results.build_report(), results.path / "report")
    return (results.path / "report/report.html").rename(results.path.parent / "alone.html")


@pytest.fixture
def find_elements(browser, page_path):
    set_viewport(browser, 1280, 500)
    browser.get(page_path.as_uri())
    yield lambda selector: browser.find_elements("css selector", selector)
    assert get_console_errors(browser) == []


def get_heading(find_elements, table, title):
    buttons = find_elements(f"{table} .columns button")
    return next(button for button in buttons if button.text.startswith(title))


def get_row_names(browser, table):
    """Return the names in each <tbody>, without their footnote markers."""
    script = """return [...document.querySelectorAll(arguments[0])].map((body) =>
        [...body.querySelectorAll("[scope=row]")].map((cell) => cell.firstChild.textContent.trim()))
    """
    return browser.execute_script(script, f"{table} tbody")


def is_uncovered(browser, element):
    """Return whether the center of `element` is in the window, with nothing on top of it."""
    script = """const { x, y, width, height } = arguments[0].getBoundingClientRect();
        return arguments[0].contains(document.elementFromPoint(x + width / 2, y + height / 2))"""
    return browser.execute_script(script, element)


def test_page_is_self_contained(find_elements):
    assert [image.get_property("naturalWidth") > 0 for image in find_elements("img")] == [True] * 3
    assert not find_elements("[src]:not([src^='data:']), [href]:not([href^='#'], [href^='data:'])")
    assert all(find_elements(link.get_dom_attribute("href")) for link in find_elements("nav a"))


@pytest.mark.parametrize(
    ("title", "best_first", "keys"),
    [
        ("HWD", ["b", LATEX_SPECIALS, HTML_SPECIALS], None),
        ("IS", [LATEX_SPECIALS, HTML_SPECIALS, "b"], Keys.ENTER),
        ("IS", [LATEX_SPECIALS, HTML_SPECIALS, "b"], Keys.SPACE),
    ],
    ids=["click", "enter", "space"],
)
def test_heading_sorts_best_first_within_each_kind_of_row(
    browser, find_elements, title, best_first, keys
):
    heading, original = get_heading(find_elements, TABLE_1, title), get_row_names(browser, TABLE_1)
    orders = []
    for _ in range(3):
        heading.send_keys(keys) if keys else heading.click()
        orders.append(get_row_names(browser, TABLE_1))
    (published, measured, controls, *_), (_, reversed_measured, reversed_controls, *_), _ = orders
    assert published[0] == "DiffBrush"
    assert measured == [*best_first, "unranked", "c"]
    assert reversed_measured == [*best_first[::-1], "unranked", "c"]
    assert (controls, reversed_controls) == (["real", "font"], ["font", "real"])
    assert all([*map(sorted, order)] == [*map(sorted, original)] for order in orders)
    assert orders[2] == original


def test_cell_shows_interval_and_real_data_baseline(find_elements):
    cell = find_elements("#scores-style td[data-value='100']")[0]
    assert cell.text.split("\n") == ["100.00", "[99.99, 100.01]", "50.00 / 200.00"]


def test_page_explains_metrics_and_labels_controls_and_synthetic_data(find_elements):
    terms, definitions = (find_elements(f"{TABLE_1} {tag}") for tag in ("dt", "dd"))
    glossary = {term.text: text.text for term, text in zip(terms, definitions, strict=True)}
    assert [*glossary] == ["Shot", "HWD", "CER", "WER", "FID", "IS", "GS"]
    assert glossary["HWD"] == f"{get_metric('hwd').description} Lower is better."
    assert glossary["IS"].endswith("Higher is better.")
    cells = find_elements(f"{TABLE_1} th:has(.badge)")
    badges = {cell.text[:4]: cell.find_element("css selector", ".badge").text for cell in cells}
    assert badges == {"font": "control", "real": "control", "Demo": "synthetic"}


def test_table_1_fits_1280_pixels_with_long_name_and_intervals(browser, find_elements):
    (table,), (container,) = (find_elements(f"{TABLE_1} {s}") for s in ("table", ".scroll"))
    assert LONG_LABEL in table.text
    assert table.rect["width"] <= container.rect["width"]
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 1280


@pytest.mark.parametrize(("width", "is_phone"), [(1280, False), (800, False), (360, True)])
def test_headings_and_row_names_stay_in_view(browser, find_elements, width, is_phone):
    set_viewport(browser, width, 500, is_phone=is_phone)
    row_name = find_elements(f"{TABLE_1} .control [scope=row]")[0]
    script = """arguments[0].scrollIntoView({ block: "center" });
        arguments[0].closest(".scroll").scrollLeft = 9999;
        requestAnimationFrame(() => setTimeout(arguments[1]))"""
    browser.execute_async_script(script, row_name)
    assert not is_uncovered(browser, find_elements(f"{TABLE_1} h3")[0])
    (block_heading,) = find_elements(f"{TABLE_1} .published + .measured:has(+ .control) .block div")
    headings = [get_heading(find_elements, TABLE_1, title) for title in ("Method", "GS")]
    assert all(is_uncovered(browser, element) for element in (*headings, block_heading, row_name))
    assert browser.execute_script("return document.documentElement.scrollWidth") <= width
