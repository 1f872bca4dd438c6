"""What a layer needs from the linear map A."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from torchgamp.numerics import probes, sum_abs2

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
    batch_shape: tuple[int, ...] = ()

    def __init__(self, in_shape: Shape, out_shape: Shape) -> None:
        super().__init__()
        self.in_shape, self.out_shape = as_shape(in_shape), as_shape(out_shape)
        self.n, self.m = math.prod(self.in_shape), math.prod(self.out_shape)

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

    # In what follows, `like` gives the precision and device, and `batch` is 1 for a shared map.

    def row_gains(self, like: Tensor) -> Tensor | None:
        """The diagonal of AAᴴ, (batch, m), if the rows are known to be orthogonal."""
        return like.new_ones(1, self.m) if self.orthonormal_rows else None

    def squared_norm(self, like: Tensor) -> Tensor:
        """‖A‖²_F, (batch, 1). Unless the rows are orthogonal, the default is an estimate."""
        gains = self.row_gains(like)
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

    def select(self, rows: Tensor) -> "Operator":
        """The maps at `rows` of the flattened batch. Per-signal operators override this."""
        return self

    def scaled(self, factor: Tensor) -> "Operator":
        """This map times a real `factor`, (batch, 1)."""
        from torchgamp.operators.derived import Scaled

        return Scaled(self, factor)

    def stacked(self) -> "Operator":
        """The real map x ↦ √2·[Re Ax, Im Ax] on real signals."""
        from torchgamp.operators.derived import Stacked

        return Stacked(self)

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
        from torchgamp.operators.derived import Adjoint

        return Adjoint(self)

    def __matmul__(self, other: Any) -> Any:
        """`A @ B` composes two operators, and `A @ x` applies one to a tensor."""
        from torchgamp.operators.derived import Composed

        return Composed(self, other) if isinstance(other, Operator) else self(other)

    def __rmatmul__(self, matrix: Tensor) -> "Operator":
        from torchgamp.operators.dense import Dense

        return Dense(matrix) @ self

    def for_each_map(self, vectors: Tensor) -> Tensor:
        """(count, size) to (count, batch, size)."""
        return vectors[:, None].expand(-1, math.prod(self.batch_shape), -1)
