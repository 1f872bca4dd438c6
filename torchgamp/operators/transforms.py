"""The orthonormal Fourier and cosine transforms, whole or subsampled."""

import math
from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchgamp._utils.random import drawn
from torchgamp._utils.tensors import can_inspect, constant, on_each_part
from torchgamp.operators.base import Operator, Shape
from torchgamp.operators.masks import Signs, Subsample
from torchgamp.operators.products import multiply


class AxisTransform(NamedTuple):
    """A real orthonormal map of the last dimension, by a fast algorithm or as a matrix.

    On a short axis, one dense product is up to three times as fast as the algorithm's many steps.
    """

    fast: Callable[..., Tensor]  # of the `arguments` and x
    fast_inverse: Callable[..., Tensor]
    short: int  # samples, up to which the matrix wins
    arguments: tuple = ()

    def forward(self, x: Tensor) -> Tensor:
        if not self._by_matrix(x):
            return self.fast(*self.arguments, x)
        return multiply(x, constant(_of_unit_vectors, x, self, x.shape[-1]), adjoint=True)

    def inverse(self, y: Tensor) -> Tensor:
        if not self._by_matrix(y):
            return self.fast_inverse(*self.arguments, y)
        return multiply(y, constant(_of_unit_vectors, y, self, y.shape[-1]))

    def _by_matrix(self, x: Tensor) -> bool:
        return can_inspect(x) and x.shape[-1] <= self.short  # a traced call could not keep it


def _of_unit_vectors(
    transform: AxisTransform, size: int, dtype: torch.dtype, device: torch.device
) -> Tensor:
    units = torch.eye(size, dtype=torch.float64, device="cpu")
    return transform.fast(*transform.arguments, units).to(device, dtype)


class Unitary(Operator):
    """A change of basis that keeps the signal's shape."""

    orthonormal_rows = True

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape, shape)
        self.shape = self.in_shape
        self.axes = tuple(range(-len(self.shape), 0))

    def along_each_axis(self, transform: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """Apply a real `transform` of the last dimension along every axis of the signal."""
        if x.is_complex():
            return on_each_part(lambda parts: self.along_each_axis(transform, parts), x)
        for _ in self.axes:
            x = transform(x).movedim(-1, self.axes[0])
        return x


class Fourier(Unitary):
    """The DFT over all of `shape`, with frequency zero first."""

    is_complex = True

    def forward(self, x: Tensor) -> Tensor:
        return torch.fft.fftn(x, dim=self.axes, norm="ortho")

    def adjoint(self, y: Tensor) -> Tensor:
        return torch.fft.ifftn(y, dim=self.axes, norm="ortho")


class DCT(Unitary):
    """The DCT-II over all of `shape`. `DCT(shape).H` turns coefficients into a signal."""

    def forward(self, x: Tensor) -> Tensor:
        return self.along_each_axis(_COSINES.forward, x)

    def adjoint(self, y: Tensor) -> Tensor:
        return self.along_each_axis(_COSINES.inverse, y)


def subsampled_dct(shape: Shape, keep: Any, signs: bool = False, seed: int = 0) -> Operator:
    """Some DCT coefficients of x, after random sign flips if `signs`.

    `keep` is a boolean mask, flat indices, or how many coefficients to draw at random.
    """
    return _subsampled(DCT(shape), keep, signs, seed)


def subsampled_fourier(shape: Shape, keep: Any, signs: bool = False, seed: int = 0) -> Operator:
    """As `subsampled_dct`, with the DFT."""
    return _subsampled(Fourier(shape), keep, signs, seed)


def _subsampled(transform: Unitary, keep: Any, signs: bool, seed: int) -> Operator:
    generator = torch.Generator().manual_seed(seed)
    if isinstance(keep, Integral):
        if not 0 < int(keep) <= transform.n:
            raise ValueError(f"keep must be from 1 to {transform.n}, not {keep}")
        keep = drawn(torch.randperm, transform.n, generator=generator)[: int(keep)].sort().values
    picks = Subsample(keep, transform.shape)
    if not signs:
        return picks @ transform
    return picks @ transform @ Signs.random(transform.shape, generator).to(picks.keep.device)


def _dct(x: Tensor) -> Tensor:
    """Makhoul's method: one real FFT of the same length."""
    n = x.shape[-1]
    shuffled = torch.cat([x[..., ::2], x[..., 1::2].flip(-1)], -1)
    turned = torch.fft.rfft(shuffled) * constant(_twiddles, x, n, 1)
    return torch.cat([turned.real, -turned.imag[..., 1 : (n + 1) // 2].flip(-1)], -1)


def _inverse_dct(y: Tensor) -> Tensor:
    n, half = y.shape[-1], y.shape[-1] // 2
    imag = torch.cat([torch.zeros_like(y[..., :1]), -y[..., n - half :].flip(-1)], -1)
    shuffled = torch.fft.irfft(
        torch.complex(y[..., : half + 1], imag) * constant(_twiddles, y, n, -1), n
    )
    x = torch.empty_like(shuffled)
    x[..., ::2], x[..., 1::2] = shuffled[..., : n - half], shuffled[..., n - half :].flip(-1)
    return x


def _twiddles(n: int, power: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    k = torch.arange(n // 2 + 1, dtype=dtype, device=device)
    return torch.polar(((1 + k.sign()) / n) ** (power / 2), k * (-power * math.pi / (2 * n)))


_COSINES = AxisTransform(_dct, _inverse_dct, short=256)
