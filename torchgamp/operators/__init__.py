"""Operators: the linear map A, as a matrix or matrix-free."""

from torchgamp.operators.base import Operator
from torchgamp.operators.convert import as_operator
from torchgamp.operators.dense import Dense

__all__ = ["Dense", "Operator", "as_operator"]
