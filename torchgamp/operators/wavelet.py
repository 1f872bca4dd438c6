"""Orthogonal wavelets."""

import torch
from torch import Tensor

from torchgamp._utils.grids import pixel_axes
from torchgamp._utils.tensors import constant
from torchgamp.operators.base import Shape
from torchgamp.operators.products import multiply
from torchgamp.operators.transforms import AxisTransform, Unitary

_SHORT = 512  # samples along an axis, up to which a dense product is faster than filtering


class Wavelet(Unitary):
    """The periodic wavelet transform, with the coarsest band first.

    It acts on the last `ndim` dimensions. By default, leading ones of up to 4 entries are channels.
    `name` is an orthogonal wavelet of PyWavelets. An axis of odd length passes its last sample
    on as a detail, so every size stays orthonormal. `Wavelet(shape).H` is the synthesis.
    """

    def __init__(
        self, shape: Shape, name: str = "db4", levels: int | None = None, ndim: int | None = None
    ) -> None:
        import pywt  # the `wavelets` extra

        super().__init__(shape)
        self.ndim = -pixel_axes(self.shape)[0] if ndim is None else ndim
        if not 1 <= self.ndim <= len(self.shape):
            raise ValueError(f"ndim must be from 1 to {len(self.shape)} for shape {self.shape}")
        self.axes = self.axes[-self.ndim :]
        wavelet, most = pywt.Wavelet(name), min(self.shape[-self.ndim :]).bit_length() - 1
        if not wavelet.orthogonal or name == "dmey":
            raise ValueError(f"name {name!r} is not orthogonal; use haar, dbN, symN or coifN")
        self.name, self.levels = name, max(1, most - 3) if levels is None else levels
        if not 1 <= self.levels <= most:
            raise ValueError(f"levels must be from 1 to {most} for shape {self.shape}")
        # Plain numbers, so that no cast of the module can round them.
        self.taps = tuple(zip(wavelet.rec_lo, wavelet.rec_hi, strict=True))

    def forward(self, x: Tensor) -> Tensor:
        return self._by_level(x, range(self.levels), inverse=False)

    def adjoint(self, y: Tensor) -> Tensor:
        return self._by_level(y, range(self.levels - 1, -1, -1), inverse=True)

    def bands(self) -> Tensor:
        """A label for each coefficient's sub-band, as `Groups` takes them."""
        labels = torch.zeros(self.shape, dtype=torch.long)
        for level in range(self.levels):
            corner = labels[self._corner(level)]
            corner.fill_(level << self.ndim)
            for bit, axis in enumerate(self.axes):
                size = corner.shape[axis]
                corner.narrow(axis, size // 2, size - size // 2).add_(1 << bit)
        return labels

    def _corner(self, level: int) -> tuple:
        return (..., *[slice(size >> level) for size in self.shape[-self.ndim :]])

    def _by_level(self, x: Tensor, levels: range, inverse: bool) -> Tensor:
        one_level = AxisTransform(_split, _merge, _SHORT, (self.taps,))
        along_axis = one_level.inverse if inverse else one_level.forward
        x = x.clone()
        for level in levels:
            corner = self._corner(level)
            x[corner] = self.along_each_axis(along_axis, x[corner].clone())
        return x


def _taps(taps: tuple, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor(taps, dtype=dtype, device=device)


def _split(taps: tuple, x: Tensor) -> Tensor:
    """One level along the last dimension: [approximation, detail, odd sample]."""
    even, length = x.shape[-1] // 2 * 2, len(taps)
    around = (torch.arange(even + length - 2, device=x.device) - (length // 2 - 1)) % even
    bands = _filtered(x, around, constant(_taps, x, taps))
    return torch.cat([bands[..., 0], bands[..., 1], x[..., even:]], -1)


def _merge(taps: tuple, y: Tensor) -> Tensor:
    """The adjoint, and so the inverse, of `_split`."""
    half, reach = y.shape[-1] // 2, len(taps) // 2
    around = (torch.arange(half + reach - 1, device=y.device) - (reach - 1)) % half
    woven = torch.stack([around, around + half], -1).flatten()
    phases = constant(_taps, y, taps).unflatten(0, (reach, 2)).flip(0).mT.flatten(0, 1)
    x = _filtered(y, woven, phases).flatten(-2)
    return torch.cat([x.roll(1 - reach, -1), y[..., 2 * half :]], -1)


def _filtered(x: Tensor, picks: Tensor, taps: Tensor) -> Tensor:
    """Every second window of x[..., picks], times both columns of `taps`."""
    padded = x.gather(-1, picks.expand(*x.shape[:-1], -1))
    return multiply(padded.unfold(-1, len(taps), 2).contiguous(), taps.mT)  # in one product
