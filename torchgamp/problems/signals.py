"""Seeded synthetic problems. Everything is drawn on the CPU, so a seed means one problem."""

import math
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchgamp._utils.numerics import mean_abs2
from torchgamp._utils.random import normal_like, uniform_like
from torchgamp.matrices import gaussian
from torchgamp.operators.products import multiply

Profile = Literal["paper", "flat", "two_bumps", "decay", "block"]
Supports = Literal["exact", "bernoulli"]


class Synthetic(NamedTuple):
    y: Tensor  # (batch, m)
    A: Tensor  # (m, n)
    x: Tensor  # (batch, n)
    noise_var: Tensor  # (batch,)


def generator_for(*keys: int) -> torch.Generator:
    """A generator whose stream depends on every key and on nothing else."""
    return torch.Generator().manual_seed(int(np.random.SeedSequence(keys).generate_state(1)[0]))


def paper_weights(n: int) -> Tensor:
    """Equation (9): a Gaussian bump, (n,)."""
    return torch.exp(-25 * (torch.arange(n) / n - 0.5).square())


def profile_weights(profile: Profile, n: int) -> Tensor:
    """Named weights, (n,): the paper's, all ones, or other shapes for testing."""
    t = torch.arange(n) / n
    shapes = {
        "paper": paper_weights(n),
        "flat": torch.ones(n),
        "two_bumps": torch.exp(-100 * torch.minimum((t - 0.25).abs(), (t - 0.75).abs()) ** 2),
        "decay": torch.exp(-4 * t),
        "block": torch.where((t >= 0.3) & (t < 0.6), 1.0, 0.05),
    }
    if profile not in shapes:
        raise ValueError(f"profile must be one of {list(shapes)}, not {profile!r}")
    return shapes[profile]


def inclusion_probabilities(weights: Tensor, density: float, supports: Supports) -> Tensor:
    """How likely each entry is to be non-zero, with a mean of `density`.

    That is min(1, c·w) for "bernoulli" supports, and close to 1 − exp(−c·w) for "exact" ones.
    """
    w = weights.numpy(force=True).astype(np.float64)
    if density > (w > 0).mean():
        raise ValueError(
            f"density {density:g} needs more entries than have a non-zero weight; lower it"
        )
    low, high = -60.0, 60.0
    for _ in range(50):
        middle = (low + high) / 2
        rate = math.exp(middle) * w
        p = -np.expm1(-rate) if supports == "exact" else np.minimum(1, rate)
        low, high = (middle, high) if p.mean() < density else (low, middle)
    return torch.from_numpy(p).to(weights)


def sparse_signals(
    p: Tensor, batch: int, generator: torch.Generator, dtype: torch.dtype = torch.float32
) -> Tensor:
    """(batch, n) signals whose entry j is N(0, 1) with probability p[j], and else zero."""
    like = p.new_empty(batch, len(p), dtype=dtype)
    return (uniform_like(like, generator) < p) * normal_like(like, generator)


def exactly_sparse_signal(weights: Tensor, k: int, generator: torch.Generator) -> Tensor:
    """(n,) with k N(0, 1) entries, drawn without replacement in proportion to `weights`."""
    x = torch.zeros(len(weights), device=weights.device)
    entries = torch.multinomial(weights.cpu(), k, generator=generator)
    x[entries] = normal_like(x[:k], generator)
    return x


def add_noise(z: Tensor, snr_db: float, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """z (..., m) plus white noise at `snr_db` below each row, and that noise's variance (...)."""
    noise_var = mean_abs2(z) * 10 ** (-snr_db / 10)
    return z + noise_var.sqrt() * normal_like(z, generator), noise_var.squeeze(-1)


def synthetic(
    m: int,
    p: Tensor,
    batch: int = 1,
    snr_db: float = 40.0,
    seed: int = 0,
    dtype: torch.dtype = torch.float32,
) -> Synthetic:
    """Bernoulli-Gauss signals with probabilities p (n,), seen through one Gaussian matrix."""
    generator = generator_for(seed)
    A = gaussian(m, len(p), generator, dtype).to(p.device)
    x = sparse_signals(p, batch, generator, dtype)
    y, noise_var = add_noise(multiply(x, A), snr_db, generator)
    return Synthetic(y, A, x, noise_var)


def support_oracle(y: Tensor, A: Tensor, x: Tensor, noise_var: Tensor | float) -> Tensor:
    """The linear MMSE estimate of one signal x (n,), given its support and mean energy."""
    dtype = torch.promote_types(A.dtype, torch.float64)
    x, y, noise_var = (torch.as_tensor(value).to(A.device) for value in (x, y, noise_var))
    active = x != 0
    columns, target = A[:, active].to(dtype), y.to(dtype)
    gram, back, ridge = columns.mH @ columns, columns.mH @ target, noise_var / mean_abs2(x[active])
    if A.is_complex() and not x.is_complex():
        gram, back, ridge = gram.real, back.real, ridge / 2
    estimate = torch.zeros_like(x)
    identity = torch.eye(len(gram), device=A.device)
    estimate[active] = torch.linalg.solve(gram + ridge * identity, back).to(x.dtype)
    return estimate
