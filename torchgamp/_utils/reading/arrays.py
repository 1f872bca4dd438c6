"""Named arrays from NumPy, MATLAB, torch, HDF5, Matrix Market and text files."""

import contextlib
import os
import pickle
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchgamp._utils.reading.errors import reading
from torchgamp._utils.reading.text import read_table
from torchgamp._utils.tensors import as_sparse_tensor, as_tensor

Arrays = dict[str, Tensor]

_NUMBERS = (np.ndarray, np.number, int, float)
WHOLE = "array"  # the name of a file's content, if it has none of its own


def read_arrays(path: str | os.PathLike[str]) -> Arrays:
    """The numeric arrays in a file. Sparse ones stay so, and nested ones are "outer.inner"."""
    path = Path(path)
    suffix = "".join(path.suffixes[-2:] if path.suffix == ".gz" else path.suffixes[-1:]).lower()
    if suffix not in _READERS:
        raise ValueError(f"{path} must end in one of {', '.join(_READERS)}")
    with reading(path, f"a {suffix} file of plain arrays"):
        return dict(_numeric(_READERS[suffix](path), ""))


def located(source: str | os.PathLike[str]) -> tuple[str, str | None]:
    """The path and the name in "PATH" or "PATH:NAME". A path may have a colon of its own."""
    path, _, name = str(source).rpartition(":")
    return (path, name) if Path(path).suffix and not Path(source).is_file() else (str(source), None)


def describe(arrays: Arrays) -> str:
    """The names and shapes, for an error message."""
    listed = [f"{name} {'×'.join(map(str, a.shape)) or 'scalar'}" for name, a in arrays.items()]
    return ", ".join(listed[:20] + ["..."] * (len(listed) > 20)) or "no numeric arrays"


def pick(arrays: Arrays, name: str | None, option: str) -> Tensor:
    """The array called `name`, or else the only one besides single numbers."""
    if name is None:
        names = [WHOLE] if WHOLE in arrays else [k for k in arrays if arrays[k].numel() > 1]
        if len(names := names or list(arrays)) == 1:
            return arrays[names[0]]
    elif (key := name.strip("/").replace("/", ".") if name not in arrays else name) in arrays:
        return arrays[key]
    problem = "needs the name of an array" if name is None else f"{name!r} is not in the file"
    raise ValueError(f"{option} {problem}; the file holds: {describe(arrays)}")


def _read_npz(path: Path) -> Any:
    arrays = {}
    with np.load(path, allow_pickle=False) as archive:
        if {"format", "data", "shape"} <= set(archive.files):
            from scipy.sparse import load_npz

            return load_npz(path)
        for name in archive.files:
            with contextlib.suppress(ValueError):  # a pickled object, which is never loaded
                arrays[name] = archive[name]
    return arrays


def _read_mat(path: Path) -> Any:
    from matio import load_from_mat

    with warnings.catch_warnings(action="ignore"):  # about MATLAB objects, which are skipped
        return load_from_mat(str(path), raw_data=True)


def _read_torch(path: Path) -> Any:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:  # whose own advice is to let the file run code
        raise ValueError("it holds other objects, or is damaged; save a dict of tensors") from error


def _read_hdf5(path: Path) -> Any:
    import h5py

    arrays = {}

    def keep(name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset) and node.dtype.kind in "biufc":
            values, packed = node[()], node.attrs.keys() & {"scale_factor", "add_offset"}
            if packed:  # as netCDF stores it
                values = values * node.attrs.get("scale_factor", 1) + node.attrs.get(
                    "add_offset", 0
                )
            arrays[name.replace("/", ".")] = values

    with h5py.File(path, "r") as file:
        file.visititems(keep)
    return arrays


def _read_matrix_market(path: Path) -> Any:
    from scipy.io import mmread

    return mmread(path)


def _read_text(path: Path) -> Any:
    values, names = read_table(path)
    return {name: values[:, i] for i, name in enumerate(names) if name} | {WHOLE: values}


_READERS: dict[str, Callable[[Path], Any]] = {
    ".npz": _read_npz,
    ".npy": lambda path: np.load(path, allow_pickle=False),
    ".mat": _read_mat,
    **dict.fromkeys((".pt", ".pth"), _read_torch),
    **dict.fromkeys((".h5", ".hdf5"), _read_hdf5),
    **dict.fromkeys((".mtx", ".mtx.gz"), _read_matrix_market),
    **dict.fromkeys((".csv", ".tsv", ".txt", ".dat"), _read_text),
}


def _numeric(value: Any, name: str) -> Iterator[tuple[str, Tensor]]:
    """Cells and the elements of a struct array are numbered as in MATLAB: c{2} and s(2).field."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            if not str(key).startswith("__"):
                yield from _numeric(item, f"{name}.{key}" if name else str(key))
    elif isinstance(value, Tensor):
        yield name or WHOLE, value.detach() if value.layout == torch.strided else value.to_sparse()
    elif hasattr(value, "tocoo"):
        yield name or WHOLE, as_sparse_tensor(value, name)
    elif isinstance(value, np.ndarray) and value.dtype.names:
        for number, item in enumerate(value.ravel("F"), 1):
            fields = {field: item[field] for field in value.dtype.names}
            yield from _numeric(fields, name if value.size == 1 else f"{name}({number})")
    elif isinstance(value, np.ndarray) and value.dtype == object:
        for number, item in enumerate(value.ravel("F"), 1):
            yield from _numeric(item, f"{name}{{{number}}}")
    elif isinstance(value, _NUMBERS) and np.asarray(value).dtype.kind in "biufc":
        yield name or WHOLE, as_tensor(value, name)
