"""Generalised AMP: Algorithm 1 of the paper."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchgamp.layers.base import Guess, Layer, Problem, State, corrected
from torchgamp.numerics import blend, floored, row_mean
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

    def prepare(self, problem: Problem, owner: Any = None) -> Problem:
        operator, squared = problem.operator, None
        if self.variance == "entry" and (squared := operator.squared()) is None:
            raise ValueError(
                f"variance='entry' needs the entries of |A|², which {type(operator).__name__} "
                "does not offer; use variance='uniform' or a dense matrix"
            )
        column = problem.squared_norm / operator.n
        return problem._replace(prepared=Gains(column / operator.m, column, squared))

    def _begin(self, state: State, problem: Problem, guess: Guess | None) -> State:
        q = state.x.new_zeros(state.x.shape[0], problem.operator.m)
        if guess is not None:  # find the q that goes with x, as lines 4 to 7 would in the end
            z, v = problem.operator.matvec(state.x), _output_variance(state, problem.prepared)
            for _ in range(8):
                q, _ = self.channel(problem.y, z - v * q, v, state.params)
            q = q * guess.usable
        return state._replace(memory=GAMPMemory(q))

    def _iterate(self, state: State, problem: Problem) -> State:
        operator, gains, params = problem.operator, problem.prepared, state.params
        damping = params.get("damping")

        v = _output_variance(state, gains)  # line 3
        o = torch.addcmul(operator.matvec(state.x), state.memory.q, v, value=-1)  # line 4
        params = params | self.channel.update(problem.y, o, v, params, problem.em)
        q, u = self.channel(problem.y, o, v, params)  # lines 5 to 8
        q = blend(state.memory.q, q, damping)
        s = _input_variance(u, gains)  # line 9
        r = torch.addcmul(state.x, operator.rmatvec(q), corrected(s, "step", params))  # line 10
        s = corrected(s, "inflation", params)
        posterior, params = self._denoise(r, s, params, problem)  # lines 11 and 12

        x = blend(state.x, posterior.mean, damping)
        return State(x, posterior.var, posterior.support, r, s, params, GAMPMemory(q))


def _output_variance(state: State, gains: Gains) -> Tensor:
    if gains.squared is None:
        return state.x_var.sum(-1, keepdim=True) * gains.row
    return gains.squared.matvec(state.x_var)


def _input_variance(u: Tensor, gains: Gains) -> Tensor:
    if gains.squared is None:
        return floored(row_mean(u) * gains.column).reciprocal()
    return floored(gains.squared.rmatvec(u.expand(-1, gains.squared.m))).reciprocal()
