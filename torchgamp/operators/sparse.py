"""A sparse matrix."""

from typing import Any

import torch
from torch import Tensor

from torchgamp.numerics import abs2
from torchgamp.operators.base import Operator
from torchgamp.tensors import Stored, as_tensor, match_precision


class Sparse(Operator):
    """The (m, n) matrix with `values` at `indices` (2, count), which are distinct.

    It keeps plain tensors, since sparse buffers break deepcopy and DDP.
    """

    indices: Tensor

    def __init__(self, indices: Tensor, values: Tensor, shape: tuple[int, int]) -> None:
        super().__init__(shape[1], shape[0])
        self.shape, self.is_complex = tuple(shape), values.is_complex()
        self.values = Stored(values)
        self.register_buffer("indices", indices.long())
        self.by_row = _Bags(*self.indices, self.m)
        self.by_column = _Bags(*self.indices.flip(0), self.n)

    @classmethod
    def of(cls, matrix: Any) -> "Sparse":
        """From a torch or SciPy sparse matrix."""
        if not isinstance(matrix, Tensor):
            coo = matrix.tocoo()
            indices = torch.stack([as_tensor(coo.row, "A"), as_tensor(coo.col, "A")])
            values = as_tensor(coo.data, "A")
            matrix = torch.sparse_coo_tensor(indices, values, coo.shape, check_invariants=True)
        if matrix.ndim != 2:
            raise ValueError(f"a sparse A must be (m, n), not {tuple(matrix.shape)}")
        matrix = matrix.to_sparse_coo().coalesce()
        return cls(matrix.indices(), matrix.values(), matrix.shape)

    def forward(self, x: Tensor) -> Tensor:
        return self.by_row(x, match_precision(self.values(), x))

    def adjoint(self, y: Tensor) -> Tensor:
        return self.by_column(y, match_precision(self.values(), y).conj())

    def squared_norm(self, like: Tensor) -> Tensor:
        return abs2(match_precision(self.values(), like)).sum().reshape(1, 1)

    def column_gains(self, like: Tensor) -> Tensor:
        return self.by_column(like.new_ones(1, self.m), abs2(match_precision(self.values(), like)))

    def squared(self) -> Operator:
        values = self.values()
        return Sparse(self.indices, abs2(values * 1.0), (self.m, self.n))


class _Bags(torch.nn.Module):
    """out[i] = Σ value·x[source] over the entries whose target is i."""

    order: Tensor
    sources: Tensor
    starts: Tensor

    def __init__(self, targets: Tensor, sources: Tensor, size: int) -> None:
        super().__init__()
        targets, order = targets.sort(stable=True)
        starts = torch.searchsorted(targets, torch.arange(size, device=targets.device))
        for name, value in {"order": order, "sources": sources[order], "starts": starts}.items():
            self.register_buffer(name, value, persistent=False)

    def forward(self, x: Tensor, values: Tensor) -> Tensor:
        if values.is_complex():
            return self(x, values.real) + 1j * self(x, values.imag)
        if x.is_complex():
            return torch.complex(*self(torch.stack([x.real, x.imag]), values))
        table = x.reshape(-1, x.shape[-1]).T.contiguous()
        weights = values.index_select(0, self.order)
        sums = torch.nn.functional.embedding_bag(
            self.sources, table, self.starts, mode="sum", per_sample_weights=weights
        )
        return sums.T.contiguous().reshape(*x.shape[:-1], len(self.starts))
