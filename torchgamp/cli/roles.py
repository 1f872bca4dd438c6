"""Finding the matrix and the measurements among a file's arrays, whichever way they lie."""

from torch import Tensor

from torchgamp._utils.arrays import describe, pick

Arrays = dict[str, Tensor]


def choose(
    arrays: Arrays, matrix: str | None, measurements: str | None, taken: set
) -> tuple[str, str]:
    """The names of A and y: those given, or else the only pair whose shapes fit."""
    for name, option in ((matrix, "--matrix"), (measurements, "--measurements")):
        if name is not None:
            pick(arrays, name, option)
    if matrix is not None and measurements is not None:
        return matrix, measurements
    free = [name for name in arrays if name not in taken]
    pairs = [
        (a, y)
        for a in ([matrix] if matrix else free)
        for y in ([measurements] if measurements else free)
        if a != y and _fits(arrays[a].squeeze(), arrays[y].squeeze())
    ]
    pairs = [pair for pair in pairs if [n.rpartition(".")[2] for n in pair] == ["A", "y"]] or pairs
    if len(pairs) != 1:
        found = "Several pairs of arrays could be" if pairs else "No two arrays can be"
        raise ValueError(
            f"{found} the matrix and its measurements; name them with --matrix and "
            f"--measurements. The file holds: {describe(arrays)}"
        )
    return pairs[0]


def choose_measurements(arrays: Arrays, name: str | None, m: int, taken: set) -> str:
    """The name of y, when a model brings its own A with m rows."""
    fitting = [n for n, a in arrays.items() if n not in taken and m in a.shape]
    if name is None and ("y" in fitting or len(fitting) == 1):
        return "y" if "y" in fitting else fitting[0]
    pick(arrays, name, "--measurements")
    return name or next(iter(arrays))


def in_rows(values: Tensor, length: int, option: str, columns: bool) -> tuple[Tensor, bool]:
    """`values` as (length,) or (count, length), and whether they were stored as columns.

    `columns` settles a square array.
    """
    values = values.squeeze() if values.numel() > 1 else values.flatten()
    if values.ndim == 2 and values.shape[0] == length and (columns or values.shape[1] != length):
        return values.T, True
    if values.shape[-1] != length:
        raise ValueError(
            f"{option} has shape {tuple(values.shape)}, but the matrix needs {length} values for "
            "each signal; check the names, and that the matrix has one row for each measurement"
        )
    return values, False


def _fits(A: Tensor, y: Tensor) -> bool:
    return A.ndim == 2 and y.ndim in (1, 2) and len(A) in y.shape
