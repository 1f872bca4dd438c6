"""What a layer needs from the linear map A, and the maps that its algebra makes."""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from torchgamp._utils.numerics import probes, sum_abs2
from torchgamp._utils.tensors import as_tensor, select_signals

Shape = int | Sequence[int]


def as_shape(shape: Shape) -> tuple[int, ...]:
    sizes = tuple(map(int, shape if isinstance(shape, Iterable) else [shape]))
    if not sizes or min(sizes) < 1:
        raise ValueError(f"shape must hold one or more positive sizes, not {shape!r}")
    return sizes


class Operator(nn.Module):
    """A linear map from signals of `in_shape` to measurements of `out_shape`.

    Subclasses write `forward` and `adjoint`; every other method is a short cut or has a default.
    Both take the precision of their input. A real operator also takes complex input, and a
    complex one real input. With a `batch_shape`, each signal has its own map.
    """

    is_complex = False
    orthonormal_rows = False  # AAᴴ = I
    explicit = False  # it stores its entries, so `column_gains` and `squared` are cheap
    dense = False  # it stores all of them, so `to_matrix` is free
    calls_user_code = False
    batch_shape: tuple[int, ...] = ()
    vectors = 1  # that form one signal, each with a map of its own or the same
    maps = 1  # that differ among those

    def __init__(self, in_shape: Shape, out_shape: Shape) -> None:
        super().__init__()
        self.in_shape, self.out_shape = as_shape(in_shape), as_shape(out_shape)
        self.n, self.m = math.prod(self.in_shape), math.prod(self.out_shape)

    def __call__(self, x: Any) -> Tensor:
        """`forward`, which this lets take arrays and integers too."""
        x = as_tensor(x, "x")
        return super().__call__(x if x.is_floating_point() or x.is_complex() else x.float())

    def forward(self, x: Tensor) -> Tensor:
        """Ax: (..., *in_shape) to (..., *out_shape)."""
        raise NotImplementedError

    def adjoint(self, y: Tensor) -> Tensor:
        """Aᴴy: (..., *out_shape) to (..., *in_shape)."""
        raise NotImplementedError

    def matvec(self, x: Tensor) -> Tensor:
        """Ax on flat signals: (..., n) to (..., m)."""
        return self(x.unflatten(-1, self.in_shape)).flatten(x.ndim - 1)

    def rmatvec(self, y: Tensor) -> Tensor:
        """Aᴴy on flat measurements: (..., m) to (..., n)."""
        return self.adjoint(y.unflatten(-1, self.out_shape)).flatten(y.ndim - 1)

    def gram(self, x: Tensor) -> Tensor:
        """AᴴAx on flat signals: (..., n) to (..., n)."""
        return self.rmatvec(self.matvec(x))

    # In what follows, `like` gives the precision and device, and `batch` is 1 for a shared map.

    def row_gains(self, like: Tensor) -> Tensor | None:
        """The diagonal of AAᴴ, (batch, m), if the rows are known to be orthogonal."""
        return like.new_ones(1, self.m) if self.orthonormal_rows else None

    def measured(self, like: Tensor) -> Tensor | None:
        """Which rows are not empty, (batch, m), if some are known to be. y is ignored there."""
        gains = None if self.orthonormal_rows else self.row_gains(like)
        return None if gains is None else gains > 0

    def field_of_view(self, like: Tensor) -> Tensor | None:
        """Which entries of an image may be non-zero, (batch, n), if not all."""
        return None

    def squared_norm(self, like: Tensor) -> Tensor:
        """‖A‖²_F, (batch, 1). Without the gains of rows or columns, the default is an estimate."""
        gains = self.row_gains(like)
        gains = self.column_gains(like) if gains is None else gains
        if gains is not None:
            return gains.sum(-1, keepdim=True)
        count = max(2, min(64, 2**16 // self.m))
        return sum_abs2(self.rmatvec(self.for_each_map(probes(count, self.m, like)))).mean(0)

    def column_gains(self, like: Tensor) -> Tensor | None:
        """The squared norms of the columns, (batch, n), if they are cheap to find."""
        return None

    def squared(self) -> "Operator | None":
        """The map with entries |A|², which per-entry variances need."""
        return None

    def to_matrix(self, like: Tensor) -> Tensor:
        """A as an (m, n) or (batch, m, n) tensor."""
        identity = torch.eye(self.m, dtype=like.dtype, device=like.device)
        rows = self.rmatvec(self.for_each_map(identity)).conj().resolve_conj()
        return rows.movedim(0, 1) if self.batch_shape else rows[:, 0]

    def sketch(self, count: int, like: Tensor) -> Tensor:
        """Aᴴ times `count` random vectors, (batch, count, n), in which similar columns stay so."""
        return self.rmatvec(self.for_each_map(probes(count, self.m, like))).movedim(0, 1)

    def balanced(self, y: Tensor) -> "tuple[Operator, Tensor]":
        """This map and y (batch, m), with any gains that dwarf the rest brought down to them.

        That gives up a little precision where there is most, so that conjugate gradients converge.
        """
        return self, y

    def ready_for(self, like: Tensor) -> "Operator":
        """This map, cast and checked once before a run in the precision of `like`."""
        for child in self.children():
            if isinstance(child, Operator):
                child.ready_for(like)
        return self

    def select(self, rows: Tensor) -> "Operator":
        """The maps at `rows` of the flattened batch. Per-signal operators override this."""
        return self

    def rows(self, start: int, end: int) -> "Operator":
        """The map onto those of the flattened measurements. The default computes them all."""
        return RowBlock(self, start, end)

    def scaled(self, factor: Tensor) -> "Operator":
        """This map times a real `factor`, (batch, 1)."""
        return Scaled(self, factor)

    def stacked(self) -> "Operator":
        """The real map x ↦ √2·[Re Ax, Im Ax] on real signals."""
        return Stacked(self)

    def unstacked(self) -> "Operator":
        """The complex map that `stacked` made this one from, or else this one."""
        return self

    def single(self) -> "Operator":
        """The map of each signal's first vector."""
        return self

    def anchor(self) -> Tensor | None:
        """A tensor of this operator that shows its device and, if it has one, its precision."""
        tensors = list(itertools.chain(self.parameters(), self.buffers()))
        inexact = [t for t in tensors if t.is_floating_point() or t.is_complex()]
        return (inexact or tensors)[0] if tensors else None

    def needs_grad(self, like: Tensor) -> bool:
        """Whether gradients must reach something in this operator, even inside a closure."""
        zeros = self.for_each_map(like.new_zeros(1, self.n))
        return torch.is_grad_enabled() and self.matvec(zeros).requires_grad

    def extra_repr(self) -> str:
        return f"{self.in_shape} -> {self.out_shape}"

    @property
    def H(self) -> "Operator":
        """The adjoint map."""
        return Adjoint(self)

    def __matmul__(self, other: Any) -> Any:
        """`A @ B` composes two operators, and `A @ x` applies one to a tensor."""
        return Composed(self, other) if isinstance(other, Operator) else self(other)

    def __rmatmul__(self, matrix: Tensor) -> "Operator":
        return from_matrix(matrix) @ self

    def for_each_map(self, vectors: Tensor) -> Tensor:
        """(count, size) to (count, batch, size)."""
        return vectors[:, None].expand(-1, math.prod(self.batch_shape), -1)


@functools.singledispatch
def from_matrix(matrix: Any) -> Operator:
    """The operator for `matrix @ A`. Each kind of stored matrix registers itself."""
    raise TypeError(f"only a tensor or an operator composes with an operator, not {matrix!r}")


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

    def gram(self, x: Tensor) -> Tensor:
        return 2 * self.inner.gram(x).real

    def field_of_view(self, like: Tensor) -> Tensor | None:
        return self.inner.field_of_view(like)

    def squared_norm(self, like: Tensor) -> Tensor:
        return 2 * self.inner.squared_norm(like)

    def unstacked(self) -> Operator:
        return self.inner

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

    def gram(self, x: Tensor) -> Tensor:
        return self.inner.gram(x * self.factor) * self.factor

    def field_of_view(self, like: Tensor) -> Tensor | None:
        return self.inner.field_of_view(like)

    def row_gains(self, like: Tensor) -> Tensor | None:
        gains = self.inner.row_gains(like)
        return None if gains is None else gains * self.factor.square()

    def squared(self) -> Operator | None:
        squared = self.inner.squared()
        return None if squared is None else Scaled(squared, self.factor.square())

    def select(self, rows: Tensor) -> Operator:
        return Scaled(self.inner.select(rows), select_signals(self.factor, rows))


class RowBlock(Operator):
    """`inner.rows(start, end)`."""

    def __init__(self, inner: Operator, start: int, end: int) -> None:
        super().__init__((inner.n,), (end - start,))
        self.inner, self.batch_shape, self.is_complex = inner, inner.batch_shape, inner.is_complex
        self.start, self.end = start, end

    def forward(self, x: Tensor) -> Tensor:
        return self.inner.matvec(x)[..., self.start : self.end]

    def adjoint(self, y: Tensor) -> Tensor:
        return self.inner.rmatvec(nn.functional.pad(y, (self.start, self.inner.m - self.end)))

    def select(self, rows: Tensor) -> Operator:
        return RowBlock(self.inner.select(rows), self.start, self.end)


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

    def measured(self, like: Tensor) -> Tensor | None:
        return self.outer.measured(like)

    def field_of_view(self, like: Tensor) -> Tensor | None:
        return self.inner.field_of_view(like)

    def squared_norm(self, like: Tensor) -> Tensor:
        if self.inner.orthonormal_rows:
            return self.outer.squared_norm(like)
        return super().squared_norm(like)

    def select(self, rows: Tensor) -> Operator:
        return self.outer.select(rows) @ self.inner.select(rows) if self.batch_shape else self
