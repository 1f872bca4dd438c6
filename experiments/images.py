"""Inpainting from 25% of the pixels, beside biharmonic inpainting and SPGL1."""

import numpy as np
import scipy.fft
from jsonargparse import auto_cli
from scipy.sparse.linalg import LinearOperator
from skimage import data, restoration, transform, util

import torchgamp as tg
from experiments import peers
from experiments.report import header, row

BUNDLED = """astronaut brick camera cell checkerboard chelsea clock coffee coins colorwheel grass
gravel horse hubble_deep_field immunohistochemistry logo microaneurysms moon page retina rocket
shepp_logan_phantom text"""


def sample(name: str) -> np.ndarray:
    """Grey, in [0, 1], and averaged down to about 256 pixels a side."""
    image = np.atleast_3d(util.img_as_float(getattr(data, name)()))[..., :3].mean(-1)
    factor = max(1, round(max(image.shape) / 256))
    height, width = (size - size % factor for size in image.shape)
    return transform.downscale_local_mean(image[:height, :width], factor)


def psnr(estimate: np.ndarray, image: np.ndarray) -> float:
    return float(-10 * np.log10(np.mean((estimate - image) ** 2)))


def ours(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return tg.inpaint(image * mask, mask).image.numpy()


def best(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return tg.inpaint(image * mask, mask, prior="best").image.numpy()


def biharmonic(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return restoration.inpaint_biharmonic(image * mask, ~mask)


def spgl1(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    def synthesis(x: np.ndarray) -> np.ndarray:
        return scipy.fft.idctn(x.reshape(image.shape), norm="ortho")

    def analysis(y: np.ndarray) -> np.ndarray:
        filled = np.zeros(image.shape)
        filled[mask] = y
        return scipy.fft.dctn(filled, norm="ortho").ravel()

    A = LinearOperator(
        (mask.sum(), image.size), lambda x: synthesis(x)[mask], analysis, dtype=float
    )
    return synthesis(peers.basis_pursuit(image[mask], A))


def main(extra: str | None = None, seed: int = 2000) -> None:
    """Print PSNR in dB. `extra` is a .npy image of your own, in [0, 1]."""
    images = {name: sample(name) for name in BUNDLED.split()}
    images |= {} if extra is None else {"extra": np.load(extra).astype(float)}
    header("Image", "best", "dct", "Biharmonic", "SPGL1")
    table = []
    for name, image in images.items():
        mask = np.random.default_rng(seed).random(image.shape) < 0.25
        table.append(
            [psnr(method(image, mask), image) for method in (best, ours, biharmonic, spgl1)]
        )
        row(name, *table[-1])
    gains = np.array(table)[:, :1] - np.array(table)[:, 1:]
    for label, summary in {"Least": np.min, "Median": np.median, "Mean": np.mean}.items():
        row(f"**{label} gain**", "", *(f"{gain:+.2f}" for gain in summary(gains, axis=0)))


if __name__ == "__main__":
    auto_cli(main)
