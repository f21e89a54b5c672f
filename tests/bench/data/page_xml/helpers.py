"""Synthetic pages, and their XML in either format."""

import re
from xml.sax.saxutils import escape, quoteattr

import numpy as np
from PIL import Image

from bench.data.page_xml import cut_pages
from tests.helpers import render_line

PAGE_SIZE = (400, 300)
TEXTS = ("the quick fox", "a test line")


def format_points(points):
    return " ".join(f"{x:g},{y:g}" for x, y in points)


def make_box(left, top, right, bottom):
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)], float)


def wrap_page(body, image_name="p.png", size=PAGE_SIZE, version="2019-07-15", region=""):
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n'
        f'<PcGts xmlns="http://schema.primaresearch.org/PAGE/gts/pagecontent/{version}">\n'
        f'<Page imageFilename={quoteattr(image_name)} imageWidth="{size[0]}" '
        f'imageHeight="{size[1]}"><TextRegion {region}>{body}</TextRegion></Page></PcGts>'
    )


def wrap_alto(body, image_name="p.png", size=PAGE_SIZE, version=4, unit="pixel", block=""):
    dimensions = f'WIDTH="{size[0]}" HEIGHT="{size[1]}"' if size else ""
    return (
        f'<alto xmlns="http://www.loc.gov/standards/alto/ns-v{version}#"><Description>'
        f"<MeasurementUnit>{unit}</MeasurementUnit><sourceImageInformation><fileName>"
        f"{escape(image_name)}</fileName></sourceImageInformation></Description><Layout>"
        f"<Page {dimensions}><PrintSpace><TextBlock {block}>{body}</TextBlock></PrintSpace>"
        "</Page></Layout></alto>"
    )


def format_page_line(polygon, text="text", baseline=(), line_id="l"):
    return (
        f'<TextLine id={quoteattr(line_id)}><Coords points="{format_points(polygon)}"/>'
        f'<Baseline points="{format_points(baseline)}"/>'
        f"<TextEquiv><Unicode>{escape(text)}</Unicode></TextEquiv></TextLine>"
    )


def format_alto_line(polygon, text="text", baseline=(), line_id="l"):
    return (
        f'<TextLine ID={quoteattr(line_id)} BASELINE="{format_points(baseline)}"><Shape><Polygon '
        f'POINTS="{format_points(polygon)}"/></Shape><String CONTENT={quoteattr(text)}/></TextLine>'
    )


def render_page(texts=TEXTS, seed=0):
    """Return a page, and the inclusive box of each line."""
    page, boxes = Image.new("L", (PAGE_SIZE[0], max(PAGE_SIZE[1], 150 + 70 * len(texts))), 255), []
    for index, text in enumerate(texts):
        line, top = render_line(re.sub("[^a-z ]", "", text.lower()), seed), 10 + 70 * index
        line = line.resize((min(line.width, 360), 60))
        page.paste(line, (10, top))
        boxes.append(make_box(10, top, 9 + line.width, top + 59))
    return page, boxes


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def write_page(xml_path, image_path, texts=TEXTS, seed=0, image_name=None, is_alto=False):
    """Write a page's XML and, unless `image_path` is None, its image. Return `xml_path`."""
    page, boxes = render_page(texts, seed)
    if image_path:
        image_path.parent.mkdir(parents=True, exist_ok=True)
        page.save(image_path)
    wrap, format_line = (wrap_alto, format_alto_line) if is_alto else (wrap_page, format_page_line)
    lines = enumerate(zip(boxes, texts, strict=True))
    body = "".join(format_line(box, text, line_id=f"l{index}") for index, (box, text) in lines)
    image_name = f"{xml_path.stem}.png" if image_name is None else image_name
    return write_file(xml_path, wrap(body, image_name, page.size))


def load_cut_pixels(xml_path):
    return [np.asarray(line.entry.load_image()) for line in cut_pages([xml_path]).lines]
