"""Dense matrix products, each sent to the torch kernel that is fastest for its shape."""

import torch
from torch import Tensor


def multiply(vectors: Tensor, matrix: Tensor, adjoint: bool = False) -> Tensor:
    """`matrix` (..., m, n), or its adjoint, applied to each of `vectors` (..., n or m)."""
    if matrix.is_complex():
        vectors = vectors.to(matrix.dtype)
        if adjoint:  # conjugating the vectors twice spares a copy of the matrix
            return _product(vectors.conj(), matrix).conj().resolve_conj()
    elif vectors.is_complex():
        return torch.complex(*multiply(torch.stack([vectors.real, vectors.imag]), matrix, adjoint))
    return _product(vectors, matrix if adjoint else matrix.mT)


def _product(vectors: Tensor, matrix: Tensor) -> Tensor:
    """Row vectors times a matrix."""
    if matrix.ndim > 2:
        return (vectors.unsqueeze(-2) @ matrix).squeeze(-2)
    return vectors @ matrix
