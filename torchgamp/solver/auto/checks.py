"""Reasons to doubt a run that has converged. Each check gives a (batch,) array."""

import os
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2, halves, least_noise, mean_abs2, probes, sum_abs2
from torchgamp._utils.tensors import on_host
from torchgamp.layers import State
from torchgamp.solver.auto.models import Model

E=lambda k,d: float(os.environ.get(k,d))
MARGIN = E("MARGIN",15.0)  # nats over "y has nothing to do with A", which luck does not reach
TAILS = E("TAILS",5.0)  # standard errors of the kurtosis
TWINS = 0.92  # a correlation that 32 random rows do not show by chance
POOR_FIT = E("PF",0.1)  # expected NMSE
_BLOCK = 1024


class Doubts(NamedTuple):
    """(batch,) booleans."""

    failed: np.ndarray  # it did not converge, or fits no better than luck
    ambiguous: np.ndarray  # similar columns could stand in for each other
    misfit: np.ndarray  # the slab misses a scale
    poor: np.ndarray  # it expects a large error
    crowded: np.ndarray  # it is poor or a misfit, with too many entries for the sampler to mend

    def any(self) -> np.ndarray:
        return self.failed | self.ambiguous | self.misfit | self.poor


def could_be_luck(log_evidence: Tensor, model: Model) -> np.ndarray:
    """Whether a z that is unrelated to A explains y about as well."""
    problem, channel = model.problem, model.channel
    params = channel.start(model.params.channel, problem.energy)
    o = problem.y.new_zeros(len(problem.y), problem.operator.m)
    unrelated = channel.log_normaliser(problem.y, o, problem.energy, params).sum(-1, keepdim=True)
    return ~(on_host(log_evidence - unrelated) > MARGIN)


def misses_y(state: State, model: Model) -> np.ndarray:
    """Whether x leaves more of y than its own estimate of Gaussian noise accounts for."""
    problem = model.problem
    if not (model.channel.gaussian and problem.em.channel.is_free("noise_var")):
        return np.zeros(len(state.x), dtype=bool)
    left = mean_abs2(problem.y - problem.operator.matvec(state.x))
    doubt = mean_abs2(problem.operator.matvec(state.x_var.sqrt() * probes(1, problem.operator.n, left)))
    return on_host(left - 2 * state.params.channel["noise_var"] - 0.1 * doubt - 100 * least_noise(left) * problem.energy) > 0


def is_poor(state: State) -> np.ndarray:
    """Whether the posterior itself expects a large error."""
    return on_host(state.x_var.sum(-1, keepdim=True) - POOR_FIT * sum_abs2(state.x)) > 0


def misses_a_scale(state: State, m: int) -> np.ndarray:
    """Whether the entries that were taken for zeros look like more than noise.

    A slab that a large entry has stretched leaves the small ones among them.
    """
    zeros, squares = 1 - state.support, abs2(state.r) / state.r_var
    weighted = zeros * squares
    sums = [zeros.sum(-1), weighted.sum(-1), torch.linalg.vecdot(weighted, squares), weighted.amax(-1)]
    count, second, fourth, largest = torch.stack(sums).numpy(force=True).astype(np.float64) + 1e-30
    half, n = halves(state.r), state.r.shape[-1]
    kurtosis = fourth * count / second**2 / (1 + 1 / half) - 1
    many = np.maximum(1.5 * (second / count - 1), kurtosis * np.sqrt((1 + half) / 2))
    # One entry that stands out: the noise that it has inflated bounds its own square.
    freedom = np.maximum(m - (n - count), 1)
    one = -half * freedom * np.log1p(-np.minimum(largest / freedom, 0.999)) - np.log(n)
    if os.environ.get("V"): print(count, second, kurtosis, largest, one)
    return (many > np.maximum(TAILS / np.sqrt(half * count), 0.2)) | (one > E("ONE", 6))


def are_dependent(state: State, A: Tensor) -> np.ndarray:
    """Whether the active columns of A, (batch or 1, m, n), are nearly dependent."""
    active = state.support > 0.5
    count = int(active.sum(-1).max())
    if count < 2:
        return np.zeros(len(active), dtype=bool)
    used, entries = active.to(torch.uint8).sort(descending=True, stable=True)
    used, entries = used[:, :count], entries[:, :count]
    columns = A.mT.expand(len(active), -1, -1)
    found = []
    for rows in torch.arange(len(active), device=A.device).split(max(1, 2**20 // (count * A.shape[-2]))):
        some = torch.nn.functional.normalize(columns[rows[:, None], entries[rows]], dim=-1) * used[rows, :, None]
        factor, failed = torch.linalg.cholesky_ex(some @ some.mH + (1 - used[rows]).diag_embed())
        pivots = abs2(factor.diagonal(dim1=-2, dim2=-1))
        left = 1 - used[rows].sum(-1) / A.shape[-2]
        found.append((failed > 0) | (pivots.amin(-1) < (1 - TWINS**2) * left))
    return torch.cat(found).numpy(force=True)


def twins(support: Tensor, sketch: Tensor) -> np.ndarray:
    """The pairs (3, count) of signal, entry and entry: both active, with nearly equal columns."""
    active = (support > 0.5).numpy(force=True)
    groups = [np.arange(len(active))] if len(sketch) == 1 else np.arange(len(active))[:, None]
    found = [np.zeros((3, 0), dtype=int)]
    for signals, rows in zip(groups, sketch.numpy(force=True), strict=True):
        used = np.flatnonzero(active[signals].any(0))
        first, second = used[_similar(rows[:, used].T)]
        signal, pair = np.nonzero(active[signals][:, first] & active[signals][:, second])
        found.append(np.stack([signals[signal], first[pair], second[pair]]))
    return np.concatenate(found, 1)


def _similar(columns: np.ndarray) -> np.ndarray:
    """The pairs (2, count) among `columns` (count, rows) that are nearly parallel.

    Sorting by one coordinate brings them close, so that many columns need few comparisons.
    """
    order = np.arange(len(columns))
    columns = torch.nn.functional.normalize(torch.from_numpy(columns), dim=1, eps=1e-30)
    if len(columns) > _BLOCK:
        order = columns[:, 0].abs().numpy().argsort()
        columns = columns[order]
    pairs = [np.zeros((2, 0), dtype=int)]
    for start in range(0, len(columns), _BLOCK):
        block = columns[start : start + _BLOCK + _BLOCK // 32]
        overlaps = (block @ block.mH).fill_diagonal_(0)
        overlaps = overlaps.abs() if overlaps.is_complex() else overlaps.abs_()
        if overlaps.max() > TWINS:
            pairs.append(start + (overlaps.triu() > TWINS).nonzero().numpy().T)
    return order[np.concatenate(pairs, 1)]
