"""Setting up one call: the problem, its frame and the parameters' start values."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchgamp.framing.frame import Frame, power_of_two
from torchgamp.framing.inputs import measurements
from torchgamp.layers import Layer, Problem
from torchgamp.numerics import floored
from torchgamp.operators import Operator
from torchgamp.operators.derived import stack_parts
from torchgamp.parameters import Estimated, Estimator, Learned, Params
from torchgamp.tensors import can_inspect, require_finite, working_dtype

_SAFE_GAIN = 2.0**10  # an A that scales signals by less than this is used as it is


class Posed(NamedTuple):
    problem: Problem
    frame: Frame
    params: Params  # those that do not come from the data
    schedule: dict[str, list[Tensor]]  # the values of per-layer parameters


def pose(
    layer: Layer,
    y: Any,
    operator: Operator,
    real: bool = False,
    fixed: Mapping[str, Any] | None = None,
    starts: Params | None = None,
) -> Posed:
    """Check the input, and put it in the form that `layer.prepare` and `layer.start` take.

    `fixed` overrides parameters for this call; `starts` gives EM its start values.
    """
    y, batch = measurements(y, operator)
    in_shape, out_shape = operator.in_shape, operator.out_shape
    if operator.batch_shape and operator.batch_shape != batch:
        maps = torch.arange(math.prod(operator.batch_shape), device=y.device)
        operator = operator.select(maps.reshape(operator.batch_shape).expand(batch).flatten())
    elif len(batch) > 1 and operator.batch_shape:
        operator = operator.select(torch.arange(len(y), device=y.device))

    is_complex = y.is_complex() or operator.is_complex
    _check_complex(layer, is_complex, real)
    if is_complex and not (y.is_complex() or layer.channel.scalable):
        raise ValueError("A is complex but y is real; give y a real and an imaginary part")
    y = layer.channel.encode(y.to(working_dtype(y.dtype, torch.complex64)) if is_complex else y)
    stacked = is_complex and real
    if stacked:
        y, operator = stack_parts(y), operator.stacked()

    like = y.real.new_ones(1, 1)
    squared_norm = _squared_norm(operator, like)
    slots = {slot.role.name: slot for slot in layer.slots()}
    pools = {
        name: slot.pool
        for name, slot in slots.items()
        if isinstance(slot, Estimated) and name not in (fixed or {})
    }
    shapes = {}
    for name, pool in pools.items():
        if pool is not None:
            of_y = out_shape if not stacked else (2, *out_shape)
            shapes[name] = of_y if slots[name].role.of_measurements else in_shape
            pool.check(shapes[name])
    em = Estimator(pools, shapes)

    x_unit = y_unit = like
    if layer.scalable:
        peak = y.detach().abs().amax(-1, keepdim=True).clamp_min(torch.finfo(like.dtype).tiny)
        y_unit = power_of_two(peak * layer.channel.energy(y.detach() / peak).sqrt())
        gain = power_of_two((squared_norm.detach() / operator.m).sqrt())
        if em.couples_signals and len(y):
            y_unit, gain = y_unit.max().expand_as(y_unit), gain.max().expand_as(gain)
        # Whichever of x and y is the smaller is brought near 1, and kept clear of the floors.
        if can_inspect(gain) and bool((gain.log2().abs() < math.log2(_SAFE_GAIN)).all()):
            x_unit = y_unit = y_unit / gain.clamp_min(1)
        else:
            x_unit, operator = y_unit / gain, operator.scaled(1 / gain)
            squared_norm = squared_norm / gain / gain
        y = y / y_unit

    roles = {name: slot.role for name, slot in slots.items()}
    frame = Frame(batch, in_shape, out_shape, x_unit, y_unit, y.is_complex(), stacked, roles)
    energy = floored(layer.channel.energy(y))
    problem = Problem(
        y, operator, squared_norm, energy, energy * operator.m / squared_norm, in_shape, em
    )
    return Posed(problem, frame, *_given(layer, frame, fixed or {}, starts or {}))


def _check_complex(layer: Layer, is_complex: bool, real: bool) -> None:
    if is_complex and not layer.channel.supports_complex:
        raise ValueError(
            f"{type(layer.channel).__name__} models real measurements, but y or A is complex; "
            "stack their real and imaginary parts, or use AWGN, Outliers or Quantized"
        )
    if is_complex and not real and not layer.prior.supports_complex:
        raise ValueError("this prior models a real x, but y or A is complex; pass real=True")


def _squared_norm(operator: Operator, like: Tensor) -> Tensor:
    squared_norm = operator.squared_norm(like)
    if can_inspect(like) and not bool(((squared_norm > 0) & (squared_norm < math.inf)).all()):
        for tensor in (*operator.parameters(), *operator.buffers()):
            require_finite(tensor, "A")
        raise ValueError(
            f"A has a squared norm of {squared_norm.min().item():g} in {like.dtype}; it must not "
            "be all zeros, and entries beyond 1e±17 need float64"
        )
    return squared_norm


def _given(
    layer: Layer, frame: Frame, fixed: Mapping[str, Any], starts: Params
) -> tuple[Params, dict[str, list[Tensor]]]:
    """The values that do not come from the data, and the schedule of per-layer ones."""
    unknown = [name for name in fixed if name not in frame.roles]
    if unknown:
        raise ValueError(f"params has the key {unknown[0]!r}; use one of {sorted(frame.roles)}")
    params, schedule = {}, {}
    for slot in layer.slots():
        role = slot.role
        if role.name in fixed:
            value = role.domain.checked(fixed[role.name], role.name)
        elif isinstance(slot, Estimated) and role.name in starts:
            value = starts[role.name]
        elif isinstance(slot, Learned) and slot.layers is not None:
            values = slot()
            schedule[role.name] = [frame.inward(role, value) for value in values]
            value = values[-1]
        else:
            value = slot()
        if value is not None:
            params[role.name] = frame.inward(role, value)
    return params, schedule
