"""Operators that weight or pick entries."""

from typing import Any

import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2
from torchgamp._utils.random import drawn
from torchgamp._utils.tensors import Stored, as_tensor, match_precision
from torchgamp.operators.base import Operator, Shape, as_shape


class Mask(Operator):
    """Multiplies entry by entry; y keeps the shape of x and is ignored where `mask` is zero.

    `mask` holds booleans or any gains. If it has more dimensions than `shape`, the leading ones
    are a batch with one mask for each signal.
    """

    def __init__(self, mask: Any, shape: Shape | None = None) -> None:
        mask = as_tensor(mask, "mask")
        self.shape = as_shape(mask.shape if shape is None else shape)
        if mask.shape[-len(self.shape) :] != self.shape:
            raise ValueError(f"mask has shape {tuple(mask.shape)}, which must end in {self.shape}")
        super().__init__(self.shape, self.shape)
        self.batch_shape, self.is_complex = tuple(mask.shape[: -len(self.shape)]), mask.is_complex()
        self.mask = Stored(mask)

    def forward(self, x: Tensor) -> Tensor:
        return x * match_precision(self.mask(), x)

    def adjoint(self, y: Tensor) -> Tensor:
        return y * match_precision(self.mask(), y).conj()

    def row_gains(self, like: Tensor) -> Tensor:
        return abs2(match_precision(self.mask(), like)).reshape(-1, self.m)

    def select(self, rows: Tensor) -> Operator:
        if not self.batch_shape:
            return self
        return Mask(self.mask().reshape(-1, *self.shape)[rows], self.shape)


class Signs(Mask):
    """Multiplies by ±1, drawn at random unless `mask` gives them."""

    orthonormal_rows = True

    @classmethod
    def random(cls, shape: Shape, generator: torch.Generator | None = None) -> "Signs":
        return cls(
            2 * drawn(torch.randint, 2, as_shape(shape), generator=generator, dtype=torch.int8) - 1
        )


class Subsample(Operator):
    """Picks entries into a vector. `keep` is a boolean mask, or flat indices along with `shape`."""

    orthonormal_rows = True
    keep: Tensor

    def __init__(self, keep: Any, shape: Shape | None = None) -> None:
        keep = as_tensor(keep, "keep")
        if keep.ndim > 1 or (keep.numel() > 2 and len(keep.unique()) <= 2 and keep.min() >= 0):
            keep = keep != 0  # a mask stored as numbers, since indices would be distinct
        if keep.dtype == torch.bool:
            shape = keep.shape if shape is None else shape
            if keep.shape != as_shape(shape):
                raise ValueError(f"keep has shape {tuple(keep.shape)}, but must have {shape}")
            keep = keep.flatten().nonzero()[:, 0]
        elif shape is None or keep.ndim != 1 or keep.is_floating_point():
            raise ValueError("keep must be a boolean mask, or a vector of indices with a shape")
        if not len(keep):
            raise ValueError("keep picks no entry; keep at least one")
        self.shape = as_shape(shape)
        super().__init__(self.shape, len(keep))
        if keep.min() < 0 or keep.max() >= self.n or len(keep.unique()) < len(keep):
            raise ValueError(f"keep must hold distinct indices from 0 to {self.n - 1}")
        self.register_buffer("keep", keep.long())

    def forward(self, x: Tensor) -> Tensor:
        flat = x.flatten(-len(self.shape))
        return flat.gather(-1, self.keep.expand(*flat.shape[:-1], -1))

    def adjoint(self, y: Tensor) -> Tensor:
        flat = y.new_zeros(*y.shape[:-1], self.n).scatter_(-1, self.keep.expand(y.shape), y)
        return flat.unflatten(-1, self.shape)
