"""Soft-threshold AMP, after Donoho, Maleki and Montanari."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchgamp.channels import AWGN
from torchgamp.layers.base import Guess, Layer, Problem, State, corrected
from torchgamp.numerics import abs2, blend, floored, l1_minimax, mean_abs2


class AMPMemory(NamedTuple):
    onsager: Tensor  # (batch, m) the last residual, times the denoiser's divergence over m


class AMPLayer(Layer):
    """One iteration with the minimax threshold. It reads neither the prior nor the noise level."""

    name = "amp"

    def prepare(self, problem: Problem, owner: Any = None) -> Problem:
        if not isinstance(self.channel, AWGN) or self.variance != "uniform":
            raise ValueError(
                "algorithm='amp' needs the AWGN channel and variance='uniform'; "
                "use algorithm='gamp' or 'auto'"
            )
        _, threshold = l1_minimax(problem.operator.m / problem.operator.n)
        # The threshold is in standard deviations of one real part.
        return problem._replace(prepared=threshold * (0.5**0.5 if problem.y.is_complex() else 1))

    def _begin(self, state: State, problem: Problem, guess: Guess | None) -> State:
        return state._replace(memory=AMPMemory(torch.zeros_like(problem.y)))

    def _iterate(self, state: State, problem: Problem) -> State:
        operator, params = problem.operator, state.params
        inverse_gain = operator.n / problem.squared_norm
        residual = problem.y - operator.matvec(state.x) + state.memory.onsager
        r = state.x + operator.rmatvec(residual) * corrected(inverse_gain, "step", params)
        r_var = floored(corrected(mean_abs2(residual) * inverse_gain, "inflation", params))

        kept = torch.relu(1 - problem.prepared * (r_var / floored(abs2(r))).sqrt())
        support = (kept > 0).to(kept.dtype)
        slope = (support + kept) / 2 if r.is_complex() else support
        onsager = residual * (slope.sum(-1, keepdim=True) / operator.m)

        damping = params.get("damping")
        memory = AMPMemory(blend(state.memory.onsager, onsager, damping))
        x = blend(state.x, kept * r, damping)
        return State(x, slope * r_var, support, r, r_var, params, memory)
