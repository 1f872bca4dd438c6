"""Pictures as a viewer shows them: upright, in grey or RGB, with the channels last."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from torchgamp._utils.reading.arrays import pick, read_arrays
from torchgamp._utils.reading.errors import reading

_LABELS = 128  # whole numbers that all stay below this look black, so nobody painted them
_FLIPS = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}  # by TIFF's orientation


def read_images(path: str | os.PathLike[str]) -> list[np.ndarray]:
    """Each page of a picture or a .npy file, in its own dtype."""
    path = Path(path)
    if path.suffix.lower() == ".npy":
        return [pick(read_arrays(path), None, str(path)).numpy()]
    with reading(path, "an image"):
        return _read_tiff(path) if path.suffix.lower() in (".tif", ".tiff") else _read_any(path)


def read_masks(path: str | os.PathLike[str]) -> list[np.ndarray]:
    """The same, with compression and soft edges undone: a picture is dark below half its peak."""
    pages = read_images(path)
    if Path(path).suffix.lower() == ".npy":
        return pages
    masks = []
    for page in map(np.atleast_3d, pages):
        has_alpha = page.shape[-1] in (2, 4)
        planes = [page[..., : page.shape[-1] - has_alpha].max(-1), *[page[..., -1]] * has_alpha]
        if has_alpha and not planes[1].all():  # the holes are cut out of any picture at all
            masks.append(np.dstack([planes[0] != 0, _bright(planes[1], path)]))
            continue
        masks.append(_bright(planes[0], path))
        if masks[-1].all() and (page != page[0, 0]).any():
            raise ValueError(
                f"{path} has colours but no black, so it marks no pixel as missing; make the "
                "missing ones black"
            )
    return masks


def _bright(levels: np.ndarray, path: object) -> np.ndarray:
    peak = levels.max()
    if not peak > 0 or (levels.dtype.kind != "f" and peak < _LABELS):
        return levels != 0
    share = levels / peak
    if np.count_nonzero(share >= 0.75) < np.count_nonzero(abs(share - 0.5) < 0.25):
        raise ValueError(
            f"{path} is more grey than white, so it does not show which pixels were measured; "
            "make those white and the missing ones black"
        )
    return share >= 0.5


def _read_any(path: Path) -> list[np.ndarray]:
    from PIL import Image, ImageSequence

    with Image.open(path) as file:
        # What follows the first frame of a camera's JPEG is a preview or a depth map.
        frames = [file] if file.format == "MPO" else ImageSequence.Iterator(file)
        return [_shown(frame) for frame in frames]


def _shown(frame: Any) -> np.ndarray:
    from PIL import ImageOps

    frame = ImageOps.exif_transpose(frame)
    if frame.mode in ("P", "PA", "CMYK", "YCbCr", "LAB", "HSV"):
        frame = frame.convert("RGBA" if frame.has_transparency_data else "RGB")
    return np.array(frame)


def _read_tiff(path: Path) -> list[np.ndarray]:
    """Pillow knows more colour models, and tifffile more kinds of sample."""
    from tifffile import PHOTOMETRIC, TiffFile

    with TiffFile(path) as file:
        pages = [page.aspage() for page in file.pages]
        if any(page.photometric > PHOTOMETRIC.RGB for page in pages):
            return _read_any(path)
        return [_samples(page) for page in pages if not page.is_reduced or page is pages[0]]


def _samples(page: Any) -> np.ndarray:
    pixels, orientation = page.asarray(), int(page.tags.valueof("Orientation", 1))
    if "S" in page.axes:
        pixels = np.moveaxis(pixels, page.axes.index("S"), -1)
    if page.photometric == 0 and pixels.dtype.kind in "bu":  # zero is white
        pixels = pixels ^ np.array(2**page.bitspersample - 1).astype(pixels.dtype)
    pixels = pixels.swapaxes(0, 1) if orientation > 4 else pixels
    return np.flip(pixels, _FLIPS.get(orientation, ())).copy()
