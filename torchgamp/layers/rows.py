"""GAMP's view of all rows of A or of a block of them, and what a block tells x."""

import itertools
from typing import NamedTuple

import torch
from torch import Tensor

from torchgamp._utils.numerics import floored, row_mean
from torchgamp.layers.state import Problem
from torchgamp.operators import Operator
from torchgamp.parameters import Params


class Messages(NamedTuple):
    """Gaussian messages about x, in the form in which those of several blocks add up."""

    weighted: Tensor  # (batch, n) the mean times the precision
    precision: Tensor  # (batch, 1 or n)

    def plus(self, other: "Messages | None") -> "Messages":
        if other is None:
            return self
        return Messages(self.weighted + other.weighted, self.precision + other.precision)

    def moments(self) -> tuple[Tensor, Tensor]:
        """r and its variance."""
        var = floored(self.precision).reciprocal()
        return self.weighted * var, var

    @staticmethod
    def sums_to_the_end(each: "tuple[Messages, ...]") -> "list[Messages]":
        """Of the last one, the last two and so on. Subtracting from one total would drift."""
        sums: list[Messages] = []
        for message in each[::-1]:
            sums.append(message.plus(sums[-1] if sums else None))
        return sums


class Rows(NamedTuple):
    """They carry variances uniformly, or through `squared` = |A|²."""

    operator: Operator
    squared: Operator | None
    row_gain: Tensor  # the mean |A|² of an entry, which turns Σ x_var into v
    column_gain: Tensor  # the same times the number of rows
    span: slice  # their place in y

    @staticmethod
    def of(problem: Problem, by_entry: bool) -> "Rows":
        operator, gain = problem.operator, problem.squared_norm / problem.operator.n
        squared = operator.squared() if by_entry else None
        return Rows(operator, squared, gain / operator.m, gain, slice(None))

    def split(self, count: int) -> "tuple[Rows, ...]":
        ends = [self.operator.m * block // count for block in range(count + 1)]
        return tuple(
            Rows(
                self.operator.rows(start, end),
                None if self.squared is None else self.squared.rows(start, end),
                self.row_gain,
                self.row_gain * (end - start),
                slice(start, end),
            )
            for start, end in itertools.pairwise(ends)
        )

    def output_variance(self, x_var: Tensor) -> Tensor:
        """v, as in line 3."""
        if self.squared is None:
            return x_var.sum(-1, True) * self.row_gain
        return self.squared.matvec(x_var)

    def predicted(self, x: Tensor, x_var: Tensor, q: Tensor) -> tuple[Tensor, Tensor]:
        """o and v, as in lines 3 and 4."""
        v = self.output_variance(x_var)
        return torch.addcmul(self.operator.matvec(x), q, v, value=-1), v

    def precision(self, u: Tensor) -> Tensor:
        """1/s, as in line 9."""
        if self.squared is None:
            return row_mean(u) * self.column_gain
        return self.squared.rmatvec(u.expand(-1, self.squared.m))

    def message(self, x: Tensor, q: Tensor, u: Tensor, step: Tensor | None = None) -> Messages:
        precision, back = self.precision(u), self.operator.rmatvec(q)
        back = back if step is None else back * step
        return Messages(torch.addcmul(back, x, precision), precision)


def own_values(params: Params, span: slice) -> Params:
    """A channel's parameters for the measurements in `span`."""
    return {
        name: value[:, span] if value.ndim == 2 and value.shape[1] > 1 else value
        for name, value in params.items()
    }
