"""Cheap facts about A that say which algorithm it suits. Each is a (batch or 1,) array."""

import math

import numpy as np
import torch
from torch import Tensor

from torchgamp.numerics import abs2, floored, probes, sum_abs2
from torchgamp.operators import Dense, Operator
from torchgamp.operators.krylov import solve_gram
from torchgamp.operators.spectrum import Spectrum

_SAMPLED_ROWS = 512  # enough to judge the columns of a tall matrix by


@torch.no_grad()
def spread(operator: Operator, like: Tensor) -> np.ndarray:
    """E[λ²]/E[λ]² of AAᴴ's eigenvalues, over the 1 + m/n that the Marchenko-Pastur law gives."""
    m, n = operator.m, operator.n
    signs = probes(math.ceil(400 / m), m, like)
    back = operator.rmatvec(operator.for_each_map(signs) if operator.batch_shape else signs)
    sums = torch.cat([sum_abs2(operator.matvec(back)), sum_abs2(back)], -1).numpy(force=True)
    fourth, second = sums.astype(float).mean(0).reshape(-1, 2).T
    return m * fourth / second**2 / (1 + m / n)


@torch.no_grad()
def looks_iid(operator: Operator, like: Tensor) -> np.ndarray:
    """Whether A has the spectrum and the even columns of an i.i.d. zero-mean matrix."""
    m, n = operator.m, operator.n
    if operator.row_gains(like) is not None:
        return np.zeros(1, dtype=bool)
    relative = spread(operator, like)
    suits = (relative < 1.2) & (relative > (n + 0.3 * m) / (n + m))  # and not near-orthogonal
    if isinstance(operator, Dense) and m >= 2 * _SAMPLED_ROWS:
        operator = Dense(operator.matrix()[..., :: m // _SAMPLED_ROWS, :])
    columns = operator.column_gains(like) if suits.any() else None
    if columns is None:
        return suits
    gains = columns.numpy(force=True)
    slack, mean = (
        1.3 + 10 / operator.m**0.5,
        gains.mean(-1),
    )  # more than Gaussian columns would need
    return suits & (gains.max(-1) < slack * mean) & (gains.min(-1) * slack**2 > mean)


@torch.no_grad()
def is_coherent(spectrum: Spectrum, like: Tensor) -> np.ndarray:
    """Whether columns stay more alike than chance once the rows have been made orthonormal.

    One shared variance cannot express "this column or its twin", so on such a matrix plain
    VAMP settles on a wrong answer and trusts it.
    """
    rows, n = spectrum.rows, spectrum.rows.n
    affordable = max(1, 2**21 // n // math.prod(rows.batch_shape))
    count = min(n, max(16, affordable) if isinstance(rows, Dense) else min(4, affordable))
    chosen = (2 * torch.arange(count, device=like.device) + 1) * n // (2 * count)
    units = rows.for_each_map(torch.nn.functional.one_hot(chosen, n).to(like.dtype))
    columns = rows.matvec(units)
    ridge = 1e-6 * spectrum.gains.amax(-1, keepdim=True)
    if spectrum.cg_steps:
        whitened = solve_gram(rows, columns, torch.ones_like(ridge), 1e3 * ridge, spectrum.cg_steps)
    else:
        whitened = columns / (spectrum.gains + ridge)
    overlaps = abs2(rows.rmatvec(whitened))  # (count, batch, n)
    own = (overlaps * units).sum(-1)
    likeness = ((overlaps * (1 - units)).amax(-1) / floored(own)).sqrt().numpy(force=True)
    rank = min(max(1.0, spectrum.counts.sum(-1).min().item()), n)
    chance = math.sqrt(2 * math.log(n) * (1 - rank / n) / rank)
    return (np.median(likeness, 0) > max(0.35, 1.2 * chance)) | (
        likeness.max(0) > max(0.95, 3 * chance)
    )
