"""Entries that pass for outliers.

If most rows of a sparse column are taken for outliers, no birth can see that column, and without
its birth none of those rows looks ordinary. Only a change of both gets out of that.
"""

import numpy as np

from torchgamp.solver.sampling.regression import Design

AGREEMENT = 3.0  # standard deviations within which two rows ask for the same value
_COLUMNS = 16  # that are tried, which bounds the cost


def mistaken_rows(
    design: Design, outliers: np.ndarray, residuals: np.ndarray, deviation: np.ndarray
) -> np.ndarray:
    """The rows (chains, m) that one more entry would turn from `outliers` into ordinary ones or
    back, if that leaves at least two outliers fewer.

    `deviation` (chains, m) is that of ordinary `residuals`.
    """
    found = np.zeros_like(outliers)
    hidden = (2.0 * outliers - 1) @ design.squares > 0
    for chain in np.flatnonzero(hidden.any(1)):
        columns = design.columns[hidden[chain]]
        columns = columns[np.argsort(-(abs(columns) ** 2 @ outliers[chain]))[:_COLUMNS]]
        column, row = (columns * outliers[chain]).nonzero()
        values = residuals[chain, row] / columns[column, row]  # that each row asks of each column
        errors = abs(residuals[chain] - values[:, None] * columns[column])
        left = np.where(
            columns[column] != 0, errors > AGREEMENT * deviation[chain], outliers[chain]
        )
        best = min(left, key=np.count_nonzero, default=outliers[chain])
        found[chain] = (best != outliers[chain]) & (best.sum() < outliers[chain].sum() - 1)
    return found
