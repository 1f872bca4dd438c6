"""The contract that every operator must keep."""

import math
from typing import Any

import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2
from torchgamp._utils.random import drawn
from torchgamp._utils.tensors import as_tensor, real_dtype
from torchgamp.operators.base import Operator, stack_parts
from torchgamp.operators.convert import as_operator


def check_operator(A: Any, matrix: Any = None, dtype: torch.dtype = torch.float64) -> None:
    """Hold a small operator to its dense `matrix`, and raise AssertionError at the first fault.

    `matrix` is (m, n), or (batch, m, n) for per-signal operators, and acts on flattened signals.
    It defaults to what `forward` makes of the unit vectors.
    """
    operator = as_operator(A)
    anchor = operator.anchor()
    like = torch.ones(
        1, 1, dtype=real_dtype(dtype), device=None if anchor is None else anchor.device
    )
    maps = math.prod(operator.batch_shape)
    operator = operator.select(torch.arange(maps, device=like.device))
    if matrix is None:
        units = operator.for_each_map(torch.eye(operator.n).to(like))
        matrix = operator.matvec(units).permute(1, 2, 0)
    dense = as_tensor(matrix, "matrix").detach().to(like.device, torch.complex128)
    dense = dense.reshape(-1, operator.m, operator.n)
    generator = torch.Generator().manual_seed(0)

    def draw(size: int, is_complex: bool) -> Tensor:
        parts = drawn(torch.randn, 2, 3, maps, size, generator=generator).to(like)
        return torch.complex(*parts) if is_complex else parts[0]

    def times(matrices: Tensor, vectors: Tensor) -> Tensor:
        return (matrices @ vectors.to(matrices)[..., None])[..., 0]

    def agree(what: str, got: Tensor, wanted: Tensor, slack: float = 0) -> None:
        limit = (slack + torch.finfo(like.dtype).eps ** 0.6) * wanted.norm()
        if real_dtype(got.dtype) != like.dtype or not (got - wanted).norm() <= limit:
            raise AssertionError(f"{what} of {type(operator).__name__} does not match its matrix")

    for is_complex in (False, True):
        x, y = draw(operator.n, is_complex).requires_grad_(), draw(operator.m, is_complex)
        z = operator.matvec(x)
        agree("forward", z, times(dense, x))
        agree("adjoint", operator.rmatvec(y), times(dense.mH, y))
        agree("gram", operator.gram(x), times(dense.mH @ dense, x))
        (gradient,) = torch.autograd.grad((z * y.conj()).real.sum(), x)
        back = times(dense.mH, y)
        agree("the gradient", gradient, back if is_complex else back.real)
    if z.is_complex() and not operator.is_complex and dense.imag.any():
        raise AssertionError(f"{type(operator).__name__} is complex but does not set is_complex")

    x, y = draw(operator.n, False), draw(2 * operator.m, False)
    for_real_x = stack_parts(dense, -2)
    agree("the real form", operator.stacked().matvec(x), times(for_real_x, x))
    agree("the real form's adjoint", operator.stacked().rmatvec(y), times(for_real_x.mT, y))
    agree("to_matrix", operator.to_matrix(like), dense)
    squares = abs2(dense)
    agree("squared_norm", operator.squared_norm(like), squares.sum((1, 2))[:, None], slack=0.25)
    if (gains := operator.row_gains(like)) is not None:
        agree("row_gains", gains.diag_embed(), dense @ dense.mH)
    if (measured := operator.measured(like)) is not None:
        agree("measured", (dense * measured[..., None]).to(like.dtype.to_complex()), dense)
    if (gains := operator.column_gains(like)) is not None:
        agree("column_gains", gains, squares.sum(1))
    if (squared := operator.squared()) is not None:
        agree("squared", squared.matvec(x), times(squares, x))
    last: Operator = operator.select(torch.tensor([maps - 1], device=like.device))
    agree("select", last.matvec(x[:, -1:]), times(dense[-1:], x[:, -1:]))
