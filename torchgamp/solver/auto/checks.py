"""Reasons to doubt a run. Each check gives (batch,) booleans."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2, halves, norm, row_mean, tiny
from torchgamp._utils.tensors import on_host
from torchgamp.layers import State
from torchgamp.operators import Operator
from torchgamp.priors.slab import OFF_CENTRE
from torchgamp.solver.auto.matrix import MatrixFacts
from torchgamp.solver.auto.models import Model
from torchgamp.solver.auto.similarity import are_dependent, has_twins
from torchgamp.solver.outcome import Outcome, chosen_rows
from torchgamp.solver.result import Status
from torchgamp.solver.sampling.hidden import AGREEMENT
from torchgamp.solver.stopping import measured_variance

# Nats over "y has nothing to do with A". A search finds flukes that gain a few, and the evidence
# of a small problem is off by as many again.
LUCK = 15.0
# An expected NMSE at which a run may be stuck, rather than limited by the noise.
POOR_FIT = 0.1
# Standard errors, or nats for a single entry, by which the zeros must differ from noise.
SIGNIFICANT = 6.0
# The share by which they may differ however many they are, since r_var is itself an estimate.
NEGLIGIBLE = 0.25
# Fewer active entries than this let EM fit a channel's noise to the few measurements that bind.
FEW_ACTIVE = 2.5
SETTLED_MEAN = 16  # active entries, from which EM cannot fit a slab or the noise to a few of them
TIGHT = max(OFF_CENTRE)  # a mean over the root mean square; the sampler allows no narrower slab
SHARP = 1e-4  # r_var over the square of an entry, below which the noise can hide little


class Doubts(NamedTuple):
    """(batch,) booleans."""

    failed: np.ndarray  # the run did not converge, or fits y no better than luck would
    ambiguous: np.ndarray  # similar columns could stand in for each other
    misfit: np.ndarray  # the model does not suit what the run found
    poor: np.ndarray  # it expects a large error
    crowded: np.ndarray  # it is inexact, with so many entries that it may be stuck short of x

    @classmethod
    def none(cls, batch: int) -> "Doubts":
        return cls(*np.zeros((5, batch), dtype=bool))

    def any(self) -> np.ndarray:
        return self.failed | self.ambiguous | self.misfit | self.poor | self.crowded


@torch.inference_mode()
def doubts_about(outcome: Outcome, model: Model, A: MatrixFacts, chosen: np.ndarray) -> Doubts:
    """For a run of `model` on the `chosen` signals of those that `A` describes."""
    state, problem, whitens = outcome.state, model.problem, outcome.algorithm[0] != "gamp"
    failed, ambiguous, misfit, poor, crowded = doubts = Doubts.none(len(outcome.status))
    failed |= outcome.status != Status.CONVERGED
    sums = measured_variance(state), norm(state.x).square(), state.support.sum(-1)
    variance, energy, count = torch.stack(sums).numpy(force=True)
    # One vector with wrong signs passes for noise in all of them.
    poor |= variance > (SHARP if model.symmetric and model.prior.joint else POOR_FIT) * energy
    crowded |= is_crowded(count, problem.operator) & (variance > SHARP * energy)
    if model.prior.discrete:
        ambiguous |= whitens  # one variance for all cannot say which of similar columns is unsure
    elif model.prior.entrywise:
        misfit |= misses_a_scale(state, problem.operator.m)
        misplaced = model.prior.misplaces(state.support, state.params.prior, problem.em.prior)
        misfit |= False if misplaced is None else misplaced.numpy(force=True)
        support = state.support[:, : A.operator.n]
        if whitens:
            ambiguous |= np.broadcast_to(A.coherent, chosen.shape)[chosen]
        if whitens and A.spectrum.basis is not None:
            ambiguous |= are_dependent(support, chosen_rows(A.whitened, chosen))
        elif not A.operator.orthonormal_rows:
            learns_places = bool(problem.em.prior.shapes) or not model.prior.separable
            sketch, each = chosen_rows(A.sketch, chosen), count / problem.operator.vectors
            ambiguous |= has_twins(support, each, sketch, learns_places)
    # Luck needs a choice to act on, of support, signs or noise, and a run that claims a fit.
    tunes = model.symmetric or bool(problem.em.channel.pools)
    chooses = tunes or on_host(state.support.amin(-1)) < 0.5
    failed |= chooses & (ambiguous | ~poor) & could_be_luck(outcome.log_evidence, model)
    if not doubts.any().any():
        return doubts
    # x is zero, whatever else, if y is or the prior allows no entry.
    silent = (on_host(problem.energy) < 2 * tiny(problem.energy)) | model.allows_nothing()
    return Doubts(*[doubt & ~silent for doubt in doubts])


def could_be_luck(log_evidence: Tensor, model: Model) -> np.ndarray:
    """Whether a z that is unrelated to A explains y about as well."""
    problem, channel = model.problem, model.channel
    # The evidence says nothing of the empty rows of A, so neither may this.
    measured = problem.operator.measured(problem.energy) if channel.additive else None
    energy = problem.energy if measured is None else problem.energy / row_mean(1.0 * measured)
    o = problem.y.new_zeros(len(problem.y), problem.operator.m)
    each = channel.log_normaliser(problem.y, o, energy, channel.start(model.params.channel, energy))
    unrelated = (each if measured is None else each * measured).sum(-1, keepdim=True)
    return ~(on_host(log_evidence - unrelated) > LUCK)


def is_crowded(entries: np.ndarray, operator: Operator) -> np.ndarray:
    """Whether the `entries` that a fit uses are so many that other supports may fit y as well."""
    return (entries > operator.m / 2) & (operator.m < operator.n)


def is_overfitted(state: State, model: Model, few_rows: bool, even: np.ndarray) -> np.ndarray:
    """Whether EM has fitted its parameters to so few entries that they may hide others.

    A slab can close in on values that are alike by chance, or miss the scale of short columns
    unless all are `even`. The noise can swallow whatever one or two entries leave of y, if it is
    not Gaussian or there are `few_rows`.
    """
    count = on_host(state.support.sum(-1))
    few = count < SETTLED_MEAN
    if not (few.any() and model.refinable and any(em.pools for em in model.problem.em)):
        return np.zeros_like(few)
    if model.channel.gaussian:  # a quick bound on `blurred`, with at most 2·count active
        few &= 2 * count * on_host(state.r_var.amax(-1)) > SHARP * on_host(norm(state.x)) ** 2
    if not few.any():
        return few
    active = state.support > 0.5
    values, count = (state.x / state.support).where(active, 0), on_host(active.sum(-1))
    energy, noise = on_host(abs2(values).sum(-1)), on_host((state.r_var * active).sum(-1))
    alike = model.fits_a_mean & (on_host(abs2(values.sum(-1))) > TIGHT**2 * count * energy)
    swallowed = bool(model.problem.em.channel.pools) & (count < FEW_ACTIVE)
    blurred = (alike | ~even | swallowed & few_rows) & (noise > SHARP * energy)
    return few & (blurred | swallowed & (not model.channel.gaussian))


@torch.inference_mode()
def hides_an_entry(state: State, model: Model) -> np.ndarray:
    """Whether most of some column lies in measurements that were taken for outliers."""
    problem, mixture = model.problem, model.channel.as_mixture(state.params.channel)
    squared = problem.operator.squared() if mixture is not None and model.refinable else None
    if mixture is None or squared is None:
        return np.zeros(len(state.x), dtype=bool)
    ordinary = mixture[1].amin(0) + squared.matvec(state.x_var).real
    outliers = abs2(problem.y - problem.operator.matvec(state.x)) > AGREEMENT**2 * ordinary
    return on_host((squared.rmatvec(2 * outliers.to(ordinary) - 1).real > 0).any(-1)) > 0


def misses_a_scale(state: State, m: int) -> np.ndarray:
    """Whether the entries that were taken for zeros look like more than noise.

    A slab that a large entry has stretched leaves the small ones among them. They show as a
    larger variance, as heavier tails, or as one entry that stands out.
    """
    half, n = halves(state.r), state.r.shape[-1]
    squares = abs2(state.r).div_(state.r_var)
    of_zeros = torch.addcmul(squares, squares, state.support, value=-1)
    sums = (
        state.support.sum(-1),
        of_zeros.sum(-1),
        of_zeros.amax(-1),
        squares.mul_(of_zeros).sum(-1),
    )
    active, second, largest, fourth = torch.stack(sums).numpy(force=True).astype(np.float64)
    count, second = np.maximum(n - active, 1e-9), np.maximum(second, 1e-9)
    kurtosis = fourth * count / second**2 / (1 + 1 / half) - 1
    excess = np.maximum((second / count - 1) * math.sqrt(3), kurtosis)  # in like standard errors
    # The noise that an entry has inflated bounds its own square.
    freedom = np.maximum(m - active, 1)
    surprise = -half * freedom * np.log1p(-np.minimum(largest / freedom, 0.999)) - np.log(n)
    return (excess > np.maximum(SIGNIFICANT / np.sqrt(half * count), NEGLIGIBLE)) | (
        surprise > SIGNIFICANT
    )
