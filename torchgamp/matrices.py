"""Families of sensing matrices, each a function of (m, n, generator)."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Generator, Tensor

from torchgamp._utils.random import drawn

Family = Callable[[int, int, Generator], Tensor]


def gaussian(m: int, n: int, generator: Generator, dtype: torch.dtype = torch.float32) -> Tensor:
    """I.i.d. entries of variance 1/m."""
    return drawn(torch.randn, m, n, generator=generator, dtype=dtype) / math.sqrt(m)


def binary(m: int, n: int, generator: Generator, density: float = 0.5) -> Tensor:
    """I.i.d. entries in {0, 1}."""
    return (drawn(torch.rand, m, n, generator=generator) < density).float()


def sparse_binary(m: int, n: int, generator: Generator, ones: int = 8) -> Tensor:
    """`ones` ones in each column."""
    rows = drawn(torch.rand, m, n, generator=generator).argsort(0)[:ones]
    return torch.zeros(m, n).scatter_(0, rows, 1.0)


def conditioned(m: int, n: int, generator: Generator, condition: float) -> Tensor:
    """Random singular vectors, and singular values that fall geometrically by `condition`."""
    left, _, right = torch.linalg.svd(gaussian(m, n, generator).double(), full_matrices=False)
    values = condition ** -torch.linspace(0, 1, min(m, n)).double()
    return ((left * values / values.norm() * math.sqrt(n)) @ right).float()


def correlated(m: int, n: int, generator: Generator, correlation: float = 0.9) -> Tensor:
    """Each row is an AR(1) process, so neighbouring columns are alike."""
    return gaussian(m, n, generator) @ ar1_factor(n, correlation).T


def ar1_factor(size: int, correlation: float) -> Tensor:
    """The Cholesky factor of the covariance `correlation`^|i−j|, (size, size)."""
    index = torch.arange(size)
    return torch.linalg.cholesky(correlation ** (index[:, None] - index).abs().double()).float()


def dct(m: int, n: int, generator: Generator) -> Tensor:
    """Random rows of the orthonormal DCT-II."""
    rows = _rows(m, n, generator)[:, None].double()
    cosines = torch.cos(math.pi / n * rows * (torch.arange(n) + 0.5))
    return torch.nn.functional.normalize(cosines, dim=1).float()


def fourier(m: int, n: int, generator: Generator) -> Tensor:
    """Random rows of the unitary DFT."""
    return torch.fft.fft(torch.eye(n), norm="ortho")[_rows(m, n, generator)]


def hadamard(m: int, n: int, generator: Generator) -> Tensor:
    """Random rows of the first n columns of a Sylvester-Hadamard matrix."""
    matrix = torch.ones(1, 1)
    while len(matrix) < n:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix[_rows(m, len(matrix), generator), :n] / math.sqrt(m)


def convolution(m: int, n: int, generator: Generator) -> Tensor:
    """Random samples of a circular convolution with a Gaussian filter."""
    taps = drawn(torch.randn, n, generator=generator) / math.sqrt(m)
    return taps[(_rows(m, n, generator)[:, None] - torch.arange(n)) % n]


def overcomplete_dct(m: int, n: int, generator: Generator) -> Tensor:
    """A dictionary of n unit-norm cosines of length m. It is not random."""
    cosines = torch.cos(math.pi / n * (torch.arange(m)[:, None].double() + 0.5) * torch.arange(n))
    return torch.nn.functional.normalize(cosines, dim=0).float()


def _rows(m: int, n: int, generator: Generator) -> Tensor:
    return drawn(torch.randperm, n, generator=generator)[:m]


FAMILIES: dict[str, Family] = {
    "gaussian": gaussian,
    "complex_gaussian": partial(gaussian, dtype=torch.complex64),
    "binary": binary,
    "sparse_binary": sparse_binary,
    "condition_15": partial(conditioned, condition=15.0),
    "condition_100": partial(conditioned, condition=100.0),
    "condition_10000": partial(conditioned, condition=1e4),
    "correlated": correlated,
    "dct": dct,
    "fourier": fourier,
    "hadamard": hadamard,
    "convolution": convolution,
    "overcomplete_dct": overcomplete_dct,
}


def family(name: str) -> Family:
    """The family called `name`."""
    if name not in FAMILIES:
        raise ValueError(f"matrix must be one of {', '.join(FAMILIES)}; got {name!r}")
    return FAMILIES[name]
