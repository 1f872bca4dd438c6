"""Turning user input into tensors, storing them in modules, and walking nested ones."""

import cmath
import functools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

T = TypeVar("T")


def as_tensor(value: Any, name: str) -> Tensor:
    """A tensor from a tensor, array, list or number. `name` is for the error message."""
    if isinstance(value, Tensor):
        return value
    array = np.asarray(value)
    if array.dtype.kind not in "biufc":
        raise TypeError(
            f"{name} must hold numbers, but is a {type(value).__name__} of {array.dtype}; "
            "pass a tensor or a NumPy array"
        )
    # torch cannot share read-only, reversed or byte-swapped memory.
    if not (array.flags.writeable and array.dtype.isnative) or min(array.strides, default=0) < 0:
        array = array.astype(array.dtype.newbyteorder("="))
    return torch.from_numpy(array)


def can_inspect(x: Tensor) -> bool:
    """Whether Python may branch on the values of `x`: not while tracing, nor on `meta`."""
    return not (torch.compiler.is_compiling() or x.is_meta)


def require_finite(x: Tensor, name: str) -> None:
    """Raise if `x` holds NaN or infinity."""
    # A finite sum settles it in one pass, without a mask as large as x.
    if can_inspect(x) and not cmath.isfinite(x.detach().sum().item()) and not x.isfinite().all():
        bad = (~x.isfinite()).nonzero()
        raise ValueError(
            f"{name} has {len(bad)} NaN or infinite value(s), the first at index "
            f"{tuple(bad[0].tolist())}; remove or replace them"
        )


def working_dtype(*dtypes: torch.dtype | None) -> torch.dtype:
    """Single or double precision, complex if any input is. Integers and None have no say."""
    double = any(dtype in (torch.float64, torch.complex128) for dtype in dtypes)
    if any(dtype is not None and dtype.is_complex for dtype in dtypes):
        return torch.complex128 if double else torch.complex64
    return torch.float64 if double else torch.float32


def real_dtype(dtype: torch.dtype) -> torch.dtype:
    """float64 for double precision, real or complex, and float32 otherwise."""
    return torch.float64 if dtype in (torch.float64, torch.complex128) else torch.float32


def match_precision(x: Tensor, like: Tensor) -> Tensor:
    """`x` on the device and in the precision of `like`, staying real or complex."""
    if x.dtype == like.dtype and x.device == like.device:
        return x
    real = real_dtype(like.dtype)
    return x.to(like.device, working_dtype(real, torch.complex64) if x.is_complex() else real)


def on_each_part(real_map: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply a real linear map, which takes any leading dimensions, to a complex x in one call."""
    return torch.complex(*real_map(torch.stack([x.real, x.imag])))


def constant(make: Callable[..., Tensor], like: Tensor, *arguments: Any) -> Tensor:
    """`make(*arguments, real dtype, device)`, kept so that a layer need not rebuild or copy it."""
    arguments = (*arguments, real_dtype(like.dtype), like.device)
    return _cached(make, *arguments) if can_inspect(like) else make(*arguments)


@functools.lru_cache(maxsize=32)
def _cached(make: Callable[..., Tensor], *arguments: Any) -> Tensor:
    with torch.inference_mode(False):  # or it could not be used in training later
        return make(*arguments)


class Stored(nn.Module):
    """A tensor kept by a module and read by calling it.

    Complex values are kept as real pairs, since `.double()` skips complex tensors and
    `.to(float64)` drops their imaginary parts. An `nn.Parameter` stays the same object.
    """

    data: Tensor

    def __init__(self, value: Tensor, learn: bool = False) -> None:
        super().__init__()
        self.paired = value.is_complex() and not isinstance(value, nn.Parameter)
        stored = torch.view_as_real(value.resolve_conj()) if self.paired else value
        if learn or isinstance(value, nn.Parameter):
            self.data = nn.Parameter(stored) if learn else stored
        else:
            self.register_buffer("data", stored)

    def forward(self) -> Tensor:
        if self.paired:
            return torch.view_as_complex(self.data.to(real_dtype(self.data.dtype)))
        return self.data


def map_tensors(function: Callable[[Any], Any], tree: T) -> T:
    """Apply `function` to each tensor and module in nested named tuples and dicts."""
    node: Any = tree
    if isinstance(node, Tensor | nn.Module):
        return function(node)
    if isinstance(node, dict):
        node = {key: map_tensors(function, value) for key, value in node.items()}
    elif hasattr(node, "_fields"):
        node = type(node)(*[map_tensors(function, value) for value in node])
    return node


def select_signals(tree: T, rows: Tensor) -> T:
    """Keep `rows` of each per-signal tensor and operator; those with one row are shared."""

    def select(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return leaf if len(leaf) == 1 else leaf.index_select(0, rows)
        return leaf.select(rows)

    return map_tensors(select, tree)


def without_autocast(like: Tensor) -> AbstractContextManager[Any]:
    """Turn autocast off on the device of `like`: one bfloat16 product limits NMSE to −51 dB."""
    kind = like.device.type
    if kind != "meta" and torch.is_autocast_enabled(kind):
        return torch.autocast(kind, enabled=False)
    return nullcontext()
