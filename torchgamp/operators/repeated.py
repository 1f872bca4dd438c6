"""A map applied to each of several vectors that form one signal."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from torchgamp.operators.base import Operator


class Repeated(Operator):
    """(vectors, *in_shape) to (vectors, *out_shape).

    A batch of maps in `inner` is flat, and holds `maps` for each signal: 1, or one for each vector.
    """

    def __init__(self, inner: Operator, vectors: int, maps: int = 1) -> None:
        super().__init__((vectors, *inner.in_shape), (vectors, *inner.out_shape))
        self.inner, self.vectors, self.maps = inner, vectors, maps
        self.is_complex, self.orthonormal_rows = inner.is_complex, inner.orthonormal_rows
        self.explicit = inner.explicit
        self.batch_shape = (math.prod(inner.batch_shape) // maps,) if inner.batch_shape else ()

    def forward(self, x: Tensor) -> Tensor:
        return self.matvec(x.flatten(-len(self.in_shape))).unflatten(-1, self.out_shape)

    def adjoint(self, y: Tensor) -> Tensor:
        return self.rmatvec(y.flatten(-len(self.out_shape))).unflatten(-1, self.in_shape)

    def matvec(self, x: Tensor) -> Tensor:
        return self._on_each(self.inner.matvec, x)

    def rmatvec(self, y: Tensor) -> Tensor:
        return self._on_each(self.inner.rmatvec, y)

    def around(self, inner: Operator) -> "Repeated":
        """Another map, repeated in the same way."""
        return Repeated(inner, self.vectors, self.maps)

    def tiled(self, values: Tensor) -> Tensor:
        """The inner maps' values (batch·maps or 1, k) for all vectors, (batch or 1, vectors·k)."""
        maps = self.maps if len(values) > 1 else 1
        return values.reshape(len(values) // maps, -1).repeat(1, self.vectors // maps)

    def single(self) -> Operator:
        if self.maps == 1:
            return self.inner
        anchor = self.anchor()
        signals = torch.arange(
            self.batch_shape[0], device=None if anchor is None else anchor.device
        )
        return self.inner.select(signals * self.maps)

    def row_gains(self, like: Tensor) -> Tensor | None:
        gains = self.inner.row_gains(like)
        return None if gains is None else self.tiled(gains)

    def column_gains(self, like: Tensor) -> Tensor | None:
        gains = self.inner.column_gains(like)
        return None if gains is None else self.tiled(gains)

    def squared_norm(self, like: Tensor) -> Tensor:
        return self.tiled(self.inner.squared_norm(like)).sum(-1, keepdim=True)

    def squared(self) -> Operator | None:
        squared = self.inner.squared()
        return None if squared is None else self.around(squared)

    def select(self, rows: Tensor) -> Operator:
        own = torch.arange(self.maps, device=rows.device)
        return self.around(self.inner.select((rows[:, None] * self.maps + own).flatten()))

    def scaled(self, factor: Tensor) -> Operator:
        return self.around(self.inner.scaled(factor.repeat_interleave(self.maps, 0)))

    def _on_each(self, apply: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        if not self.batch_shape:
            each = x.unflatten(-1, (self.vectors, -1))
            return apply(each.flatten(0, -2)).unflatten(0, each.shape[:-1]).flatten(-2)
        each = x.unflatten(-1, (self.maps, self.vectors // self.maps, -1)).movedim(-2, 0)
        result = apply(each.flatten(-3, -2)).unflatten(-2, (-1, self.maps))
        return result.movedim(0, -2).flatten(-3)
