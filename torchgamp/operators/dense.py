"""A matrix held in full."""

from typing import Any

import torch
from torch import Tensor, nn

from torchgamp._utils.numerics import abs2, probes
from torchgamp._utils.tensors import Stored, as_tensor, at_once, is_transformed, match_precision
from torchgamp.operators.base import Operator, from_matrix, stack_parts
from torchgamp.operators.products import multiply
from torchgamp.parameters import Learn

_BLOCK_ENTRIES = 2**17  # a block of squares that stays in cache


class Dense(Operator):
    """An (m, n) matrix, or (..., m, n) for one matrix per signal. It may be `Learn`."""

    explicit = dense = True

    def __init__(self, matrix: Any) -> None:
        learn = isinstance(matrix, Learn)
        matrix = as_tensor(matrix.start if learn else matrix, "A")
        learn = learn and not isinstance(matrix, nn.Parameter)  # which stays tied as it is
        if matrix.ndim < 2 or 0 in matrix.shape[-2:]:
            raise ValueError(
                f"A has shape {tuple(matrix.shape)}, but must be (m, n) or (..., m, n) with at "
                "least one row and one column"
            )
        super().__init__(matrix.shape[-1:], matrix.shape[-2:-1])
        self.batch_shape, self.is_complex = tuple(matrix.shape[:-2]), matrix.is_complex()
        self.matrix = Stored(matrix.detach() * 1.0 if learn else matrix, learn)

    def forward(self, x: Tensor) -> Tensor:
        return multiply(x, match_precision(self.matrix.forward(), x))

    def adjoint(self, y: Tensor) -> Tensor:
        return multiply(y, match_precision(self.matrix.forward(), y), adjoint=True)

    matvec, rmatvec = forward, adjoint

    def ready_for(self, like: Tensor) -> Operator:
        matrix = self.matrix()
        cast = match_precision(matrix, like)
        return self if cast.dtype == matrix.dtype else Dense(cast)

    def squared_norm(self, like: Tensor) -> Tensor:
        rows = torch.linalg.vector_norm(self.to_matrix(like), dim=-1)
        return rows.square().sum(-1).reshape(-1, 1)

    def column_gains(self, like: Tensor) -> Tensor:
        matrix = self.to_matrix(like)
        first, *rest = matrix.split(max(1, at_once(_BLOCK_ENTRIES, matrix) // self.n), -2)
        total = first * first.conj()
        for block in rest:
            total[..., : block.shape[-2], :].addcmul_(block, block.conj())
        return total.real.sum(-2).reshape(-1, self.n)

    def squared(self) -> Operator:
        return Dense(abs2(self.matrix()))

    def to_matrix(self, like: Tensor) -> Tensor:
        matrix = match_precision(self.matrix(), like)
        return matrix.flatten(0, -3) if self.batch_shape else matrix

    def sketch(self, count: int, like: Tensor) -> Tensor:
        matrix = self.to_matrix(like).reshape(-1, self.m, self.n)
        blocks = self.m // count
        if blocks < 2:
            return matrix.conj()
        # Adding neighbouring rows with random signs takes one pass over the matrix.
        stack = matrix[:, : blocks * count].reshape(-1, count, blocks, self.n)
        folded = (probes(count, blocks, like).to(stack)[:, None] @ stack)[:, :, 0]
        folded[:, : self.m % count].add_(matrix[:, blocks * count :])
        return folded.conj()

    def select(self, rows: Tensor) -> Operator:
        return Dense(self.matrix().flatten(0, -3)[rows]) if self.batch_shape else self

    def rows(self, start: int, end: int) -> Operator:
        return Dense(self.matrix()[..., start:end, :])

    def scaled(self, factor: Tensor) -> Operator:
        return Dense(self.matrix() * factor.reshape(*self.batch_shape, 1, 1))

    def anchor(self) -> Tensor:
        return self.matrix.data

    def needs_grad(self, like: Tensor) -> bool:
        matrix = self.matrix()
        return (torch.is_grad_enabled() and matrix.requires_grad) or is_transformed(matrix)

    def stacked(self) -> Operator:
        return Dense(stack_parts(self.matrix(), -2))


from_matrix.register(Tensor, Dense)
