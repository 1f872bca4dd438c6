"""Random sampling patterns and blurs for images."""

import math

import numpy as np
import torch
from torch import Tensor

Rng = np.random.Generator


def variable_density(shape: tuple[int, ...], acceleration: float, power: float, rng: Rng) -> Tensor:
    """A k-space mask whose density falls with that `power` of the frequency."""
    radius = np.sqrt(
        sum(np.meshgrid(*[(np.arange(n) / n - 0.5) ** 2 for n in shape], indexing="ij"))
    )
    scores = rng.random(shape) * (radius + 1e-9) ** power
    return torch.from_numpy(scores <= np.quantile(scores, 1 / acceleration))


def gaussian_kernel(sigma: float) -> Tensor:
    taps = torch.exp(
        -0.5 * (torch.arange(-math.ceil(4 * sigma), math.ceil(4 * sigma) + 1) / sigma) ** 2
    )
    return torch.outer(taps, taps) / taps.sum() ** 2


def motion_kernel(length: int, rng: Rng) -> Tensor:
    """The trace of a shaking camera."""
    heading = rng.uniform(0, 2 * math.pi) + 0.15 * rng.normal(size=8 * length).cumsum()
    path = np.stack([np.cos(heading), np.sin(heading)], 1).cumsum(0) / 8
    counts = np.histogramdd(path - path.mean(0), [np.arange(-length, length + 2) - 0.5] * 2)[0]
    return torch.from_numpy(counts / counts.sum()).float()


def k_space(size: int, rng: Rng, most: float) -> Tensor:
    if rng.random() < 0.3:
        return variable_density((size,), rng.uniform(2.5, 4.5), 1.5, rng).expand(size, -1)
    return variable_density((size, size), rng.uniform(4, most), rng.uniform(1.2, 3), rng)


def random_kernel(rng: Rng) -> Tensor:
    if rng.random() < 0.6:
        return gaussian_kernel(rng.uniform(0.8, 2.5))
    return motion_kernel(int(rng.integers(5, 14)), rng)


def holes(size: int, rng: Rng) -> Tensor:
    mask = np.ones((size, size), dtype=bool)
    for top, left, height, width in rng.integers([0, 0, 2, 2], [size, size, 20, 30], (6, 4)):
        mask[top : top + height, left : left + width] = False
    return torch.from_numpy(mask)
