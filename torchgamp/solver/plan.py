"""Which algorithms `algorithm="auto"` tries, in which order."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchgamp.layers import Problem, Variance
from torchgamp.numerics import probes, sum_abs2
from torchgamp.operators.spectrum import can_decompose

_SMALL = 2**12  # entries of an A that is far from the large-system limit, and cheap to decompose
_MAX_ENTRY_WORK = 2**29  # k²·n of one iteration of VAMP with per-entry variances
_PATIENCE = 30


class Attempt(NamedTuple):
    """One run, on the signals that earlier ones left unsettled."""

    algorithm: str
    variance: Variance = "uniform"
    damping: float | None = None
    patience: int | None = None
    accepts_nmse: float = np.inf  # a converged run that expects a larger error is not final
    eligible: np.ndarray | None = None  # (batch,) or (1,) booleans; None for all


def attempts(problem: Problem, variance: Variance) -> Iterator[Attempt]:
    """From the cheapest to the sturdiest."""
    operator = problem.operator
    suits_gamp = _looks_iid(problem)
    if suits_gamp.any():
        yield Attempt("gamp", variance, patience=_PATIENCE, eligible=suits_gamp)
        yield Attempt("gamp", variance, damping=0.7, patience=_PATIENCE, eligible=suits_gamp)
    work = min(operator.m, operator.n) ** 2 * operator.n
    if can_decompose(operator) and work <= _MAX_ENTRY_WORK:
        yield Attempt("vamp", damping=0.8, patience=_PATIENCE, accepts_nmse=1e-2)
        yield Attempt("vamp", "entry", damping=0.5, patience=_PATIENCE)
    else:
        yield Attempt("vamp", damping=0.8, patience=_PATIENCE)
        yield Attempt("vamp", damping=0.4, patience=_PATIENCE)


@torch.no_grad()
def _looks_iid(problem: Problem) -> np.ndarray:
    """Whether each A has the even columns and the spectrum of an i.i.d. zero-mean matrix."""
    operator, like = problem.operator, problem.energy
    m, n = operator.m, operator.n
    if m * n <= _SMALL or operator.row_gains(like) is not None:
        return np.zeros(1, dtype=bool)
    # The eigenvalues of AAᴴ have E[λ²]/E[λ]² = 1 + m/n under the Marchenko-Pastur law.
    back = operator.rmatvec(operator.for_each_map(probes(max(1, 1024 // m), m, like)))
    spread = m * sum_abs2(operator.matvec(back)).mean(0) / sum_abs2(back).mean(0).square()
    suits = (spread < 1.2 * (1 + m / n)) & (spread > 1 + 0.3 * m / n)
    columns = operator.column_gains(like) if suits.any() else None
    if columns is not None:
        suits = suits & _are_even(columns, m)
    return suits.flatten().numpy(force=True)


def _are_even(columns: Tensor, m: int) -> Tensor:
    """Whether the squared norms differ by no more than Gaussian columns of length m would."""
    slack = 1.3 + 10 / m**0.5
    mean = columns.mean(-1, keepdim=True)
    low, high = columns.aminmax(dim=-1, keepdim=True)
    return (high < slack * mean) & (low * slack * slack > mean)
