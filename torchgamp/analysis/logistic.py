"""Locating a phase transition by a logistic fit."""

from typing import Any, NamedTuple

import numpy as np

_LOGIT_OF_90_PERCENT = np.log(9)


class Transition(NamedTuple):
    """The ρ at which 50%, 90% and 10% of the trials succeed."""

    rho: float
    low: float
    high: float


def fit_transition(rhos: Any, successes: Any, trials: int) -> Transition:
    """Fit P(success) = sigmoid(a − b·ρ) to the number of `successes` at each of `rhos`.

    If all trials succeed or all fail, the transition lies beyond the grid: `rho` is that end of
    the grid, and the error bar runs on to 1 or 0.
    """
    rhos, rate = np.asarray(rhos, dtype=float), np.asarray(successes) / trials
    first, last = float(rhos.min()), float(rhos.max())
    if rate.min() == 1:
        return Transition(last, last, max(last, 1.0))
    if rate.max() == 0:
        return Transition(first, 0.0, first)
    # A search over centre and width cannot run away, as Newton's method does on a clean step.
    spacing = max(last - first, 1e-3) / max(len(rhos) - 1, 1)
    centres = np.linspace(first, last, 10 * len(rhos) + 1)[:, None, None]
    widths = np.geomspace(spacing / 4, max(last - first, spacing), 40)[:, None]
    logits = _LOGIT_OF_90_PERCENT * (centres - rhos) / widths
    loss = (np.logaddexp(0, logits) - rate * logits).sum(-1)
    best_centre, best_width = np.unravel_index(loss.argmin(), loss.shape)
    centre, width = float(centres.flat[best_centre]), float(widths.flat[best_width])
    return Transition(centre, max(centre - width, 0.0), min(centre + width, max(last, 1.0)))
