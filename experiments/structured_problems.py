"""Seeded problems with structure, and the usual peers for them."""

import numpy as np
import torch
from scipy.linalg.blas import zgerc
from threadpoolctl import threadpool_limits
from torch import Generator, Tensor

from torchgamp._utils.numerics import abs2


def normal(generator: Generator, *shape: int) -> Tensor:
    return torch.randn(shape, generator=generator, dtype=torch.complex64)


def runs(n: int, k: int, length: float, generator: Generator) -> Tensor:
    """(n,) with k normal entries in runs of about geometric `length`."""
    count = max(1, round(k / length))

    def split(total: int, parts: int) -> Tensor:
        cuts = (1 + torch.randperm(total - 1, generator=generator)[: parts - 1]).sort().values
        return torch.cat([cuts, torch.tensor([total])]).diff(prepend=torch.tensor([0]))

    sizes = torch.zeros(2 * count + 1, dtype=torch.long)
    sizes[::2], sizes[1::2] = split(n - k, count + 1), split(k, count)
    active = (torch.arange(len(sizes)) % 2).repeat_interleave(sizes)
    return active * torch.randn(n, generator=generator)


def activity(
    active: int, low_db: float, high_db: float, generator: Generator
) -> tuple[Tensor, ...]:
    """y, A and x for 1000 devices, 100 pilot symbols, 64 antennas and unit noise."""
    A = torch.nn.functional.normalize(normal(generator, 100, 1000), dim=0)
    snr_db = low_db + (high_db - low_db) * torch.rand(1000, generator=generator)
    sizes = 10 ** (snr_db / 20) * (torch.randperm(1000, generator=generator) < active)
    x = normal(generator, 64, 1000) * sizes
    return x @ A.T + normal(generator, 64, 100), A, x


def directions(generator: Generator) -> tuple[Tensor, ...]:
    """y, A and x for 16 sensors, a 1° grid, 3 sources within ±60° and 20 snapshots."""
    sines = torch.arange(-90.0, 91).deg2rad().sin()
    A = torch.exp(1j * torch.pi * torch.arange(16)[:, None] * sines)
    x = torch.zeros(20, 181, dtype=torch.complex64)
    x[:, 30 + torch.randperm(121, generator=generator)[:3]] = normal(generator, 20, 3)
    return x @ A.T + 0.1 * normal(generator, 20, 16), A, x


def equal_error_rate(scores: Tensor, active: Tensor) -> float:
    """At the threshold where the shares of misses and of false alarms are closest."""
    hits = active[scores.argsort(descending=True, stable=True)].double()
    missed, false = 1 - hits.cumsum(0) / hits.sum(), (1 - hits).cumsum(0) / (1 - hits).sum()
    return torch.maximum(missed, false).min().item()


def aligned(estimate: Tensor, x: Tensor) -> Tensor:
    """`estimate` with the sign or phase that is closest to x."""
    return estimate * (estimate.conj() * x).sum(-1, keepdim=True).sgn()


@threadpool_limits.wrap(limits=1, user_api="blas")  # threads only slow products this small
def covariance_ml(y: Tensor, A: Tensor, noise_var: float, sweeps: int = 10) -> Tensor:
    """Each device's power, by coordinate descent on the likelihood of y's covariance."""
    samples, columns = y.numpy().astype(complex), A.T.numpy().astype(complex)
    covariance = samples.T @ samples.conj() / len(samples)
    inverse = np.asfortranarray(np.eye(len(A), dtype=complex) / noise_var)
    powers, order = np.zeros(len(columns)), np.random.default_rng(0)
    for j in np.concatenate([order.permutation(len(columns)) for _ in range(sweeps)]):
        whitened = inverse @ columns[j]
        gain, seen = (
            np.vdot(columns[j], whitened).real,
            np.vdot(whitened, covariance @ whitened).real,
        )
        if step := max((seen - gain) / gain**2, -powers[j]):
            powers[j] += step
            inverse = zgerc(-step / (1 + step * gain), whitened, whitened, a=inverse, overwrite_a=1)
    return torch.from_numpy(powers)


def multiple_sbl(y: Tensor, A: Tensor, noise_var: float, iterations: int = 300) -> Tensor:
    """Sparse Bayesian learning for several vectors, with MacKay's update."""
    y, A = y.cdouble(), A.cdouble()
    powers = torch.full((A.shape[1],), 1 / A.shape[1], dtype=torch.float64)
    for _ in range(iterations):
        whitened = torch.linalg.solve((A * powers) @ A.mH + noise_var * torch.eye(len(A)), A).conj()
        back = y @ whitened
        x, powers = back * powers, powers * abs2(back).mean(0) / (whitened * A).sum(0).real
    return x


def expectation_propagation(y: Tensor, A: Tensor, noise_var: float, levels: Tensor) -> Tensor:
    """Ten iterations on the real and imaginary parts (Céspedes and others), for the whole batch."""
    H = torch.cat([torch.cat([A.real, -A.imag], -1), torch.cat([A.imag, A.real], -1)], -2).double()
    parts, levels = torch.cat([y.real, y.imag], -1).double(), levels.double()
    gram, back = (H.mT @ t / (noise_var / 2) for t in (H, parts[..., None]))
    shift = torch.zeros_like(back[..., 0])
    precision = shift + 1 / levels.square().mean()
    for _ in range(10):
        covariance = torch.linalg.inv(gram + precision.diag_embed())
        mean, var = (covariance @ (back + shift[..., None]))[..., 0], covariance.diagonal(0, 1, 2)
        r_var = (var / (1 - var * precision)).clamp_min(1e-9)
        r = r_var * (mean / var - shift)
        chances = (-((r[..., None] - levels) ** 2) / (2 * r_var[..., None])).softmax(-1)
        x = chances @ levels
        x_var = (chances @ levels**2 - x * x).clamp_min(5e-7)
        share = 0.2 * (x_var < r_var).double()
        precision = precision.lerp(1 / x_var - 1 / r_var, share)
        shift = shift.lerp(x / x_var - r / r_var, share)
    return torch.complex(*x.float().chunk(2, -1))
