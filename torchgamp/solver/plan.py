"""Which algorithms `algorithm="auto"` tries, in which order."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from torchgamp.layers import Problem, Variance
from torchgamp.operators import Dense, Sparse
from torchgamp.operators.spectrum import can_decompose, spectrum
from torchgamp.solver.facts import has_even_columns, is_coherent, looks_random

_SMALL = 2**14  # entries of an A so far from the large-system limit that a poor fit may be luck
# Limits on k²·n, the work of one VAMP iteration with per-entry variances.
_ENTRY_WORK_AS_LAST_RESORT, _ENTRY_WORK_IF_COHERENT = 2**27, 2**33


class Attempt(NamedTuple):
    """One run, on the signals that earlier ones left unsettled."""

    algorithm: str
    variance: Variance = "uniform"
    damping: float | None = None
    eligible: np.ndarray = np.ones(1, dtype=bool)  # for each signal, or for all
    accepts_nmse: float = np.inf  # a converged run that expects a larger error is not final
    accepts_density: float = 1  # nor is one with a larger share of non-zeros
    only_above_nmse: float = 0  # signals whose best estimate is better than this skip the run
    softened: bool = False  # no entry is taken to be certainly non-zero
    second_opinion: np.ndarray = np.zeros(1, dtype=bool)  # which signals get one
    supervised: bool = True  # given up when it stalls, and audited when it ends


def attempts(problem: Problem, variance: Variance, owner: Any) -> Iterator[Attempt]:
    """From the cheapest to the sturdiest. Facts are found only when an attempt needs them."""
    operator, like = problem.operator, problem.energy
    small = operator.m * operator.n <= _SMALL
    good_fit = 1e-2 if small else np.inf
    iid = looks_random(problem)
    iid = iid & has_even_columns(problem) if iid.any() else iid
    # On a dense x and a nearly square A, GAMP crawls where VAMP is exact at once.
    density = 0.7 if 0.9 <= operator.m / operator.n < 1.5 and can_decompose(operator) else 1
    gamp = Attempt("gamp", variance, eligible=iid, accepts_nmse=good_fit, accepts_density=density)
    yield gamp._replace(damping=0.95)
    yield gamp._replace(damping=0.8, softened=True)

    if isinstance(operator, Dense | Sparse) and not can_decompose(operator):
        # Per-entry variances cope with uneven columns far more cheaply than conjugate gradients.
        # Sparse columns overlap by chance far more than dense ones.
        suits = (
            looks_random(problem, 1.5, 0.7)
            if isinstance(operator, Sparse)
            else looks_random(problem, 1.5)
        )
        yield Attempt("gamp", "entry", 0.7, suits)

    work = min(operator.m, operator.n) ** 2 * operator.n if can_decompose(operator) else np.inf
    coherent = is_coherent(spectrum(operator, like, owner), like)
    by_entry = coherent & (work <= _ENTRY_WORK_IF_COHERENT)
    vamp = Attempt("vamp", eligible=~by_entry, accepts_nmse=good_fit, second_opinion=coherent)
    yield vamp._replace(damping=0.8)
    yield vamp._replace(damping=0.4, softened=True)
    by_entry = by_entry | small | (~iid & (work <= _ENTRY_WORK_AS_LAST_RESORT))
    entry = Attempt("vamp", "entry", eligible=by_entry, second_opinion=coherent)
    yield entry._replace(damping=0.5)
    yield entry._replace(damping=0.25, softened=True)
    yield vamp._replace(damping=0.2, eligible=~by_entry, softened=True, only_above_nmse=1e-2)
