"""Dense matrix products in full precision, each by the kernel that is fastest for its shape."""

from typing import Any

import torch
from torch import Tensor

from torchgamp._utils.precision import constant_when_compiled, is_lowered, without_tf32
from torchgamp._utils.tensors import can_inspect, on_each_part

# oneDNN uses AVX-512 on processors where MKL declines to, and is a tenth slower without it.
# The operation is private to torch. Without it, products are only slower.
_PREFERS_ONEDNN = (
    torch.backends.cpu.get_cpu_capability() == "AVX512"
    and torch.backends.mkldnn.is_available()
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
)
_WORTH_THREADS = 2**18  # matrix entries
_WORTH_A_CALL = 2**20  # multiplications
_WORTH_ONEDNN = 2**24  # multiplications; it builds a kernel for each new shape


def multiply(vectors: Tensor, matrix: Tensor, adjoint: bool = False) -> Tensor:
    """`matrix` (..., m, n), or its adjoint, applied to each of `vectors` (..., n or m)."""
    if matrix.is_complex():
        vectors = vectors.to(matrix.dtype)
        if adjoint:  # conjugating the vectors twice spares a copy of the matrix
            return _product(vectors.conj(), matrix, True).conj().resolve_conj()
    elif vectors.is_complex():
        return on_each_part(lambda parts: multiply(parts, matrix, adjoint), vectors)
    return _product(vectors, matrix, adjoint)


def _product(vectors: Tensor, matrix: Tensor, transposed: bool) -> Tensor:
    if torch.compiler.is_compiling():
        if _is_exporting():
            return _by_matmul(vectors, matrix, transposed)
        # A compiler would choose its own kernel and precision. For a small product, that costs
        # less than calling ours.
        large = vectors.numel() * matrix.numel() // vectors.shape[-1] >= _WORTH_A_CALL
        if is_lowered(matrix.is_cuda) or (matrix.is_cpu and matrix.ndim == 2 and large):
            return torch.ops.torchgamp.product(vectors.resolve_conj(), matrix, transposed)
    return _by_best_kernel(vectors, matrix, transposed)


@constant_when_compiled
def _is_exporting() -> bool:
    """Were torch 2.11 to trace this call, it would answer yes under `torch.compile` too."""
    return torch.compiler.is_exporting()


def _by_best_kernel(vectors: Tensor, matrix: Tensor, transposed: bool) -> Tensor:
    if is_lowered(matrix.is_cuda):
        with without_tf32(matrix):
            return _by_best_kernel(vectors, matrix, transposed)
    if not (matrix.is_cpu and vectors.ndim == matrix.ndim == 2):
        return _by_matmul(vectors, matrix, transposed)
    count, (m, n) = vectors.shape[0], matrix.shape
    if count > 1 and count * m * n >= _WORTH_ONEDNN and _can_use_onednn(vectors, matrix):
        return _OneDNNProduct.apply(vectors, matrix, transposed)
    if count < 8 and m * n >= _WORTH_THREADS and not (m % 2 and n % 2):
        if m % 2 or not (n % 2 or matrix.is_contiguous()):
            return _by_halves(vectors, matrix.mT, not transposed)
        return _by_halves(vectors, matrix, transposed)
    return _by_matmul(vectors, matrix, transposed)


def _by_halves(vectors: Tensor, matrix: Tensor, transposed: bool) -> Tensor:
    """BLAS gives a thin product one thread on some processors, but a batch of two gets two."""
    count, (m, n) = vectors.shape[0], matrix.shape
    halves = matrix.view(2, m // 2, n)
    if transposed:
        return torch.bmm(vectors.reshape(count, 2, m // 2).transpose(0, 1), halves).sum(0)
    return torch.bmm(vectors.expand(2, -1, -1), halves.mT).transpose(0, 1).reshape(count, m)


def _by_matmul(vectors: Tensor, matrix: Tensor, transposed: bool) -> Tensor:
    if matrix.ndim > 2:
        return (vectors.unsqueeze(-2) @ (matrix if transposed else matrix.mT)).squeeze(-2)
    return vectors @ matrix if transposed else torch.nn.functional.linear(vectors, matrix)


def _can_use_onednn(vectors: Tensor, matrix: Tensor) -> bool:
    inspectable = can_inspect(vectors) and can_inspect(matrix)  # `torch.func` cannot follow it
    return _PREFERS_ONEDNN and matrix.dtype == torch.float32 and inspectable


def _remember(ctx: Any, inputs: tuple[Tensor, Tensor, bool], output: Tensor | None = None) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.transposed = inputs[2]


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
    (vectors, matrix), for_vectors, for_matrix = ctx.saved_tensors, None, None
    if ctx.needs_input_grad[0]:
        back = _product(grad.conj().contiguous(), matrix, not ctx.transposed).conj()
        for_vectors = back.sum_to_size(vectors.shape)
    if ctx.needs_input_grad[1]:
        left, right = (vectors.conj(), grad) if ctx.transposed else (grad, vectors.conj())
        if matrix.ndim == 2:
            for_matrix = left.reshape(-1, matrix.shape[0]).mT @ right.reshape(-1, matrix.shape[1])
        else:
            for_matrix = (left[..., None] * right[..., None, :]).sum_to_size(matrix.shape)
    return for_vectors, for_matrix, None


class _OneDNNProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vectors: Tensor, matrix: Tensor, transposed: bool) -> Tensor:
        _remember(ctx, (vectors, matrix, transposed))
        weight = matrix.mT if transposed else matrix
        return torch.ops.mkldnn._linear_pointwise(vectors, weight, None, "none", [], "")

    backward = staticmethod(_gradients)


def _shape_alone(vectors: Tensor, matrix: Tensor, transposed: bool) -> Tensor:
    batch = torch.broadcast_shapes(vectors.shape[:-1], matrix.shape[:-2])
    return vectors.new_empty(*batch, matrix.shape[-1 if transposed else -2])


_OPAQUE = "torchgamp::product"
torch.library.define(_OPAQUE, "(Tensor vectors, Tensor matrix, bool transposed) -> Tensor")
torch.library.impl(_OPAQUE, "default", lambda *given: _by_best_kernel(*given).contiguous())
torch.library.register_fake(_OPAQUE, _shape_alone)
torch.library.register_autograd(_OPAQUE, _gradients, setup_context=_remember)
