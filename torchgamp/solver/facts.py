"""Cheap facts about A that say which algorithm it suits. Each is a (batch or 1,) array."""

import math

import numpy as np
import torch
from torch import Tensor

from torchgamp.layers import Problem
from torchgamp.numerics import abs2, floored, probes
from torchgamp.operators import Dense
from torchgamp.operators.derived import Stacked
from torchgamp.operators.krylov import solve_gram
from torchgamp.operators.spectrum import Spectrum

_SAMPLED_ROWS = 512  # enough to judge the columns of a tall matrix by
_ALIKE = 0.35  # a correlation between columns that matters, unless chance explains it


@torch.no_grad()
def looks_random(problem: Problem, widest: float = 1.2, alike: float = _ALIKE) -> np.ndarray:
    """Whether two products with A look as they would for independent zero-mean entries.

    The spread of AAᴴ's eigenvalues may be up to `widest` times theirs, and a column's
    correlation with another up to `alike`.
    """
    operator, like = problem.operator, problem.energy
    m, n, inner = operator.m, operator.n, getattr(operator, "inner", operator)
    if (inner if isinstance(operator, Stacked) else operator).row_gains(like) is not None:
        return np.zeros(1, dtype=bool)
    vectors = probes(1 + math.ceil(300 / m), n, like)
    vectors[0], vectors[0, n // 2] = 0, 1  # picks out one column
    images = operator.matvec(operator.for_each_map(vectors) if operator.batch_shape else vectors)
    back, there = (
        abs2(t).numpy(force=True).reshape(len(vectors), -1, t.shape[-1])
        for t in (operator.rmatvec(images), images)
    )
    # Under the Marchenko-Pastur law, E[λ²]/E[λ]² is 1 + m/n. Orthogonal rows give 1.
    mean_gain = problem.squared_norm.numpy(force=True)[:, 0] / m
    spread = back[1:].sum((0, 2)) / (there[1:].sum((0, 2)) * mean_gain + 1e-30)
    overlaps = np.partition(back[0], -min(2, n))[:, -2:]
    likeness = np.sqrt(overlaps[:, 0] / (overlaps[:, -1] + 1e-30))
    return (
        (spread < widest * (1 + m / n))
        & (spread > 1 + 0.5 * m / n)
        & (likeness < max(alike, 1.6 * math.sqrt(2 * math.log(n) / m)))
        & ((there[1:] == 0).all(0).mean(-1) < 0.02)  # empty rows
    )


@torch.no_grad()
def has_even_columns(problem: Problem) -> np.ndarray:
    """Whether the column norms, where they are known, differ no more than Gaussian ones."""
    operator = problem.operator
    if isinstance(operator, Dense) and operator.m >= 2 * _SAMPLED_ROWS:
        operator = Dense(operator.matrix()[..., :: operator.m // _SAMPLED_ROWS, :])
    columns = operator.column_gains(problem.energy)
    if columns is None:
        return np.ones(1, dtype=bool)
    gains, slack = columns.numpy(force=True), 1.3 + 10 / operator.m**0.5
    mean = gains.mean(-1)
    return (gains.max(-1) < slack * mean) & (gains.min(-1) * slack**2 > mean)


@torch.no_grad()
def is_coherent(spectrum: Spectrum, like: Tensor) -> np.ndarray:
    """Whether columns stay more alike than chance after VAMP's linear step has whitened them.

    One shared variance cannot express "this column or its twin", so on such a matrix plain
    VAMP settles on a wrong answer and trusts it.
    """
    rows, n, gains, counts = spectrum.rows, spectrum.rows.n, spectrum.gains, spectrum.counts
    affordable = max(1, 2**21 // n // math.prod(rows.batch_shape))
    count = min(n, max(16, affordable) if isinstance(rows, Dense) else min(4, affordable))
    chosen = (2 * torch.arange(count, device=like.device) + 1) * n // (2 * count)
    units = rows.for_each_map(torch.nn.functional.one_hot(chosen, n).to(like.dtype))
    columns, ridge = rows.matvec(units), spectrum.typical_gain  # as near the noise floor
    if spectrum.cg_steps:
        whitened = solve_gram(rows, columns, torch.ones_like(ridge), ridge, spectrum.cg_steps)
    else:
        whitened = columns / (gains + ridge)
    overlaps = abs2(rows.rmatvec(whitened))  # (count, batch, n)
    own = (overlaps * units).sum(-1)
    likeness = ((overlaps * (1 - units)).amax(-1) / floored(own)).sqrt().numpy(force=True)

    passed = gains / (gains + ridge)
    rank = ((counts * passed).sum(-1).square() / (counts * passed.square()).sum(-1)).numpy(
        force=True
    )
    chance = np.sqrt(2 * math.log(n) * np.maximum(1 - rank / n, 0) / rank)
    typical = np.median(likeness, 0) > np.maximum(_ALIKE, 1.2 * chance)
    return typical | (likeness.max(0) > np.maximum(0.95, 3 * chance))
