"""The operators that measure training images."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from torchgamp.operators import DCT, MRI, Blocks, Convolution, Mask, Operator, subsampled_dct
from torchgamp.problems import imaging

Kind = Literal["blocks", "pixels", "mri", "blur", "noise", "mixed"]
Rng = np.random.Generator


def operator_of(kind: str, size: int, ratio: float, rng: Rng) -> Operator:
    """For "pixels", "mri", "blur" or "noise"."""
    shape = (size, size)
    if kind == "mri":
        return MRI(imaging.variable_density(shape, 1 / ratio, 2, rng))
    if kind == "blur":
        return Convolution(imaging.gaussian_kernel(1.5), shape)
    return Mask(rng.random(shape) < (ratio if kind == "pixels" else 1))


def any_operator(size: int, rng: Rng) -> tuple[Operator, float]:
    """One of many kinds, and a signal-to-noise ratio in dB. Half of them are random matrices."""
    shape, ratio, kind = (size, size), 0.04 * 12.5 ** rng.random() ** 0.7, rng.random()
    snr_db = rng.uniform(20, 55)
    quiet = snr_db if rng.random() < 0.35 else 80
    if kind < 0.47:
        pixels = min(size, int(rng.choice([16, 22, 33, 33, 33]))) ** 2
        matrix = torch.tensor(rng.normal(size=(round(ratio * pixels) + 1, pixels)) / pixels**0.5)
        return Blocks(matrix.float(), shape), quiet
    if kind < 0.52:
        return subsampled_dct(shape, rng.random(shape) < ratio, signs=True), quiet
    if kind < 0.67:
        return MRI(imaging.k_space(size, rng, 10)), snr_db
    if kind < 0.8:
        return Convolution(imaging.random_kernel(rng), shape), snr_db
    if kind < 0.87:  # low frequencies, as a learned matrix or a single-pixel camera takes them
        scores = rng.uniform(0.7, 1, shape) * np.hypot(*np.indices(shape))
        return Mask(scores <= np.quantile(scores, ratio + 0.05)) @ DCT(shape), snr_db + 10
    mask = imaging.holes(size, rng) if kind > 0.97 else rng.random(shape) < ratio + 0.06
    return Mask(mask), quiet


def with_smooth_phase(x: Tensor, rng: Rng) -> Tensor:
    """Complex images like the real ones x, (batch, H, W)."""
    corners = torch.tensor(0.7 * rng.random() * rng.normal(size=(len(x), 1, 3, 3))).to(x)
    return torch.polar(x, interpolate(corners, x.shape[1:], mode="bicubic")[:, 0])
