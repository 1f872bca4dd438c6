"""Entries that pass for outliers.

If every row of a sparse column is taken for an outlier, no birth can see that column, and without
its birth none of those rows looks ordinary. Only a change of both gets out of that.
"""

import numpy as np

from torchgamp.solver.sampling.regression import Design

AGREEMENT = 3.0  # standard deviations within which two rows ask for the same value


def explained_rows(
    design: Design, outliers: np.ndarray, residuals: np.ndarray, deviation: np.ndarray
) -> np.ndarray:
    """The most `outliers` (chains, m) that one more entry would explain together, if two or more.

    `deviation` (chains, m) is that of ordinary `residuals`.
    """
    found = np.zeros_like(outliers)
    hidden = (~outliers @ design.squares == 0) & (design.gains > 0)
    for chain in np.flatnonzero(hidden.any(1)):
        rows = np.flatnonzero(outliers[chain])
        columns, residual = design.columns[hidden[chain]][:, rows], residuals[chain, rows]
        column, row = columns.nonzero()
        values = residual[row] / columns[column, row]  # that each row asks of each column
        errors = abs(residual - values[:, None] * columns[column])
        agree = (errors < AGREEMENT * deviation[chain, rows]) & (columns[column] != 0)
        best = agree[agree.sum(1).argmax()]
        found[chain, rows] = best & (best.sum() > 1)
    return found
