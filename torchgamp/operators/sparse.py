"""A sparse matrix."""

import warnings
from typing import Any

import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2
from torchgamp._utils.tensors import (
    Stored,
    as_sparse_tensor,
    match_precision,
    on_each_part,
    shallow_copy,
    working_dtype,
)
from torchgamp.operators.base import Operator


class Sparse(Operator):
    """The (m, n) matrix with `values` at `indices` (2, count), which are distinct.

    It keeps plain tensors, since sparse buffers break deepcopy and DDP.
    """

    indices: Tensor
    explicit = True

    def __init__(self, indices: Tensor, values: Tensor, shape: tuple[int, int]) -> None:
        super().__init__(shape[1], shape[0])
        self.shape, self.is_complex = tuple(shape), values.is_complex()
        self.values = Stored(values)
        self.register_buffer("indices", indices.long())
        self.by_row = _Compressed(self.indices[0], self.indices[1], self.m)
        self.by_column = _Compressed(self.indices[1], self.indices[0], self.n)

    @classmethod
    def of(cls, matrix: Any) -> "Sparse":
        """From a torch or SciPy sparse matrix."""
        matrix = matrix if isinstance(matrix, Tensor) else as_sparse_tensor(matrix, "A")
        if matrix.ndim != 2:
            raise ValueError(f"a sparse A must be (m, n), not {tuple(matrix.shape)}")
        matrix = matrix.to_sparse_coo().coalesce()
        return cls(matrix.indices().clone(), matrix.values().clone(), matrix.shape)

    def forward(self, x: Tensor) -> Tensor:
        return self.by_row(x, match_precision(self.values(), x))

    def adjoint(self, y: Tensor) -> Tensor:
        return self.by_column(y, match_precision(self.values(), y).conj())

    def squared_norm(self, like: Tensor) -> Tensor:
        return abs2(match_precision(self.values(), like)).sum().reshape(1, 1)

    def column_gains(self, like: Tensor) -> Tensor:
        return self.by_column(like.new_ones(1, self.m), abs2(match_precision(self.values(), like)))

    def to_matrix(self, like: Tensor) -> Tensor:
        values = match_precision(self.values(), like)
        return values.new_zeros(self.shape).index_put(tuple(self.indices), values)

    def squared(self) -> Operator:
        twin = shallow_copy(self)  # which shares the sorted indices
        twin.values = Stored(abs2(self.values().to(working_dtype(self.values().dtype))))
        twin.is_complex = False
        return twin


class _Compressed(torch.nn.Module):
    """out[i] = Σ value·x[source] over the entries whose target is i."""

    order: Tensor
    sources: Tensor
    starts: Tensor

    def __init__(self, targets: Tensor, sources: Tensor, size: int) -> None:
        super().__init__()
        targets, order = targets.sort(stable=True)
        starts = torch.searchsorted(targets, torch.arange(size + 1, device=targets.device))
        for name, value in {"order": order, "sources": sources[order], "starts": starts}.items():
            self.register_buffer(name, value.int())

    def forward(self, x: Tensor, values: Tensor) -> Tensor:
        if values.is_complex():
            return self(x, values.real) + 1j * self(x, values.imag)
        if x.is_complex():
            return on_each_part(lambda parts: self(parts, values), x)
        table, weights = x.reshape(-1, x.shape[-1]).T, values.index_select(0, self.order)
        if table.shape[1] == 1 and not (x.requires_grad or values.requires_grad):
            shape = (len(self.starts) - 1, len(table))
            with warnings.catch_warnings(action="ignore"):  # that CSR support is in beta
                matrix = torch.sparse_csr_tensor(
                    self.starts,
                    self.sources,
                    weights,
                    shape,
                    device=x.device,
                    check_invariants=False,
                )
            sums = (matrix @ table[:, 0])[:, None]
        else:  # faster for batches, and its gradients stay sparse
            sums = torch.nn.functional.embedding_bag(
                self.sources,
                table.contiguous(),
                self.starts[:-1],
                mode="sum",
                per_sample_weights=weights,
            )
        return sums.T.contiguous().reshape(*x.shape[:-1], len(sums))
