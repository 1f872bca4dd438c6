"""Accepting whatever users pass as A, without importing the packages it may come from."""

from typing import Any

import torch
from torch import Tensor

from torchgamp._utils.tensors import as_tensor
from torchgamp.operators.base import Operator
from torchgamp.operators.dense import Dense
from torchgamp.operators.functions import NumPyOperator, Physics
from torchgamp.operators.sparse import Sparse


def as_operator(A: Any, y: Any = None) -> Operator:
    """An `Operator` for a matrix, dense or sparse, or a SciPy, PyLops or deepinv operator.

    A deepinv operator does not know its shapes, so they are found from a batch `y`.
    """
    if isinstance(A, Operator):
        return A
    if isinstance(A, Tensor):
        return Dense(A) if A.layout == torch.strided else Sparse.of(A)
    if hasattr(A, "tocoo"):
        return Sparse.of(A)
    if hasattr(A, "rmatvec"):
        return NumPyOperator(A)
    if hasattr(A, "A_adjoint"):
        if y is None:
            raise ValueError(
                "A is a deepinv operator, which does not know the shape of x; "
                "pass torchgamp.operators.Physics(A, shape)"
            )
        example = A.A_adjoint(as_tensor(y, "y")[:1])
        return Physics(A, example.shape[1:], example)
    return Dense(A)


def owned(A: Any) -> Operator:
    """An operator whose matrix `load_state_dict` may overwrite without touching the caller's."""
    operator = as_operator(A)
    if operator is not A and isinstance(operator, Dense):
        matrix = operator.matrix()
        if not (matrix.requires_grad or isinstance(matrix, torch.nn.Parameter)):
            return Dense(matrix * 1.0)
    return operator
