"""Keeping products in full precision: bfloat16 limits the NMSE to −51 dB, and TF32 to −70."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor

F = TypeVar("F", bound=Callable[..., Any])


def without_autocast(like: Tensor) -> AbstractContextManager[Any]:
    """Turn autocast off on the device of `like`."""
    kind = "cpu" if like.is_cpu else like.device.type
    if kind != "meta" and torch.is_autocast_enabled(kind):
        return torch.autocast(kind, enabled=False)
    return nullcontext()


def without_tf32(like: Tensor) -> AbstractContextManager[Any]:
    """Suspend the setting that lets float32 products drop to TF32, or on a CPU to bfloat16.

    The setting is global, so this must enclose no code of the user's, who may want it.
    """
    return _suspended(_backend(like.is_cuda)) if is_lowered(like.is_cuda) else nullcontext()


def constant_when_compiled(function: F) -> F:
    """What `torch.compiler.assume_constant_result` does, without its second of imports.

    Were torch to ignore the mark, compiled code would only be split there.
    """
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@constant_when_compiled
def is_lowered(on_cuda: bool) -> bool:
    """Whether `without_tf32` has anything to do."""
    return _backend(on_cuda).fp32_precision in ("tf32", "bf16")


def _backend(on_cuda: bool) -> Any:
    return (torch.backends.cuda if on_cuda else torch.backends.mkldnn).matmul


@contextmanager
def _suspended(backend: Any) -> Iterator[None]:
    wanted, backend.fp32_precision = backend.fp32_precision, "ieee"
    try:
        yield
    finally:
        backend.fp32_precision = wanted
