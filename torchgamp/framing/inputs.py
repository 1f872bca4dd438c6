"""Checking that y, A and the parts fit each other."""

import math
from typing import Any

import torch
from torch import Tensor

from torchgamp._utils.tensors import as_tensor, require_finite, working_dtype
from torchgamp.layers import Layer
from torchgamp.operators import Operator


def measurements(y: Any, operator: Operator) -> tuple[Tensor, tuple[int, ...]]:
    """y as (batch, m) in the working precision, and the shape that the batch had."""
    anchor = operator.anchor()
    tensor = as_tensor(y, "y")
    if anchor is not None and anchor.device != tensor.device:
        raise ValueError(
            f"y is on {tensor.device} but A is on {anchor.device}; "
            "make both tensors on one device, with .to(device)"
        )
    require_finite(tensor, "y")
    if (
        tensor.shape[-1:] == (operator.m,)
        and tensor.shape[-len(operator.out_shape) :] != operator.out_shape
    ):
        tensor = tensor.unflatten(-1, operator.out_shape)
    batch = _batch_shape(tuple(tensor.shape), operator)
    tensor = tensor.to(working_dtype(tensor.dtype, None if anchor is None else anchor.dtype))
    tensor = tensor.expand(*batch, *operator.out_shape)
    return tensor.reshape(math.prod(batch), operator.m), batch


def check_fit(
    layer: Layer, operator: Operator, y: Tensor, real: bool, batch: tuple[int, ...]
) -> None:
    """Raise unless what each part declares suits the others and the data."""
    layer.check(operator)
    if layer.prior.joint and not (batch and batch[-1]):
        raise ValueError(
            f"y has the batch shape {batch}, but Joint needs (..., vectors, m) with at least one "
            "vector; stack the vectors that share a support"
        )
    if layer.prior.joint and layer.channel.phaseless and real and operator.is_complex:
        raise ValueError("real=True does not work with both Joint and Magnitude; leave it out")
    if layer.prior.is_complex and real:
        raise ValueError("real=True, but the prior's points are complex; leave it out")
    if layer.channel.phaseless and y.is_complex():
        raise ValueError("y is complex, but magnitudes are real; pass y.abs()")
    if not (y.is_complex() or operator.is_complex or layer.prior.is_complex):
        return
    if not layer.channel.supports_complex:
        raise ValueError(
            f"{type(layer.channel).__name__} models real measurements, but y or A is complex; "
            "stack their real and imaginary parts, or use AWGN, Outliers or Quantized"
        )
    if not (y.is_complex() or layer.channel.additive or layer.channel.phaseless):
        raise ValueError("A is complex but y is real; give y a real and an imaginary part")
    if not real and not layer.prior.supports_complex:
        raise ValueError("this prior models a real x, but y or A is complex; pass real=True")


def _batch_shape(shape: tuple[int, ...], operator: Operator) -> tuple[int, ...]:
    out = operator.out_shape
    if shape[-len(out) :] != out:
        wanted = ", ".join(map(str, out))
        raise ValueError(
            f"y has shape {shape}, but A maps {operator.in_shape} to {out}, "
            f"so y must be (..., {wanted}); {_hint(shape, operator)}"
        )
    batch = shape[: -len(out)]
    if not operator.batch_shape:
        return batch
    try:
        return tuple(torch.broadcast_shapes(batch, operator.batch_shape))
    except RuntimeError:
        raise ValueError(
            f"y is a batch of shape {batch}, but A is a batch of shape {operator.batch_shape}; "
            "give one A for each signal, or one for all"
        ) from None


def _hint(shape: tuple[int, ...], operator: Operator) -> str:
    if shape == (operator.m, 1):
        return "it looks like a column vector, so pass y[:, 0]"
    if len(shape) == 2 and shape[0] == operator.m:
        return "signals go in rows, so transpose it: y.T"
    if shape[-1:] == (operator.n,):
        return "if A is stored as (n, m), transpose it: A.T"
    return "check that y was measured with this A and that the order is y, A"
