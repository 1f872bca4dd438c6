"""Dense matrix products in full precision, each by the kernel that is fastest for its shape."""

from typing import Any

import torch
from torch import Tensor

from torchgamp._utils.precision import is_lowered, without_tf32
from torchgamp._utils.tensors import can_inspect, on_each_part

# The operation is private to torch. Without it, products are only slower.
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and hasattr(
    torch.ops.mkldnn, "_linear_pointwise"
)
_WORTH_THREADS = 2**18  # matrix entries
_WORTH_ONEDNN = 2**24  # multiplications; it builds a kernel for each new shape


def multiply(vectors: Tensor, matrix: Tensor, adjoint: bool = False) -> Tensor:
    """`matrix` (..., m, n), or its adjoint, applied to each of `vectors` (..., n or m)."""
    if matrix.is_complex():
        vectors = vectors.to(matrix.dtype)
        if adjoint:  # conjugating the vectors twice spares a copy of the matrix
            return _product(vectors.conj(), matrix.mT).conj().resolve_conj()
    elif vectors.is_complex():
        return on_each_part(lambda parts: multiply(parts, matrix, adjoint), vectors)
    return _product(vectors, matrix.mT if adjoint else matrix)


def _product(vectors: Tensor, matrix: Tensor) -> Tensor:
    """vectors·matrixᵀ. A compiler would choose its own kernel and precision, so it sees neither."""
    if not torch.compiler.is_compiling():
        tracked = torch.is_grad_enabled() and (vectors.requires_grad or matrix.requires_grad)
        if tracked and _suits_onednn(vectors, matrix):  # which has no derivative of its own
            return _Product.apply(vectors, matrix)
        return _by_best_kernel(vectors, matrix)
    batched = matrix.is_cpu and vectors.ndim == 2 and len(vectors) > 1
    if (batched or is_lowered(matrix.is_cuda)) and not torch.compiler.is_exporting():
        return torch.ops.torchgamp.product(vectors.resolve_conj(), matrix.resolve_conj())
    return _by_matmul(vectors, matrix)


def _by_best_kernel(vectors: Tensor, matrix: Tensor) -> Tensor:
    with without_tf32(matrix):
        if _suits_onednn(vectors, matrix):
            return torch.ops.mkldnn._linear_pointwise(vectors, matrix, None, "none", [], "")
        return _by_matmul(vectors, matrix)


def _by_matmul(vectors: Tensor, matrix: Tensor) -> Tensor:
    if matrix.ndim > 2:
        return (vectors.unsqueeze(-2) @ matrix.mT).squeeze(-2)
    if matrix.is_cpu and vectors.ndim == 2 and not torch.compiler.is_exporting():
        count, (m, n) = vectors.shape[0], matrix.shape
        # BLAS gives a thin product one thread on some processors, but a batch of two gets two.
        if count < 8 and m * n >= _WORTH_THREADS:
            if m % 2 == 0 and matrix.is_contiguous():
                halves = torch.bmm(vectors.expand(2, -1, -1), matrix.view(2, m // 2, n).mT)
                return halves.transpose(0, 1).reshape(count, m)
            if n % 2 == 0 and matrix.mT.is_contiguous():
                halves = vectors.reshape(count, 2, n // 2).transpose(0, 1)
                return torch.bmm(halves, matrix.mT.view(2, n // 2, m)).sum(0)
    return vectors @ matrix.mT


def _suits_onednn(vectors: Tensor, matrix: Tensor) -> bool:
    """oneDNN uses AVX-512 on processors where MKL declines to. `torch.func` does not accept it."""
    return (
        _HAS_ONEDNN
        and vectors.ndim == matrix.ndim == 2
        and len(vectors) > 1
        and len(vectors) * matrix.numel() >= _WORTH_ONEDNN
        and matrix.is_cpu
        and matrix.dtype == torch.float32
        and can_inspect(vectors)
        and can_inspect(matrix)
    )


class _Product(torch.autograd.Function):
    """`_by_best_kernel` with its derivatives."""

    @staticmethod
    def forward(vectors: Tensor, matrix: Tensor) -> Tensor:
        return _by_best_kernel(vectors, matrix)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (vectors, matrix), for_vectors, for_matrix = ctx.saved_tensors, None, None
        if ctx.needs_input_grad[0]:
            for_vectors = multiply(grad.contiguous(), matrix, True).sum_to_size(vectors.shape)
        if ctx.needs_input_grad[1] and matrix.ndim == 2:
            for_matrix = grad.reshape(-1, len(matrix)).mT @ vectors.conj().flatten(0, -2)
        elif ctx.needs_input_grad[1]:
            for_matrix = (grad[..., None] * vectors.conj()[..., None, :]).sum_to_size(matrix.shape)
        return for_vectors, for_matrix


def _opaque(vectors: Tensor, matrix: Tensor) -> Tensor:
    return _by_best_kernel(vectors, matrix).contiguous()


def _shape_alone(vectors: Tensor, matrix: Tensor) -> Tensor:
    batch = torch.broadcast_shapes(vectors.shape[:-1], matrix.shape[:-2])
    return vectors.new_empty(*batch, matrix.shape[-2])


torch.library.define("torchgamp::product", "(Tensor vectors, Tensor matrix) -> Tensor")
torch.library.impl("torchgamp::product", "default", _opaque)
torch.library.register_fake("torchgamp::product", _shape_alone)
torch.library.register_autograd(
    "torchgamp::product", _Product.backward, setup_context=_Product.setup_context
)
