"""Soft-threshold AMP, after Donoho, Maleki and Montanari."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2, blend, floored, l1_minimax, mean_abs2
from torchgamp.layers.base import Layer, corrected, damping_of_measurements
from torchgamp.layers.state import Guess, Problem, State


class AMPMemory(NamedTuple):
    onsager: Tensor  # (batch, m) the last residual, times the denoiser's divergence over m


class AMPLayer(Layer):
    """One iteration with the minimax threshold. It reads neither the prior nor the noise level."""

    name = "amp"
    needs_gaussian_noise, variances = True, ("uniform",)

    def prepare(self, problem: Problem) -> Problem:
        _, threshold = l1_minimax(problem.operator.m / problem.operator.n)
        # The threshold is in standard deviations of one real part.
        return problem._replace(prepared=threshold * (0.5**0.5 if problem.y.is_complex() else 1))

    def begin(self, state: State, problem: Problem, guess: Guess | None) -> State:
        return state._replace(memory=AMPMemory(torch.zeros_like(problem.y)))

    def iterate(self, state: State, problem: Problem) -> State:
        operator, params = problem.operator, state.params.layer
        inverse_gain = operator.n / problem.squared_norm
        residual = problem.y - operator.matvec(state.x) + state.memory.onsager
        r = state.x + operator.rmatvec(residual) * corrected(inverse_gain, "step", params)
        r_var = floored(corrected(mean_abs2(residual) * inverse_gain, "inflation", params))

        kept = torch.relu(1 - problem.prepared * (r_var / floored(abs2(r))).sqrt())
        support = (kept > 0).to(kept.dtype)
        slope = (support + kept) / 2 if r.is_complex() else support
        onsager = residual * (slope.sum(-1, keepdim=True) / operator.m)

        memory = AMPMemory(blend(state.memory.onsager, onsager, damping_of_measurements(params)))
        x = blend(state.x, kept * r, params.get("damping"))
        return State(x, slope * r_var, support, r, r_var, state.params, memory)
