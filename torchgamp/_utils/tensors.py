"""Turning user input into tensors, storing them in modules, and walking nested ones."""

import cmath
import copy
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

T = TypeVar("T")
ModuleT = TypeVar("ModuleT", bound=nn.Module)

_ENTRIES_ON_A_GPU = 2**24  # enough to fill one, with temporaries that any card has room for


def as_tensor(value: Any, name: str) -> Tensor:
    """A tensor from a tensor, array, list or number. `name` is for the error message."""
    if isinstance(value, Tensor):
        return value
    if np.ma.is_masked(value):
        raise ValueError(
            f"{name} is a masked array, whose hidden values would count as data; drop them "
            f"(for y, with their rows of A), or pass {name}.filled(value)"
        )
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


def as_sparse_tensor(matrix: Any, name: str) -> Tensor:
    """From a SciPy sparse matrix."""
    coo = matrix.tocoo()
    indices = torch.stack([as_tensor(coo.row, name), as_tensor(coo.col, name)])
    with torch.sparse.check_sparse_tensor_invariants():
        return torch.sparse_coo_tensor(indices, as_tensor(coo.data, name), coo.shape)


def can_inspect(x: Tensor) -> bool:
    """Whether Python may branch on the values of `x`: not while tracing, on `meta`, nor under a
    `torch.func` transform.
    """
    return not (torch.compiler.is_compiling() or x.is_meta or is_transformed(x))


def is_transformed(x: Tensor) -> bool:
    """Whether a `torch.func` transform is following `x`."""
    return not torch.compiler.is_compiling() and torch.func.debug_unwrap(x, recurse=False) is not x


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


def real_part(x: Tensor) -> Tensor:
    """A real tensor of a module, which a cast of the module to a complex dtype has widened."""
    return x.real.clone() if x.is_complex() else x


def in_double(x: Tensor) -> Tensor:
    """Apple's MPS has no double precision, so its tensors go to the CPU for it."""
    return (x.cpu() if x.is_mps else x).to(working_dtype(x.dtype, torch.float64))


def at_once(entries: int, like: Tensor) -> int:
    """How many entries to work on together: `entries` that fit a CPU's cache, or far more."""
    return entries if like.is_cpu else _ENTRIES_ON_A_GPU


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


@functools.lru_cache(maxsize=64)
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
        self.is_complex = value.is_complex()
        self.paired = self.is_complex and not isinstance(value, nn.Parameter)
        stored = torch.view_as_real(value.resolve_conj()) if self.paired else value
        if learn or isinstance(value, nn.Parameter):
            self.data = nn.Parameter(stored) if learn else stored
        else:
            self.register_buffer("data", stored)

    def forward(self) -> Tensor:
        if self.paired:
            return torch.view_as_complex(real_part(self.data).to(real_dtype(self.data.dtype)))
        return self.data if self.is_complex else real_part(self.data)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Stored":
        """Plain numbers are kept in double precision, which a move to MPS has to give up."""
        if self.data.dtype == torch.float64 and fn(self.data.new_zeros(0).float()).is_mps:
            super()._apply(Tensor.float)
        return super()._apply(fn, recurse)


def shallow_copy(module: ModuleT) -> ModuleT:
    """A copy that shares every tensor and child, but whose children can be replaced."""
    twin = copy.copy(module)
    vars(twin).update({k: v.copy() for k, v in vars(module).items() if isinstance(v, dict)})
    return twin


def map_tensors(function: Callable[..., Any], tree: T, *others: T) -> T:
    """Apply `function` to each tensor and module in nested tuples and dicts, along with what
    stands in its place in `others`.
    """
    node: Any = tree
    rest: tuple[Any, ...] = others
    if isinstance(node, Tensor | nn.Module):
        return function(node, *rest)
    if isinstance(node, dict):
        node = {k: map_tensors(function, v, *[o[k] for o in rest]) for k, v in node.items()}
    elif isinstance(node, tuple):
        items = [map_tensors(function, *values) for values in zip(node, *rest, strict=True)]
        node = type(node)(*items) if hasattr(node, "_fields") else tuple(items)
    return node


def leaves(tree: Any) -> list[Any]:
    """The tensors and modules in `tree`, in the order that `map_tensors` visits them."""
    found: list[Any] = []
    map_tensors(found.append, tree)
    return found


def on_host(x: Tensor) -> np.ndarray:
    """One real value for each signal, (batch, 1) or (batch,), as a float64 vector."""
    return x.numpy(force=True).astype(np.float64).ravel()


def indices(positions: np.ndarray, like: Tensor) -> Tensor:
    return torch.from_numpy(positions).to(like.device)


def select_signals(tree: T, rows: Tensor) -> T:
    """Keep `rows` of each per-signal tensor and operator; those with one row are shared."""

    def select(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return leaf if len(leaf) == 1 else leaf.index_select(0, rows)
        return leaf.select(rows)

    return map_tensors(select, tree)
