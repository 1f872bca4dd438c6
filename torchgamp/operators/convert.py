"""Accepting whatever users pass as A."""

from typing import Any

from torchgamp.operators.base import Operator
from torchgamp.operators.dense import Dense


def as_operator(A: Any) -> Operator:
    """An `Operator` for a tensor, an array or an operator."""
    return A if isinstance(A, Operator) else Dense(A)
