"""Grey pictures from files, folders and scikit-image, and random crops of them."""

from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import interpolate

from torchgamp._utils.reading import read_images

_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".npy", ".pgm", ".png", ".tif", ".tiff", ".webp"}
_SCALES = (0.7, 0.5, 0.35)


def listed(names: list[str] | str) -> list[str]:
    """`names`, with each folder replaced by the pictures anywhere inside it."""
    found = []
    for name in [names] if isinstance(names, str) else names:
        inside = sorted(Path(name).rglob("[!.]*")) if Path(name).is_dir() else None
        own = (
            [name] if inside is None else [str(p) for p in inside if p.suffix.lower() in _SUFFIXES]
        )
        if not own:
            raise ValueError(f"the folder {name} holds no pictures; add PNG, JPEG or TIFF files")
        found += own
    return found


def grey(name: str, least: int) -> np.ndarray:
    """A file, or a sample of scikit-image, as (H, W) with values up to 1."""
    if Path(name).suffix:
        pixels = read_images(name)[0]
    else:
        from skimage import data  # the `experiments` extra

        if name not in dir(data):
            raise ValueError(f"image {name!r} is no file, folder or sample of scikit-image")
        pixels = getattr(data, name)()
    if pixels.ndim not in (2, 3) or min(pixels.shape[:2]) < least or not np.isfinite(pixels).all():
        raise ValueError(
            f"image {name} has shape {pixels.shape}, but must be a picture of finite values and at "
            f"least {least} pixels a side; remove it, or lower the size"
        )
    whole = pixels.dtype.kind in "iu"
    planes = np.atleast_3d(pixels / (np.iinfo(pixels.dtype).max if whole else max(1, pixels.max())))
    return planes[..., : 3 if planes.shape[-1] > 2 else 1].mean(-1).astype(np.float32)


def at_several_scales(picture: np.ndarray, least: int) -> list[np.ndarray]:
    """`picture`, and smaller copies that are still `least` pixels a side."""
    planes = torch.from_numpy(picture)[None, None]
    return [picture] + [
        interpolate(planes, scale_factor=scale, mode="bicubic", antialias=True)[0, 0].numpy()
        for scale in _SCALES
        if scale * min(picture.shape) >= least
    ]


def random_crop(picture: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """(size, size), turned and mirrored at random."""
    top, left = (rng.integers(length - size + 1) for length in picture.shape)
    crop = np.rot90(picture[top : top + size, left : left + size], int(rng.integers(4)))
    return crop[:: rng.choice([1, -1])]
