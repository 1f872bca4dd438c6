"""`torchgamp inpaint`."""

from pathlib import Path

import imageio.v3 as iio
import numpy as np

from torchgamp import inpaint
from torchgamp._utils.arrays import read_image
from torchgamp._utils.files import atomic_path
from torchgamp._utils.progress import PATIENT
from torchgamp.cli.options import call, check_output

_EXACT = (".npy", ".tif", ".tiff")


def main(argv: list[str]) -> None:
    call(run, "inpaint", argv)


def run(image: str, *, mask: str, out: str, uncertainty: str | None = None) -> None:
    """Fill in the missing pixels of an image.

    Args:
        image: a PNG, TIFF or .npy file, grey or colour.
        mask: a file of the same size, non-zero at the measured pixels.
        out: the result. A .npy file keeps the values' scale, and a picture their type too.
        uncertainty: a .npy or TIFF file for the expected error of each pixel.
    """
    check_output(out, "--out", (".png", *_EXACT), image, mask)
    check_output(uncertainty, "--uncertainty", _EXACT, image, mask, out)
    pixels = read_image(image)
    result = inpaint(pixels, read_image(mask), uncertainty is not None, PATIENT)
    _write(_stored_like(result.image.numpy(), pixels.dtype, Path(out).suffix.lower()), out)
    if uncertainty is not None and result.deviation is not None:
        _write(result.deviation.numpy(), uncertainty)


def _stored_like(values: np.ndarray, dtype: np.dtype, suffix: str) -> np.ndarray:
    if suffix == ".npy" or (dtype.kind == "f" and suffix != ".png"):
        return values
    if (suffix == ".png" and dtype not in (np.uint8, np.uint16)) or dtype.kind == "b":
        # PNG has no scale of its own. [0, 1] is the usual one; anything else is stretched to fit.
        low, high = (
            (0, 1)
            if values.min() > -0.5 and 0.1 < values.max() < 1.5
            else (values.min(), values.max())
        )
        dtype = np.dtype(np.uint16 if values.ndim == 2 else np.uint8)
        values = (values - low) / ((high - low) or 1) * np.iinfo(dtype).max
    elif suffix == ".png" and dtype == np.uint16 and values.ndim == 3:
        raise ValueError("--out cannot hold 16-bit colour as PNG; use .tif or .npy")
    return values.round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def _write(values: np.ndarray, path: str) -> None:
    with atomic_path(path) as scratch:
        if scratch.suffix.lower() == ".npy":
            with scratch.open("wb") as file:
                np.save(file, values)
        else:
            iio.imwrite(scratch, values)
    print(f"Saved {path}")
