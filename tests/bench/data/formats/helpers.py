"""Small sets on disk. Listing reads no image, so most image files are empty."""

from PIL import Image

from bench.data.directories import list_entries, list_images
from bench.data.writer_rule import use_writer_rule
from tests.helpers import render_line


def write_files(root, *empty_names, texts=None):
    for name, text in (dict.fromkeys(empty_names, "") | (texts or {})).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, "utf-8")
    return root


def list_labels(source, writer_from=None):
    """Return each image's (writer, text, split), sorted."""
    with use_writer_rule(writer_from):
        return sorted((entry.writer, entry.text, entry.split) for entry in list_entries(source))


def list_skipped(source):
    skipped = list_images(source, is_dataset=True)[0].skipped
    return {reason: names for reason, names in skipped.items() if names}


def write_alto_page(xml_path, image_path, texts, seed=0):
    page, lines = Image.new("L", (500, 80 * len(texts)), 255), []
    for index, text in enumerate(texts):
        page.paste(render_line(text or "untranscribed", seed), (10, 80 * index + 8))
        lines.append(
            f'<TextLine ID="l{index}" HPOS="5" VPOS="{80 * index + 4}" WIDTH="490" HEIGHT="72">'
            f'<String CONTENT="{text}"/></TextLine>'
        )
    for path in (xml_path, image_path):
        path.parent.mkdir(parents=True, exist_ok=True)
    page.save(image_path)
    xml_path.write_text(
        '<alto xmlns="http://www.loc.gov/standards/alto/ns-v4#"><Description>'
        "<MeasurementUnit>pixel</MeasurementUnit><sourceImageInformation>"
        f"<fileName>{image_path.name}</fileName></sourceImageInformation></Description><Layout>"
        f'<Page WIDTH="500" HEIGHT="{page.height}"><PrintSpace><TextBlock>{"".join(lines)}'
        "</TextBlock></PrintSpace></Page></Layout></alto>"
    )
