"""`torchgamp inpaint` on pictures as people save them."""

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageFilter

from torchgamp._utils.reading import read_images, read_masks
from torchgamp.cli import main

ROWS, COLUMNS = np.indices((24, 40))
RGB = np.dstack([8 * ROWS, 6 * COLUMNS, 3 * (ROWS + COLUMNS)]).astype(np.uint8)
DEEP = RGB * np.uint16(257)
MASK = (abs(ROWS - 9) > 4) | (abs(COLUMNS - 14) > 6)
PAINTED = Image.fromarray(MASK * np.uint8(255))
PALETTE = Image.fromarray(RGB).quantize()


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def turned(path, orientation, undo):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(RGB).transpose(undo).save(path, exif=exif, quality=100, subsampling=0)


TURNS = {
    2: Image.FLIP_LEFT_RIGHT,
    3: Image.ROTATE_180,
    4: Image.FLIP_TOP_BOTTOM,
    5: Image.TRANSPOSE,
    6: Image.ROTATE_90,
    7: Image.TRANSVERSE,
    8: Image.ROTATE_270,
}
# What writes the file, and what it shows.
IMAGES = {
    "lzw.tif": (lambda p: Image.fromarray(RGB).save(p, compression="tiff_lzw"), RGB),
    "deep.tif": (lambda p: tifffile.imwrite(p, DEEP, compression="lzw", predictor=True), DEEP),
    "jpeg.tif": (lambda p: Image.fromarray(RGB).save(p, compression="jpeg", quality=98), RGB),
    "ycbcr.tif": (lambda p: tifffile.imwrite(p, RGB, compression="jpeg", subsampling=(1, 1)), RGB),
    "palette.tif": (PALETTE.save, np.array(PALETTE.convert("RGB"))),
    "palette.png": (PALETTE.save, np.array(PALETTE.convert("RGB"))),
    "cmyk.tif": (Image.fromarray(RGB).convert("CMYK").save, RGB),
    "planar.tif": (
        lambda p: tifffile.imwrite(
            p, np.moveaxis(DEEP, -1, 0), photometric="rgb", planarconfig="separate"
        ),
        DEEP,
    ),
    "negative.tif": (
        lambda p: tifffile.imwrite(p, 255 - RGB[..., 0], photometric="miniswhite"),
        RGB[..., 0],
    ),
    "turned.jpg": (lambda p: turned(p, 6, TURNS[6]), RGB),
}


@pytest.mark.parametrize("name", IMAGES)
def test_an_image_is_read_as_a_viewer_shows_it(name):
    write, shown = IMAGES[name]
    write(name)
    (pixels,) = read_images(name)
    assert pixels.dtype == shown.dtype
    np.testing.assert_allclose(pixels * 1.0, shown, atol=4)


@pytest.mark.parametrize("orientation", TURNS)
def test_each_orientation_of_a_tiff(orientation):
    stored = np.array(Image.fromarray(RGB).transpose(TURNS[orientation]))
    tifffile.imwrite("a.tif", stored, extratags=[(0x0112, "H", 1, orientation)])
    np.testing.assert_array_equal(read_images("a.tif")[0], RGB)


MASKS = {
    "lossy.jpg": lambda p: PAINTED.save(p, quality=60),
    "red.jpg": lambda p: Image.fromarray(np.uint8(MASK[..., None] * [255, 0, 0])).save(
        p, subsampling=0
    ),
    "soft.png": PAINTED.filter(ImageFilter.GaussianBlur(0.6)).save,
    "ones.png": Image.fromarray(np.uint8(MASK)).save,
    "labels.png": Image.fromarray(np.uint8(MASK * (1 + ROWS))).save,
    "fax.tif": lambda p: PAINTED.convert("1").save(p, compression="group4"),
    "negative.tif": lambda p: tifffile.imwrite(p, ~MASK, photometric="miniswhite"),
}


@pytest.mark.parametrize("name", MASKS)
def test_a_mask_means_what_it_shows(name):
    MASKS[name](name)
    np.testing.assert_array_equal(read_masks(name)[0], MASK)


@pytest.mark.parametrize(
    ("pixels", "message"),
    [
        (np.where(ROWS, 128, 255), "more grey than white"),
        (np.where(MASK[..., None], 255, [255, 0, 0]), "no pixel as missing"),
    ],
)
def test_a_mask_that_could_mean_anything_is_refused(pixels, message):
    Image.fromarray(np.uint8(pixels)).save("mask.png")
    with pytest.raises(ValueError, match=message):
        read_masks("mask.png")


def test_an_inverted_mask_is_refused(capsys):
    np.save("in.npy", RGB * MASK[..., None])
    tifffile.imwrite("mask.tif", MASK, photometric="miniswhite")
    assert main(["inpaint", "in.npy", "--mask=mask.tif", "--out=out.npy"]) == 1
    assert "inverted" in capsys.readouterr().err


def test_every_page_is_filled(capsys):
    pages = np.stack([RGB[..., 0], RGB[..., 1], RGB[..., 2], RGB[..., 0] // 2, RGB[..., 1] // 2])
    tifffile.imwrite("in.tif", pages * MASK)
    PAINTED.save("mask.jpg")
    command = ["inpaint", "in.tif", "--mask=mask.jpg"]
    assert main([*command, "--out=out.tif"]) == 0
    np.testing.assert_allclose(tifffile.imread("out.tif") * 1.0, pages, atol=15)
    assert main([*command, "--out=out.png"]) == 1
    assert "5 pages" in capsys.readouterr().err
