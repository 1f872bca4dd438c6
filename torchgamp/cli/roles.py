"""Finding the matrix and the measurements among the arrays, whichever way they lie."""

import functools
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from torchgamp._utils.reading import Arrays, describe, located, pick, read_arrays
from torchgamp._utils.reading.arrays import WHOLE


class Sources:
    """The arrays that each option may mean: NAME in `file`, PATH, or PATH:NAME."""

    def __init__(self, file: str | None) -> None:
        self.file, self.read = file, functools.cache(read_arrays)

    def candidates(self, given: str | None, option: str, taken: list[Tensor]) -> Arrays:
        """By how they are reported. If no name is given, those that are not `taken` already."""
        path, name = self._located(given, option)
        arrays, lead = self.read(path), "" if path == self.file else f"{path}:"
        if name is not None:
            return {lead + name: pick(arrays, name, option)}
        if WHOLE in arrays and lead:
            return {path: arrays[WHOLE]}
        return {lead + k: v for k, v in arrays.items() if all(v is not other for other in taken)}

    def one(self, given: str | None, option: str) -> Tensor | None:
        if given is None:
            return None
        path, name = self._located(given, option)
        return pick(self.read(path), name, option)

    def without_column(self, A: Tensor, y: Tensor, given: str | None) -> Tensor:
        """A, less the column y if both come from the one table of `given` for --matrix."""
        arrays = self.read(self._located(given, "--matrix")[0])
        if arrays.get(WHOLE) is not A or not any(y is column for column in arrays.values()):
            return A
        return A[:, (y[:, None] != A).any(0)]

    def _located(self, given: str | None, option: str) -> tuple[str, str | None]:
        if given is None and self.file is None:
            raise ValueError(f"{option} is needed: a path or PATH:NAME; or give one FILE for all")
        if self.file is None or given is None:
            return located(given or self.file or "")
        path, name = located(given)
        is_path = given not in self.read(self.file) and (name or Path(path).is_file())
        return (path, name) if is_path else (self.file, given)


class Pair(NamedTuple):
    matrix: str
    measurements: str
    transposed: bool  # A is stored with one column for each measurement


def choose(matrices: Arrays, measurements: Arrays) -> Pair:
    """The only pair whose shapes fit, or else the one that their names or a wide A single out."""
    fitting = [
        Pair(a, y, len(A) not in _sizes(values))
        for a, A in matrices.items()
        for y, values in measurements.items()
        if A is not values and A.ndim == 2 and _fits(A, values, len(matrices) == 1)
    ]
    pairs = [p for p in fitting if _last(p.measurements) == "y"] or fitting
    pairs = [p for p in pairs if (_last(p.matrix), _last(p.measurements)) == ("A", "y")] or pairs
    # Beside a tall matrix, the array that fits its rows may be x, and the other one y.
    upright = [p for p in pairs if not p.transposed]
    if len(upright) == 1 and len(A := matrices[upright[0].matrix]) <= A.shape[1]:
        pairs = upright
    if len(pairs) == 1:
        return pairs[0]
    found = "Several pairs of arrays could be" if pairs else "No two arrays can be"
    found += " the matrix" + ", perhaps transposed," * any(p.transposed for p in pairs)
    raise ValueError(
        f"{found} and its measurements; name them with --matrix and --measurements, and check "
        f"their sizes, in which a header such as 0 counts as a row. "
        f"There are: {describe(matrices | measurements)}"
    )


def choose_measurements(arrays: Arrays, m: int) -> str:
    """The name of y, when a model brings its own A with m rows."""
    names = [name for name, values in arrays.items() if m in values.shape] or list(arrays)
    names = [name for name in names if _last(name) == "y"] or names
    if len(names) != 1:
        raise ValueError(f"--measurements is needed; there are: {describe(arrays)}")
    return names[0]


def in_rows(values: Tensor, length: int, option: str, columns: bool) -> tuple[Tensor, bool]:
    """`values` as (length,) or (count, length), and whether they were stored as columns.

    `columns` settles a square array.
    """
    if length not in _sizes(values):
        raise ValueError(
            f"{option} has shape {tuple(values.shape)}, but the matrix needs {length} values for "
            "each signal; check the names, and that the matrix has one row for each measurement"
        )
    values = values.to_dense().reshape(_sizes(values))
    if values.ndim == 2 and values.shape[0] == length and (columns or values.shape[1] != length):
        return values.T, True
    return values, False


def _fits(A: Tensor, y: Tensor, only_matrix: bool) -> bool:
    return (only_matrix or len(_sizes(A)) == 2) and any(size in _sizes(y) for size in A.shape)


def _sizes(values: Tensor) -> list[int]:
    return [size for size in values.shape if size != 1] or [1]


def _last(name: str) -> str:
    return name.replace(":", ".").rpartition(".")[2]
