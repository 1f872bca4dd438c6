"""Reading named arrays from the files that people keep them in."""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchgamp._utils.tensors import as_tensor


def read_arrays(path: str | os.PathLike[str]) -> dict[str, Tensor]:
    """The numeric arrays in a .npz, .npy, .mat or .pt file, dense; nested ones as "outer.inner"."""
    path = Path(path)
    reader = _READERS.get(path.suffix.lower())
    if reader is None:
        raise ValueError(f"{path} must end in one of {', '.join(_READERS)}")
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist; check the path")
    try:
        return dict(_numeric(reader(path), ""))
    except Exception as error:  # each library has its own ways to reject a file
        raise ValueError(
            f"{path} is damaged, or is not a {path.suffix} file of plain arrays; save it again "
            "with numpy.savez, MATLAB's save, or torch.save of a dict of tensors"
        ) from error


def describe(arrays: Mapping[str, Tensor]) -> str:
    """The names and shapes, for an error message."""
    listed = (f"{name} {'×'.join(map(str, a.shape)) or 'scalar'}" for name, a in arrays.items())
    return ", ".join(listed) or "no numeric arrays"


def pick(arrays: Mapping[str, Tensor], name: str | None, option: str) -> Tensor:
    """The array called `name`, or the only one."""
    if name is None and len(arrays) == 1:
        return next(iter(arrays.values()))
    if name is None or name not in arrays:
        problem = "is needed" if name is None else f"{name!r} is not in the file"
        raise ValueError(f"{option} {problem}; the file holds: {describe(arrays)}")
    return arrays[name]


def _read_npz(path: Path) -> dict[str, Any]:
    arrays = {}
    with np.load(path, allow_pickle=False) as archive:
        for name in archive.files:
            with contextlib.suppress(ValueError):  # a pickled object, which is never loaded
                arrays[name] = archive[name]
    return arrays


def _read_mat(path: Path) -> dict[str, Any]:
    from pymatreader import read_mat

    with warnings.catch_warnings(action="ignore"):  # about MATLAB objects, which are skipped
        return read_mat(path)


_READERS: dict[str, Callable[[Path], Any]] = {
    ".npz": _read_npz,
    ".npy": lambda path: np.load(path, allow_pickle=False),
    ".mat": _read_mat,
    ".pt": lambda path: torch.load(path, map_location="cpu", weights_only=True),
}
_READERS[".pth"] = _READERS[".pt"]


def _numeric(value: Any, name: str) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            if not str(key).startswith("__"):
                yield from _numeric(item, f"{name}.{key}" if name else str(key))
    elif isinstance(value, Tensor):
        yield name or "array", value.detach().to_dense()
    elif hasattr(value, "toarray"):
        yield name, as_tensor(value.toarray(), name)
    elif (
        isinstance(value, np.ndarray | np.number | int | float)
        and np.asarray(value).dtype.kind in "biufc"
    ):
        yield name or "array", as_tensor(value, name)


def read_image(path: str | os.PathLike[str]) -> np.ndarray:
    """The pixels of a PNG, TIFF or .npy file, in their own dtype."""
    import imageio.v3 as iio

    path = Path(path)
    if path.suffix.lower() == ".npy":
        return pick(read_arrays(path), None, str(path)).numpy()
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist; check the path")
    try:
        return iio.imread(path)
    except Exception as error:
        raise ValueError(f"{path} is damaged, or is not a PNG, TIFF or .npy image") from error
