"""Constellations and MIMO channels."""

import math

import torch
from torch import Generator, Tensor

from torchgamp._utils.numerics import mean_abs2
from torchgamp._utils.random import drawn, normal_like
from torchgamp.matrices import ar1_factor
from torchgamp.operators.products import multiply
from torchgamp.problems.signals import Synthetic


def qam(order: int) -> Tensor:
    """The points of a square constellation with a mean power of 1, (order,)."""
    side = math.isqrt(max(order, 0))
    if side < 2 or side * side != order:
        raise ValueError(f"order must be a square such as 4, 16 or 64, not {order}")
    levels = torch.arange(1.0 - side, side, 2)
    points = (levels[:, None] + 1j * levels).flatten()
    return points / mean_abs2(points).sqrt()


def mimo(
    points: Tensor,
    m: int,
    n: int,
    batch: int = 1,
    correlation: float = 0.0,
    snr_db: float = 20.0,
    generator: Generator | None = None,
) -> Synthetic:
    """Vectors of n `points`, each through a Rayleigh channel of its own, so A is (batch, m, n).

    Antennas i and j have the correlation `correlation`^|i−j|, on both sides.
    """
    if min(m, n) < 1 or not 0 <= correlation < 1:
        raise ValueError(
            f"m and n must be at least 1, and correlation in [0, 1), not {m}, {n} and {correlation}"
        )
    generator = generator or torch.default_generator
    A = drawn(torch.randn, batch, m, n, generator=generator, dtype=torch.complex64) / math.sqrt(m)
    A = A.to(points.device)
    A = ar1_factor(m, correlation).to(A) @ A @ ar1_factor(n, correlation).to(A).T
    x = points[drawn(torch.randint, len(points), (batch, n), generator=generator).to(points.device)]
    z = multiply(x, A)
    noise_var = mean_abs2(points) * n / m * 10 ** (-snr_db / 10)
    y = z + noise_var.sqrt() * normal_like(z, generator)
    return Synthetic(y, A, x, noise_var.expand(batch))
