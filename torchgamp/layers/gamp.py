"""Generalised AMP: Algorithm 1 of the paper."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchgamp._utils.numerics import blend, floored, row_mean
from torchgamp.layers.base import Layer, corrected, damping_of_measurements
from torchgamp.layers.state import Guess, Problem, State
from torchgamp.layers.symmetry import positive_on_average
from torchgamp.operators import Operator


class GAMPMemory(NamedTuple):
    q: Tensor  # (batch, m) the scaled residual


class Gains(NamedTuple):
    """How A carries variances: uniformly, or through `squared` = |A|²."""

    row: Tensor  # ‖A‖²_F/(m·n), which turns Σ x_var into v
    column: Tensor  # ‖A‖²_F/n
    squared: Operator | None


class GAMPLayer(Layer):
    """One iteration of Algorithm 1, followed by EM for the parameters that ask for it."""

    name = "gamp"

    def check(self, operator: Operator) -> None:
        super().check(operator)
        if self.variance == "entry" and not operator.explicit and operator.squared() is None:
            raise ValueError(
                f"variance='entry' needs the entries of |A|², which {type(operator).__name__} "
                "does not offer; use variance='uniform' or a dense matrix"
            )

    def prepare(self, problem: Problem) -> Problem:
        operator = problem.operator
        squared = operator.squared() if self.variance == "entry" else None
        column = problem.squared_norm / operator.n
        return problem._replace(prepared=Gains(column / operator.m, column, squared))

    def begin(self, state: State, problem: Problem, guess: Guess | None) -> State:
        q = state.x.new_zeros(state.x.shape[0], problem.operator.m)
        # Where both signs are likely, the search for the residual swings between them.
        if guess is not None and not self.channel.may_be_symmetric:
            z, v = problem.operator.matvec(state.x), _output_variance(state, problem.prepared)
            q = self._settled_residual(z, v, state, problem) * guess.usable
        return state._replace(memory=GAMPMemory(q))

    def iterate(self, state: State, problem: Problem) -> State:
        operator, gains, y = problem.operator, problem.prepared, problem.y
        params, own = state.params, state.params.layer

        v = _output_variance(state, gains)  # line 3
        o = torch.addcmul(operator.matvec(state.x), state.memory.q, v, value=-1)  # line 4
        params = params.updated(
            channel=self.channel.update(y, o, v, params.channel, problem.em.channel)
        )
        q, u = self.channel(y, o, v, params.channel)  # lines 5 to 8
        u = positive_on_average(u, q, v, self.channel)
        q = blend(state.memory.q, q, damping_of_measurements(own))
        s = _input_variance(u, gains)  # line 9
        r = torch.addcmul(state.x, operator.rmatvec(q), corrected(s, "step", own))  # line 10
        s = corrected(s, "inflation", own)
        posterior, params = self.denoise(r, s, params, problem)  # lines 11 and 12

        x = blend(state.x, posterior.mean, own.get("damping"))
        return State(x, posterior.var, posterior.support, r, s, params, GAMPMemory(q))

    def expected_fit(self, state: State, problem: Problem) -> Tensor:
        z, v = problem.operator.matvec(state.x), _output_variance(state, problem.prepared)
        return self._bethe_fit(z, v, state.memory.q, state, problem)


def _output_variance(state: State, gains: Gains) -> Tensor:
    if gains.squared is None:
        return state.x_var.sum(-1, keepdim=True) * gains.row
    return gains.squared.matvec(state.x_var)


def _input_variance(u: Tensor, gains: Gains) -> Tensor:
    if gains.squared is None:
        return floored(row_mean(u) * gains.column).reciprocal()
    return floored(gains.squared.rmatvec(u.expand(-1, gains.squared.m))).reciprocal()
