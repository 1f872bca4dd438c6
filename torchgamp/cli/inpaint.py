"""`torchgamp inpaint`."""

import itertools
from pathlib import Path

import numpy as np
from PIL import Image
from tifffile import TiffWriter

from torchgamp import inpaint
from torchgamp._utils.files import atomic_path
from torchgamp._utils.progress import PATIENT
from torchgamp._utils.reading import read_images, read_masks
from torchgamp.cli.options import call, check_output
from torchgamp.imaging.image import Method

_EXACT = (".npy", ".tif", ".tiff")


def main(argv: list[str]) -> None:
    call(run, "inpaint", argv)


def run(
    image: str, *, mask: str, out: str, uncertainty: str | None = None, prior: Method = "best"
) -> None:
    """Fill in the missing pixels of an image.

    Args:
        image: a picture or a .npy file, grey or colour. Each page is filled on its own.
        mask: a file of the same size, white or non-zero at the measured pixels.
        out: the result. A .npy file keeps the values' scale, and a picture their type too.
        uncertainty: a .npy or TIFF file for the expected error of each pixel.
        prior: "dct" is fast, the "denoiser" suits photographs, and "best" tries both.
    """
    check_output(out, "--out", (".png", *_EXACT), image, mask)
    check_output(uncertainty, "--uncertainty", _EXACT, image, mask, out)
    pages, suffix = read_images(image), Path(out).suffix.lower()
    masks = pages if Path(mask) == Path(image) else read_masks(mask)
    if len(masks) not in (1, len(pages)):
        raise ValueError(
            f"--mask has {len(masks)} pages and {image} has {len(pages)}; give one mask for all "
            "pages, or one for each"
        )
    if len(pages) > 1 and suffix == ".png":
        raise ValueError(f"{image} has {len(pages)} pages, which PNG cannot hold; use --out X.tif")
    if len(masks) == 1 and len(sizes := {page.shape[:2] for page in pages}) > 1:
        raise ValueError(
            f"the pages of {image} differ in size, {sorted(sizes)}; give a mask for each"
        )
    filled, deviations = [], []
    for page, measured in zip(pages, itertools.cycle(masks)):
        result = inpaint(page, measured, uncertainty is not None, PATIENT, prior)
        if np.ptp(result.image.numpy(), (0, 1)).max() == 0 < np.nanstd(page, (0, 1)).max():
            raise ValueError(
                "the measured pixels are all alike and the missing ones are not, so --mask looks "
                "inverted; a viewer must show it opaque and white where pixels were measured"
            )
        filled.append(_stored_like(result.image.numpy(), page.dtype, suffix))
        deviations += [] if result.deviation is None else [result.deviation.numpy()]
    _write(filled, out)
    if uncertainty is not None:
        _write(deviations, uncertainty)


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


def _write(pages: list[np.ndarray], path: str) -> None:
    with atomic_path(path) as scratch:
        if scratch.suffix.lower() == ".npy":
            with scratch.open("wb") as file:
                np.save(file, np.stack(pages) if len(pages) > 1 else pages[0])
        elif scratch.suffix.lower() == ".png":
            Image.fromarray(pages[0].squeeze(2) if pages[0].shape[2:] == (1,) else pages[0]).save(
                scratch
            )
        else:
            with TiffWriter(scratch) as tiff:
                for page in pages:
                    colours = "rgb" if page.shape[2:] in ((3,), (4,)) else "minisblack"
                    layout = "contig" if page.shape[2:] > (1,) else None
                    tiff.write(page, photometric=colours, planarconfig=layout, metadata=None)
    print(f"Saved {path}")
