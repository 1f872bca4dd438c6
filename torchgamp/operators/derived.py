"""Operators made from other operators."""

import math

import torch
from torch import Tensor

from torchgamp.operators.base import Operator
from torchgamp.tensors import select_signals


def stack_parts(y: Tensor, dim: int = -1) -> Tensor:
    """√2·[Re y, Im y] along `dim`. The factor gives each entry the noise variance of y."""
    imag = y.imag if y.is_complex() else torch.zeros_like(y)
    return math.sqrt(2) * torch.cat([y.real, imag], dim)


class Stacked(Operator):
    """A complex map as a real one with twice the rows, for real signals."""

    def __init__(self, inner: Operator) -> None:
        super().__init__(inner.in_shape, (2 * inner.m,))
        self.inner, self.batch_shape = inner, inner.batch_shape

    def forward(self, x: Tensor) -> Tensor:
        return stack_parts(self.inner(x).flatten(-len(self.inner.out_shape)))

    def adjoint(self, y: Tensor) -> Tensor:
        joined = torch.complex(*(math.sqrt(2) * y).chunk(2, -1))
        return self.inner.adjoint(joined.unflatten(-1, self.inner.out_shape)).real

    def squared_norm(self, like: Tensor) -> Tensor:
        return 2 * self.inner.squared_norm(like)

    def select(self, rows: Tensor) -> Operator:
        return Stacked(self.inner.select(rows)) if self.batch_shape else self


class Scaled(Operator):
    """A map times a real factor, (batch, 1)."""

    factor: Tensor

    def __init__(self, inner: Operator, factor: Tensor) -> None:
        super().__init__((inner.n,), (inner.m,))
        self.inner, self.batch_shape, self.is_complex = inner, inner.batch_shape, inner.is_complex
        self.register_buffer("factor", factor)

    def forward(self, x: Tensor) -> Tensor:
        return self.inner.matvec(x) * self.factor

    def adjoint(self, y: Tensor) -> Tensor:
        return self.inner.rmatvec(y * self.factor)

    def row_gains(self, like: Tensor) -> Tensor | None:
        gains = self.inner.row_gains(like)
        return None if gains is None else gains * self.factor.square()

    def squared(self) -> Operator | None:
        squared = self.inner.squared()
        return None if squared is None else Scaled(squared, self.factor.square())

    def select(self, rows: Tensor) -> Operator:
        return Scaled(self.inner.select(rows), select_signals(self.factor, rows))


class Adjoint(Operator):
    """`inner.H`."""

    def __init__(self, inner: Operator) -> None:
        super().__init__(inner.out_shape, inner.in_shape)
        self.inner, self.batch_shape, self.is_complex = inner, inner.batch_shape, inner.is_complex
        self.orthonormal_rows = inner.orthonormal_rows and inner.m == inner.n

    def forward(self, x: Tensor) -> Tensor:
        return self.inner.adjoint(x)

    def adjoint(self, y: Tensor) -> Tensor:
        return self.inner(y)

    def squared_norm(self, like: Tensor) -> Tensor:
        return self.inner.squared_norm(like)

    def select(self, rows: Tensor) -> Operator:
        return Adjoint(self.inner.select(rows)) if self.batch_shape else self


class Composed(Operator):
    """`outer @ inner`: first `inner`, then `outer`."""

    def __init__(self, outer: Operator, inner: Operator) -> None:
        if outer.n != inner.m:
            raise ValueError(
                f"the right operator gives {inner.out_shape}, but the left one takes "
                f"{outer.in_shape}; in A @ B, B acts first"
            )
        if outer.batch_shape and inner.batch_shape not in ((), outer.batch_shape):
            raise ValueError(
                f"the operators are batches of {outer.batch_shape} and {inner.batch_shape}; "
                "give them one batch shape"
            )
        super().__init__(inner.in_shape, outer.out_shape)
        self.outer, self.inner = outer, inner
        self.batch_shape = outer.batch_shape or inner.batch_shape
        self.is_complex = outer.is_complex or inner.is_complex
        self.orthonormal_rows = outer.orthonormal_rows and inner.orthonormal_rows

    def forward(self, x: Tensor) -> Tensor:
        between = self.inner(x).flatten(-len(self.inner.out_shape))
        return self.outer(between.unflatten(-1, self.outer.in_shape))

    def adjoint(self, y: Tensor) -> Tensor:
        between = self.outer.adjoint(y).flatten(-len(self.outer.in_shape))
        return self.inner.adjoint(between.unflatten(-1, self.inner.out_shape))

    def row_gains(self, like: Tensor) -> Tensor | None:
        return self.outer.row_gains(like) if self.inner.orthonormal_rows else None

    def squared_norm(self, like: Tensor) -> Tensor:
        if self.inner.orthonormal_rows:
            return self.outer.squared_norm(like)
        return super().squared_norm(like)

    def select(self, rows: Tensor) -> Operator:
        return self.outer.select(rows) @ self.inner.select(rows) if self.batch_shape else self
