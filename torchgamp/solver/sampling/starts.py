"""Where one signal's chains begin."""

import numpy as np

from torchgamp.solver.sampling.draws import CHAINS
from torchgamp.solver.sampling.regression import Design


def start_values(
    design: Design, estimates: list[np.ndarray], y: np.ndarray | None, most: int
) -> np.ndarray:
    """(CHAINS, n): the `estimates`, the first of them more often, then least squares on `y` if
    it determines x, and nothing.
    """
    room = max(1, min(most, int(0.85 * design.m)))
    sparse = []
    for x in (estimates[0], *estimates[:0:-1])[:4]:
        x = x.copy()
        x[np.argsort(-abs(x))[room:]] = 0
        sparse.append(_independent(design, x))
    values = np.zeros((CHAINS, design.n), design.columns.dtype)
    values[: CHAINS - 2] = (sparse[:1] * 2 + sparse * 4)[: CHAINS - 2]
    if y is not None and design.n <= min(most, design.m):
        values[-2] = _independent(design, np.linalg.lstsq(design.columns.T, y, rcond=1e-4)[0])
    return values


def rounded(values: np.ndarray) -> np.ndarray:
    """To about two digits, so that the rounding errors of an earlier run change nothing."""
    if values.dtype.kind == "c":
        return rounded(values.real) + 1j * rounded(values.imag)
    fraction, exponent = np.frexp(values)
    return np.ldexp(np.round(32 * fraction) / 32, exponent)


def _independent(design: Design, x: np.ndarray) -> np.ndarray:
    """The same Ax from columns that do not depend on each other."""
    active = np.flatnonzero(x)
    columns = design.columns[active].T
    kept = abs(np.diagonal(np.linalg.qr(columns, mode="r"))) > 1e-5
    if kept.all():
        return x
    values = np.zeros_like(x)
    values[active[kept]] = np.linalg.lstsq(columns[:, kept], columns @ x[active], rcond=1e-4)[0]
    return values
