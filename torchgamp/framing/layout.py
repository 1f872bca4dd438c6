"""Arranging y and A as a flat batch of flat signals."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchgamp._utils.tensors import working_dtype
from torchgamp.framing.inputs import check_fit, measurements
from torchgamp.layers import Layer
from torchgamp.operators import Operator
from torchgamp.operators.base import stack_parts
from torchgamp.operators.repeated import Repeated


class Layout(NamedTuple):
    """The user's shapes. Those of a signal with several `vectors` lead with them."""

    batch: tuple[int, ...]
    in_shape: tuple[int, ...]
    out_shape: tuple[int, ...]
    stacked: bool  # whether each vector's complex measurements became two real ones each
    vectors: int

    @property
    def measured_shape(self) -> tuple[int, ...]:
        """Of one signal's measurements, as a layer sees them."""
        at = int(self.vectors > 1)
        return (*self.out_shape[:at], *[2] * self.stacked, *self.out_shape[at:])


def laid_out(
    layer: Layer, y: Any, operator: Operator, real: bool
) -> tuple[Tensor, Operator, Layout]:
    """y as the channel encodes it, (batch, ..., m), and the map that goes with it."""
    prior, channel = layer.prior, layer.channel
    y, batch = measurements(y, operator)
    like, real = y.real.new_ones(1, 1), real or prior.is_real
    is_complex = y.is_complex() or operator.is_complex or prior.is_complex
    check_fit(layer, operator, y, real, batch)
    layout = Layout(batch, operator.in_shape, operator.out_shape, is_complex and real, 1)

    maps = batch
    if prior.joint and operator.batch_shape[-1:] == (1,):  # the vectors share their map
        maps = (*batch[:-1], 1)
    operator = _with_flat_batch(operator.ready_for(like), maps, y.device)
    if channel.additive and (measured := operator.measured(like)) is not None and len(y):
        y = (y.unflatten(0, (len(measured), -1)) * measured[:, None]).flatten(0, 1)
    if layer.descent:
        operator, y = operator.balanced(y)
    y = channel.encode(y.to(working_dtype(y.dtype, torch.complex64)) if is_complex else y)
    if layout.stacked:
        y, operator = y.real if channel.phaseless else stack_parts(y), operator.stacked()
    if not prior.joint:
        return y, operator, layout

    vectors = batch[-1]
    shapes = batch[:-1], (vectors, *layout.in_shape), (vectors, *layout.out_shape)
    y = y.unflatten(0, (-1, vectors)).movedim(1, -2).flatten(-2)
    operator = Repeated(operator, vectors, maps[-1] if operator.batch_shape else 1)
    return y, operator, Layout(*shapes, layout.stacked, vectors)


def _with_flat_batch(operator: Operator, batch: tuple[int, ...], device: torch.device) -> Operator:
    if not operator.batch_shape or (operator.batch_shape == batch and len(batch) == 1):
        return operator
    maps = torch.arange(math.prod(operator.batch_shape), device=device)
    return operator.select(maps.reshape(operator.batch_shape).expand(batch).flatten())
