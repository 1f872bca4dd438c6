"""Problems on which message passing tends to fail. The tests run them too."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from torchgamp.matrices import FAMILIES, Family, gaussian
from torchgamp.problems import Synthetic, add_noise, generator_for

Amplitudes = Callable[[int, Generator], Tensor]


def normal(n: int, generator: Generator) -> Tensor:
    return torch.randn(n, generator=generator)


def complex_normal(n: int, generator: Generator) -> Tensor:
    return torch.randn(n, generator=generator, dtype=torch.complex64)


def student(n: int, generator: Generator) -> Tensor:
    """Student's t with two degrees of freedom, whose variance is infinite."""
    return normal(n, generator) / complex_normal(n, generator).abs()


def with_zeros(m: int, n: int, generator: Generator) -> Tensor:
    A = gaussian(m + 20, n, generator)
    A[m:], A[:, 0] = 0, 0
    return A


def with_duplicates(m: int, n: int, generator: Generator) -> Tensor:
    A = gaussian(m - 50, n, generator)
    return torch.cat([A, A[:50]])


def uneven_columns(m: int, n: int, generator: Generator) -> Tensor:
    return gaussian(m, n, generator) * 100 ** torch.rand(n, generator=generator)


@dataclass(frozen=True)
class Case:
    matrix: Family = gaussian
    amplitudes: Amplitudes = normal
    m: int = 250
    n: int = 500
    density: float = 0.1  # 0 stands for a single non-zero
    snr_db: float = 40
    x_scale: float = 1
    outliers: float = 0
    solvable: bool = True

    def draw(self, seed: int) -> Synthetic:
        """One signal, without a batch dimension."""
        generator = generator_for(seed)
        A = self.matrix(self.m, self.n, generator)
        chance = torch.rand(self.n, generator=generator)
        active = chance < self.density if self.density else chance == chance.min()
        x = self.x_scale * self.amplitudes(self.n, generator) * (active & A.any(0))
        y, noise_var = add_noise(A @ x.to(A.dtype), self.snr_db, generator)
        if self.outliers:
            hit = torch.rand(len(y), generator=generator) < self.outliers
            y = y + hit * 10 * y.std() * normal(len(y), generator)
        return Synthetic(y, A, x, noise_var)


CASES = {
    "i.i.d.": Case(),
    "y × 1e12": Case(x_scale=1e12),
    "y × 1e-12": Case(x_scale=1e-12),
    "A × 1e12": Case(lambda m, n, g: 1e12 * gaussian(m, n, g), x_scale=1e-12),
    "A × 1e-12": Case(lambda m, n, g: 1e-12 * gaussian(m, n, g), x_scale=1e12),
    "zero rows and a zero column": Case(with_zeros),
    "entries in {0, 1}": Case(FAMILIES["binary"]),
    "mean 10× the deviation": Case(lambda m, n, g: gaussian(m, n, g) + 10 / math.sqrt(m)),
    "condition number 15": Case(FAMILIES["condition_15"]),
    "condition number 100": Case(FAMILIES["condition_100"]),
    "condition number 1e4": Case(FAMILIES["condition_10000"]),
    "AR(1) columns, 0.9": Case(FAMILIES["correlated"]),
    "column norms spread 100×": Case(uneven_columns),
    "50 duplicated rows": Case(with_duplicates, m=300),
    "m = 600": Case(m=600),
    "noiseless float32": Case(snr_db=math.inf),
    "complex": Case(FAMILIES["complex_gaussian"], complex_normal),
    "complex A, real x": Case(FAMILIES["complex_gaussian"]),
    "DCT rows": Case(FAMILIES["dct"]),
    "Fourier rows, real x": Case(FAMILIES["fourier"], m=125),
    "Fourier rows, complex x": Case(FAMILIES["fourier"], complex_normal),
    "Hadamard rows": Case(FAMILIES["hadamard"], m=256, n=512),
    "random convolution": Case(FAMILIES["convolution"]),
    "sparse binary": Case(FAMILIES["sparse_binary"]),
    "2× overcomplete DCT": Case(FAMILIES["overcomplete_dct"]),
    "±1 signal": Case(amplitudes=lambda n, g: normal(n, g).sign()),
    "all-ones signal": Case(amplitudes=lambda n, g: torch.ones(n)),
    "heavy-tailed signal": Case(amplitudes=student),
    "a single non-zero": Case(density=0),
    "too few measurements": Case(m=60, solvable=False),
    "just past the transition": Case(density=0.36, solvable=False),
    "dense x": Case(density=1, solvable=False),
    "dense x, condition number 100": Case(FAMILIES["condition_100"], density=1, solvable=False),
    "dense x, DCT rows": Case(FAMILIES["dct"], density=1, solvable=False),
    "too few AR(1) measurements": Case(FAMILIES["correlated"], m=100, solvable=False),
    "5% outliers taken for AWGN": Case(outliers=0.05, solvable=False),
}
