"""The style, panel layout and file output that all matplotlib figures share."""

import io
import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from bench.reporting.plots.fallback_font import use_fallback_font
from bench.support.files import write_atomically

FIGURE_WIDTH, LABEL_WIDTH = 9.0, 2.7
"""In inches. `LABEL_WIDTH` is the left margin that holds row labels."""
MUTED_COLOR = "#7b8794"
_RC_PARAMS = {
    "font.size": 7,
    "text.parse_math": False,  # Labels are user input and may contain "$".
    "axes.titlesize": 8.5,  # Not bold: subsetting each font dominates the time to write a PDF.
    "axes.titlelocation": "left",
    "axes.titley": 1,  # Automatic title placement would measure every tick label.
    "axes.grid": True,
    "axes.axisbelow": True,
    **{f"axes.spines.{side}": False for side in ("left", "right", "top", "bottom")},
    "grid.color": "#e3e7eb",
    "xtick.bottom": False,
    "ytick.left": False,
    "legend.frameon": False,
    "legend.fontsize": 6.5,
    "pdf.fonttype": 42,  # Publishers reject Type 3 fonts.
    "svg.fonttype": "none",
    "svg.hashsalt": "htgbench",
}


@contextmanager
def use_plot_style() -> Iterator[None]:
    """Override the user's matplotlibrc, so that equal inputs give equal bytes."""
    logging.getLogger("fontTools").setLevel(logging.ERROR)
    with matplotlib.style.context(["default", _RC_PARAMS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # A browser has fallback fonts.
        yield


def create_panels(
    panel_count: int, column_count: int, *, height: float, left: float, gap: float
) -> Figure:
    """Return a figure whose axes are in row-major order, with room for titles and tick labels.

    `height` is that of one axes, `left` the figure's left margin, and `gap` the space to the right
    of each axes, all in inches. Fixed positions avoid measuring the tick labels.
    """
    top, row_stride, column_stride = 0.4, height + 0.85, (FIGURE_WIDTH - left) / column_count
    width = column_stride - gap
    figure_height = row_stride * math.ceil(panel_count / column_count)
    figure = Figure((FIGURE_WIDTH, figure_height))
    for index in range(panel_count):
        row, column = divmod(index, column_count)
        x = (left + column * column_stride) / FIGURE_WIDTH
        y = 1 - (top + row * row_stride + height) / figure_height
        axes = figure.add_axes((x, y, width / FIGURE_WIDTH, height / figure_height))
        axes.xaxis.set_label_coords(0.5, -0.22 / height)
        axes.yaxis.set_label_coords(-0.56 / width, 0.5)
    return figure


@use_plot_style()
def truncate_label(label: str, max_width: float = 25) -> str:
    """Drop unprintable characters, and elide the middle of a label wider than `max_width` em.

    The default fits `LABEL_WIDTH`.
    """
    label = text = "".join(filter(str.isprintable, label))
    length, font = len(label), FontProperties(size=1)
    while length > 3:
        width, _, _ = text_to_path.get_text_width_height_descent(text, font, ismath=False)
        if width <= max_width:
            break
        length = max(3, int(length * max_width / width))
        text = f"{label[: length - length // 3 - 1]}…{label[-(length // 3) :]}"
    return text


@use_plot_style()
def render_svg(figure: Figure) -> bytes:
    """Return an SVG whose text is drawn with the browser's fonts."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()


@use_plot_style()
def save_figure(figure: Figure, path: Path, *, fit_labels: bool = False) -> None:
    """Write a PDF or PNG. `fit_labels` resizes it to its labels, which takes a second draw."""
    metadata = {"CreationDate": None} if path.suffix == ".pdf" else None
    # matplotlib 3.11 would subset the font a second time for ligatures, such as "ff".
    for text in figure.findobj(lambda artist: hasattr(artist, "set_fontfeatures")):
        text.set(fontfeatures=["-liga"])
    bounding_box = "tight" if fit_labels else None
    with write_atomically(path) as temporary_path, use_fallback_font(figure):
        figure.savefig(temporary_path, dpi=200, metadata=metadata, bbox_inches=bounding_box)
