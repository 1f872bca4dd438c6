"""Cartesian MRI, with one coil or several."""

import math
from typing import Any

import torch
from torch import Tensor

from torchgamp._utils.grids import filtered
from torchgamp._utils.numerics import abs2
from torchgamp._utils.tensors import (
    Stored,
    as_tensor,
    at_once,
    can_inspect,
    constant,
    match_precision,
)
from torchgamp.operators.base import Operator

_ENTRIES_AT_ONCE = 2**20  # of the coils' images, which then stay in cache


class MRI(Operator):
    """Centred, orthonormal k-space. y is ignored where `mask` is zero.

    `mask` has the image's shape, (H, W) or (D, H, W). With `maps` of the coils' sensitivities,
    (coils, H, W), y is (coils, H, W), and the image is taken to be zero where every map is.
    Further leading dimensions of `maps` are a batch, such as slices.
    """

    is_complex = True

    def __init__(self, mask: Any, maps: Any = None) -> None:
        mask = as_tensor(mask, "mask")
        maps = None if maps is None else as_tensor(maps, "maps")
        mask = mask if mask.is_floating_point() or mask.is_complex() else mask != 0
        if maps is not None:
            mask = _fitted(mask, maps)
        elif 1 in mask.shape[-2:]:
            raise ValueError(
                f"mask has shape {tuple(mask.shape)}, but without maps it must have the image's; "
                "pass mask.expand(H, W)"
            )
        shape, lead = mask.shape, (() if maps is None else maps.shape[: -mask.ndim])
        super().__init__(shape, (*lead[-1:], *shape))
        self.axes, self.batch_shape = tuple(range(-mask.ndim, 0)), tuple(lead[:-1])
        self.sampled_axes, self.coil_axis = self.axes, -mask.ndim - 1
        self.mask, self.coils = Stored(mask), None if maps is None else Stored(maps)

    def arguments(self) -> dict[str, Any]:
        """What rebuilds this operator."""
        return {"mask": self.mask, "maps": self.coils}

    def forward(self, x: Tensor) -> Tensor:
        before, after = self._phases(x)
        x, maps = x * before, self._maps(x)
        x = x if maps is None else x.unsqueeze(self.coil_axis) * maps
        return torch.fft.fftn(x, dim=self.axes, norm="ortho").mul_(after * self._mask(x))

    def adjoint(self, y: Tensor) -> Tensor:
        (before, after), maps = self._phases(y), self._maps(y)
        x = torch.fft.ifftn(y * (after * self._mask(y)).conj(), dim=self.axes, norm="ortho")
        return (x if maps is None else x.mul_(maps.conj()).sum(self.coil_axis)) * before.conj()

    def gram(self, x: Tensor) -> Tensor:
        (before, _), maps = self._phases(x), self._maps(x)
        x, weights = x.unflatten(-1, self.in_shape) * before, abs2(self._mask(x))
        if maps is None:
            total = filtered(x, weights, self.sampled_axes)
        else:
            x, total = x.unsqueeze(self.coil_axis), torch.zeros_like(x)
            for some in maps.split(
                max(1, at_once(_ENTRIES_AT_ONCE, x) // x.numel()), self.coil_axis
            ):
                images = filtered(x * some, weights, self.sampled_axes)
                total = total + images.mul_(some.conj()).sum(self.coil_axis)
        return (total * before.conj()).flatten(self.axes[0])

    def ready_for(self, like: Tensor) -> Operator:
        """If whole lines are sampled, the transforms along them cancel in `gram`."""
        mask = self.mask()
        rows = mask.reshape(-1, self.in_shape[-1])
        lines = can_inspect(mask) and not mask.requires_grad and bool((rows == rows[0]).all())
        self.sampled_axes = self.axes[-1:] if lines else self.axes
        return self

    def row_gains(self, like: Tensor) -> Tensor | None:
        return abs2(self._mask(like)).reshape(1, -1) if self.coils is None else None

    def column_gains(self, like: Tensor) -> Tensor:
        share, maps = abs2(self._mask(like)).mean().expand(1, self.n), self._maps(like)
        return share if maps is None else share * abs2(maps).sum(self.coil_axis).reshape(-1, self.n)

    def measured(self, like: Tensor) -> Tensor:
        return (self._mask(like) != 0).expand(self.out_shape).reshape(1, -1)

    def field_of_view(self, like: Tensor) -> Tensor | None:
        return None if self.coils is None else self.column_gains(like) > 0

    def select(self, rows: Tensor) -> Operator:
        if not self.batch_shape or self.coils is None:
            return self
        return MRI(self.mask(), self.coils().reshape(-1, *self.out_shape)[rows])

    def _mask(self, like: Tensor) -> Tensor:
        return match_precision(self.mask(), like)

    def _maps(self, like: Tensor) -> Tensor | None:
        return None if self.coils is None else match_precision(self.coils(), like)

    def _phases(self, like: Tensor) -> tuple[Tensor, ...]:
        return constant(_centring, like, self.in_shape).unbind()


def _centring(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """The phases before and after a plain DFT that centre it, which spares shifting each coil."""
    turns = torch.zeros(2, dtype=dtype, device=device)
    for size in shape:
        index, centre = torch.arange(size, device=device), size // 2
        own = (torch.stack([index, index - centre]) * centre % size).to(dtype) / size
        turns = turns[..., None] + own.reshape(2, *[1] * (turns.ndim - 1), size)
    return torch.polar(torch.ones_like(turns), 2 * math.pi * turns)


def _fitted(mask: Tensor, maps: Tensor) -> Tensor:
    """`mask` in the shape of one map. A mask of whole lines may be (1, W) or (H, 1)."""
    shape = maps.shape[-mask.ndim :]
    fits = all(size in (1, wanted) for size, wanted in zip(mask.shape, shape, strict=False))
    if not (fits and maps.ndim > mask.ndim and (mask.ndim > 1 or maps.ndim == 2)):
        raise ValueError(
            f"mask has shape {tuple(mask.shape)} and maps {tuple(maps.shape)}, but they must be "
            "(H, W) or (1, W), and (coils, H, W); put the coils first, and give one mask for all"
        )
    return mask.expand(shape).contiguous()
