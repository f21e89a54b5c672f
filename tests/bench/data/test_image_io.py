import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import EpsImagePlugin, Image

from bench.data.image_io import open_image
from bench.support.errors import InputError
from tests.corruption import flip_bit
from tests.helpers import render_line


def save_with_orientation(image, path, orientation=6):
    """Save `image` transformed so that the EXIF `orientation` restores it (EXIF 2.3, figure 12)."""
    inverses = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE"}
    inverses |= {6: "ROTATE_90", 7: "TRANSVERSE", 8: "ROTATE_270"}
    exif = Image.Exif()
    exif[0x0112] = orientation
    image.transpose(Image.Transpose[inverses[orientation]]).save(path, exif=exif, lossless=True)


def convert_to_16_bit(image, scale=257, dtype=np.uint16):
    return Image.fromarray((np.asarray(image, int) * scale).astype(dtype))


def save_16_bit_with_transparency(image, path):
    values = np.where(np.asarray(image) == 255, 1, np.asarray(convert_to_16_bit(image)))
    Image.fromarray(values.astype(np.uint16)).save(path, transparency=1)


def save_palette_with_transparency(image, path):
    indexed = image.convert("P")
    indexed.putpalette([*np.repeat(range(255), 3).tolist(), 255, 0, 255])
    indexed.save(path, transparency=255, optimize=False)


def save_as_alpha_mask(image, path):
    rgba = Image.new("RGBA", image.size, "black")
    rgba.putalpha(image.point(lambda gray: 255 - gray))
    rgba.save(path)


ENCODERS = {
    "rgb.png": lambda image, path: image.convert("RGB").save(path),
    "palette.png": lambda image, path: image.convert("P").save(path),
    "opaque.png": lambda image, path: image.convert("LA").save(path),
    "wide.png": lambda image, path: convert_to_16_bit(image).save(path),
    "wide.pgm": lambda image, path: convert_to_16_bit(image).save(path),
    "big-endian.tif": lambda image, path: convert_to_16_bit(image, dtype=">u2").save(path),
    "shifted.png": lambda image, path: convert_to_16_bit(image, 256).save(path),
    "unscaled.tif": lambda image, path: image.convert("I").save(path),
    "wide-transparent.png": save_16_bit_with_transparency,
    "palette-transparent.png": save_palette_with_transparency,
    "palette-transparent.gif": save_palette_with_transparency,
    "cmyk.tif": lambda image, path: image.convert("CMYK").save(path, compression="tiff_lzw"),
    "lossless.webp": lambda image, path: image.save(path, lossless=True),
    "misnamed.jpg": lambda image, path: image.save(path, "PNG"),
    "upper.TIFF": lambda image, path: image.save(path),
    "bitmap.bmp": lambda image, path: image.save(path),
    "alpha.png": save_as_alpha_mask,
    "rotated.png": save_with_orientation,
}


@pytest.mark.parametrize("name", ENCODERS)
def test_lossless_encodings_give_the_same_pixels(tmp_path, name):
    all_gray_levels = Image.fromarray(np.arange(256, dtype=np.uint8).reshape(8, 32))
    for image in (render_line(), all_gray_levels):
        ENCODERS[name](image, tmp_path / name)
        assert np.array_equal(open_image(tmp_path / name), image)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".webp"])
def test_exif_orientation_is_applied(tmp_path, suffix):
    for orientation in range(2, 9):
        save_with_orientation(render_line(), tmp_path / f"a{suffix}", orientation)
        assert np.array_equal(open_image(tmp_path / f"a{suffix}"), render_line())


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.png", {}), ("a.pbm", {}), ("a.bmp", {}), ("fax.tif", {"compression": "group4"})],
)
def test_one_bit_image_is_black_on_white(tmp_path, name, options):
    ink = render_line().convert("1", dither=Image.Dither.NONE)
    ink.save(tmp_path / name, **options)
    assert np.array_equal(open_image(tmp_path / name), 255 * np.asarray(ink))


def test_jpeg_orientation_is_applied(tmp_path):
    save_with_orientation(render_line().convert("RGB"), tmp_path / "photo.JPG")
    assert np.abs(np.asarray(open_image(tmp_path / "photo.JPG"), int) - render_line()).mean() < 3


@pytest.mark.parametrize(("scale", "dtype"), [(16, np.uint16), (-1, np.int32), (1, np.float32)])
def test_ambiguous_value_range_is_rejected(tmp_path, scale, dtype):
    convert_to_16_bit(render_line(), scale, dtype).save(tmp_path / "scan.tif")
    with pytest.raises(InputError, match="range is unclear"):
        open_image(tmp_path / "scan.tif")


def test_postscript_named_png_is_not_executed(tmp_path, monkeypatch):
    monkeypatch.setattr(EpsImagePlugin, "Ghostscript", lambda *_: pytest.fail("it was run"))
    render_line().save(tmp_path / "program.png", "EPS")
    with pytest.raises(InputError, match="none of PNG"):
        open_image(tmp_path / "program.png")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "a.webp"])
@given(position=st.integers(0, 300), noise=st.binary(min_size=1, max_size=4))
def test_corrupt_image_is_decoded_or_named_in_the_error(tmp_path_factory, name, position, noise):
    path = tmp_path_factory.getbasetemp() / name
    save_with_orientation(render_line("a"), path)
    content = path.read_bytes()
    path.write_bytes(content[:position] + noise + content[position + len(noise) :])
    try:
        assert open_image(path).mode in ("L", "RGB")
    except InputError as error:
        assert name in str(error)


def test_png_bit_flip_is_detected(tmp_path):
    render_line("a").save(tmp_path / "a.png")
    content = (tmp_path / "a.png").read_bytes()
    for position in range(len(content) - 200, len(content) - 12):
        (tmp_path / "a.png").write_bytes(flip_bit(content, position))
        with pytest.raises(InputError, match=r"a\.png"):
            open_image(tmp_path / "a.png")


def test_color_is_preserved(tmp_path):
    Image.new("RGB", (4, 4), "navy").save(tmp_path / "ink.png")
    assert open_image(tmp_path / "ink.png").mode == "RGB"


@pytest.mark.parametrize("kept_bytes", [0, 300])
def test_truncated_image_is_named_in_the_error(tmp_path, kept_bytes):
    path = tmp_path / "truncated.png"
    render_line().save(path)
    path.write_bytes(path.read_bytes()[:kept_bytes])
    with pytest.raises(InputError, match=r"truncated\.png"):
        open_image(path)


def test_image_over_the_pixel_limit_is_rejected(tmp_path):
    Image.new("1", (10_000, 5_001)).save(tmp_path / "huge.png")
    with pytest.raises(InputError, match="more than 50,000,000 pixels"):
        open_image(tmp_path / "huge.png")
