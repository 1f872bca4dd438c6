"""The model that the user gave, and the variants of it that `auto` may try."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchgamp._utils.numerics import floored
from torchgamp._utils.tensors import on_host
from torchgamp.channels import Channel
from torchgamp.layers import GAMPLayer, Parameters, Problem, State
from torchgamp.operators import Dense, Mask
from torchgamp.operators.cache import Cache
from torchgamp.parameters import MStep
from torchgamp.priors import Change, Hints, Prior
from torchgamp.solver.outcome import chosen_rows

_REFITS = 6  # EM steps; they start from a posterior that is already known


class Model(NamedTuple):
    prior: Prior
    channel: Channel
    params: Parameters  # those that are given
    problem: Problem
    norms: Tensor | None = None  # (·, n) by which the columns of A were divided
    symmetric: bool = False  # y does not tell z from −z

    @property
    def refinable(self) -> bool:
        """Whether regressions on single supports can describe each signal's posterior."""
        coupled = self.prior.joint or self.problem.em.couples_signals()
        return self.prior.has_mixture and not (coupled or self.symmetric)

    @property
    def fits_a_mean(self) -> bool:
        return any(name.startswith("mean") for name in self.problem.em.prior.pools)

    def allows_nothing(self) -> np.ndarray:
        """Whether the given parameters leave x no variance, (batch or 1,)."""
        problem = self.problem
        params = self.prior.start(self.params.prior, problem.signal_energy, 0.5)
        _, var = self.prior.moments(params, problem.signal_energy, problem.y.is_complex())
        return on_host(var.amax(-1)) == 0

    def select(self, chosen: np.ndarray) -> "Model":
        """For the signals that the booleans `chosen` mark."""
        problem, params = chosen_rows((self.problem, self.params), chosen)
        return self._replace(problem=problem, params=params)

    def varied(self, change: Change, best: State | None) -> "Model | None":
        """This model with one `change`, or None if the user has ruled that out."""
        problem = self.problem
        messages = (problem.energy, problem.energy) if best is None else (best.r, best.r_var)
        hints = Hints(*messages, problem.operator.m / problem.operator.n)
        variant = self.prior.variant(change, self.params.prior, problem.em.prior, hints)
        if variant is None:
            return None
        problem, norms = problem._replace(em=problem.em._replace(prior=variant.em)), self.norms
        if change == "rescaled":
            problem, norms = _with_even_columns(problem)
        params = self.params._replace(prior=variant.params)
        return Model(variant.prior, self.channel, params, problem, norms, self.symmetric)

    def with_free_noise(self) -> "Model":
        """This model, with a noise variance that was given left to EM instead."""
        em, params = self.problem.em, self.params
        if "noise_var" in em.channel or "noise_var" not in params.channel:
            return self
        em = em._replace(channel=MStep(em.channel.pools | {"noise_var": None}, em.channel.shapes))
        channel = {name: value for name, value in params.channel.items() if name != "noise_var"}
        return self._replace(
            problem=self.problem._replace(em=em), params=params._replace(channel=channel)
        )

    def reported(self, state: State, variant: "Model") -> State:
        """A `state` that `variant` reached, in this model's units and parameters."""
        given = {k: v for k, v in self.params.channel.items() if k not in self.problem.em.channel}
        state = state._replace(params=state.params.updated(channel=given))
        if variant.norms is not None:
            x, x_var, support, r, r_var, *_ = state
            norms, gains = variant.norms, variant.norms.square()
            state = State(x / norms, x_var / gains, support, r / norms, r_var / gains, state.params)
        if variant.prior is not self.prior or variant.norms is not None:
            return self.refitted(state)
        return state

    def refitted(self, state: State) -> State:
        """`state` with the parameters of this model's prior, as EM finds them from its r."""
        energy = floored((state.x.abs().square() + state.x_var).mean(-1, keepdim=True))
        layer, problem = GAMPLayer(self.prior, self.channel), self.problem
        params = layer.completed(self.params, problem._replace(signal_energy=energy))
        for _ in range(_REFITS if problem.em.prior.pools else 0):
            _, params = layer.denoise(state.r, state.r_var, params, problem)
        return state._replace(params=params.updated(channel=state.params.channel))


def _with_even_columns(problem: Problem) -> tuple[Problem, Tensor]:
    operator = problem.operator
    gains = operator.column_gains(problem.energy)
    assert gains is not None
    norms = torch.where(gains > 0, gains * operator.n / problem.squared_norm, 1).sqrt()
    if operator.dense:
        operator = Dense(
            operator.to_matrix(norms) / (norms[:, None] if operator.batch_shape else norms)
        )
    else:
        operator = operator @ Mask(1 / norms[0], operator.n)
    return problem._replace(operator=operator, cache=Cache()), norms
