"""Dense matrix products, each sent to the torch kernel that is fastest for its shape."""

from typing import Any

import torch
from torch import Tensor

from torchgamp._utils.tensors import can_inspect, on_each_part

# The operation is private to torch. Without it, products are only slower.
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and hasattr(
    torch.ops.mkldnn, "_linear_pointwise"
)
_WORTH_THREADS = 2**18  # matrix entries
_WORTH_ONEDNN = 2**24  # multiplications; it builds a kernel for each new shape


def multiply(vectors: Tensor, matrix: Tensor, adjoint: bool = False) -> Tensor:
    """`matrix` (..., m, n), or its adjoint, applied to each of `vectors` (..., n or m)."""
    if matrix.dtype in (torch.float32, torch.complex64) and _precision_is_lowered(matrix.is_cuda):
        dtype = torch.promote_types(vectors.dtype, matrix.dtype)
        double = [t.to(torch.promote_types(t.dtype, torch.float64)) for t in (vectors, matrix)]
        return multiply(double[0], double[1], adjoint).to(dtype)
    if matrix.is_complex():
        vectors = vectors.to(matrix.dtype)
        if adjoint:  # conjugating the vectors twice spares a copy of the matrix
            return _product(vectors.conj(), matrix, True).conj().resolve_conj()
    elif vectors.is_complex():
        return on_each_part(lambda parts: multiply(parts, matrix, adjoint), vectors)
    return _product(vectors, matrix, adjoint)


def _product(vectors: Tensor, matrix: Tensor, transposed: bool) -> Tensor:
    if matrix.ndim > 2:
        return (vectors.unsqueeze(-2) @ (matrix if transposed else matrix.mT)).squeeze(-2)
    if matrix.is_cpu and vectors.ndim == 2 and not torch.compiler.is_exporting():
        count, (m, n) = vectors.shape[0], matrix.shape
        if count > 1 and count * m * n >= _WORTH_ONEDNN and _can_use_onednn(vectors, matrix):
            return _OneDNNProduct.apply(vectors, matrix.mT if transposed else matrix)
        if count < 8 and m * n >= _WORTH_THREADS and m % 2 == 0 and matrix.is_contiguous():
            # BLAS gives a thin product one thread on some processors, but a batch of two gets two.
            halves = matrix.view(2, m // 2, n)
            if transposed:
                return torch.bmm(vectors.reshape(count, 2, m // 2).transpose(0, 1), halves).sum(0)
            return torch.bmm(vectors.expand(2, -1, -1), halves.mT).transpose(0, 1).reshape(count, m)
    return vectors @ (matrix if transposed else matrix.mT)


def _can_use_onednn(vectors: Tensor, matrix: Tensor) -> bool:
    # Inductor accepts this operation only on constant matrices, and `torch.func` not at all.
    return (
        _HAS_ONEDNN
        and matrix.dtype == torch.float32
        and can_inspect(vectors)
        and can_inspect(matrix)
    )


def _precision_is_lowered(on_cuda: bool) -> bool:
    """Whether the user has let float32 products drop to TF32 or bfloat16, which cap the NMSE."""
    backend = torch.backends.cuda if on_cuda else torch.backends.mkldnn
    return backend.matmul.fp32_precision in ("tf32", "bf16")


# What `torch.compiler.assume_constant_result` does, without its second of imports. Were
# torch to ignore the mark, compiled code would only be split here.
_precision_is_lowered._dynamo_marked_constant = True  # type: ignore[attr-defined]


class _OneDNNProduct(torch.autograd.Function):
    """vectors·matrixᵀ by oneDNN, which uses AVX-512 on processors where MKL declines to."""

    @staticmethod
    def forward(ctx: Any, vectors: Tensor, matrix: Tensor) -> Tensor:
        ctx.save_for_backward(vectors, matrix)
        return torch.ops.mkldnn._linear_pointwise(vectors, matrix, None, "none", [], "")

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        vectors, matrix = ctx.saved_tensors
        for_vectors, for_matrix = ctx.needs_input_grad
        return (
            _OneDNNProduct.apply(grad.contiguous(), matrix.mT) if for_vectors else None,
            grad.mT @ vectors if for_matrix else None,
        )
