"""Setting up one call: the problem, its frame and the parameters' start values."""

import copy
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchgamp.framing.frame import Frame, Reading
from torchgamp.framing.inputs import measurements
from torchgamp.framing.units import choose_units, divided
from torchgamp.layers import Layer, Problem
from torchgamp.numerics import floored
from torchgamp.operators import Dense, Functions, Operator
from torchgamp.operators.derived import stack_parts
from torchgamp.parameters import Estimated, Estimator, Learned, Params, Slot
from torchgamp.tensors import can_inspect, require_finite, working_dtype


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
) -> Posed:
    """Check the input, and put it in the form that `layer.prepare` and `layer.start` take.

    `fixed` overrides parameters for this call.
    """
    y, batch = measurements(y, operator)
    in_shape, out_shape = operator.in_shape, operator.out_shape
    like, is_complex = y.real.new_ones(1, 1), y.is_complex() or operator.is_complex
    _check_complex(layer, y, is_complex, real)
    if isinstance(operator, Dense):
        operator = operator.in_precision(like)
    elif can_inspect(like):
        for part in operator.modules():
            if isinstance(part, Functions):
                part.check_adjoint(like)
    if operator.batch_shape and (operator.batch_shape != batch or len(batch) > 1):
        maps = torch.arange(math.prod(operator.batch_shape), device=y.device)
        operator = operator.select(maps.reshape(operator.batch_shape).expand(batch).flatten())
    if (
        layer.channel.additive
        and not operator.orthonormal_rows
        and (gains := operator.row_gains(like)) is not None
    ):
        y = y * (gains > 0)
    y = layer.channel.encode(y.to(working_dtype(y.dtype, torch.complex64)) if is_complex else y)
    stacked = is_complex and real
    if stacked:
        y, operator = stack_parts(y), operator.stacked()

    slots = {slot.role.name: slot for slot in layer.slots()}
    em = _estimator(slots, fixed or {}, in_shape, (2, *out_shape) if stacked else out_shape, like)
    squared_norm = _squared_norm(operator, like)
    units = choose_units(layer, y, squared_norm / operator.m, em.couples_signals)
    if units.A is not None:
        operator, squared_norm = operator.scaled(1 / units.A), squared_norm / units.A / units.A
    y = divided(y, units.y)

    roles = {name: slot.role for name, slot in slots.items()}
    frame = Frame(batch, in_shape, out_shape, units.x, units.y, y.is_complex(), stacked, roles)
    energy = floored(layer.channel.energy(y))
    signal_energy = energy * operator.m / squared_norm
    problem = Problem(y, operator, squared_norm, energy, signal_energy, in_shape, em)
    return Posed(problem, frame, *_given(slots, frame, fixed or {}))


def _estimator(
    slots: dict[str, Slot],
    fixed: Mapping[str, Any],
    of_x: tuple[int, ...],
    of_y: tuple[int, ...],
    like: Tensor,
) -> Estimator:
    pools, shapes = {}, {}
    for name, slot in slots.items():
        if isinstance(slot, Estimated) and name not in fixed:
            pools[name] = slot.pool
            if slot.pool is not None:
                shapes[name] = of_y if slot.role.of_measurements else of_x
                slot.pool.check(shapes[name])
                if any(buffer.device != like.device for buffer in slot.pool.buffers()):
                    pools[name] = copy.deepcopy(slot.pool).to(like.device)
    return Estimator(pools, shapes)


def _check_complex(layer: Layer, y: Tensor, is_complex: bool, real: bool) -> None:
    if is_complex and not layer.channel.supports_complex:
        raise ValueError(
            f"{type(layer.channel).__name__} models real measurements, but y or A is complex; "
            "stack their real and imaginary parts, or use AWGN, Outliers or Quantized"
        )
    if is_complex and not (y.is_complex() or layer.channel.additive):
        raise ValueError("A is complex but y is real; give y a real and an imaginary part")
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
    slots: dict[str, Slot], frame: Frame, fixed: Mapping[str, Any]
) -> tuple[Params, dict[str, list[Tensor]]]:
    """The values that do not come from the data, and the schedule of per-layer ones."""
    unknown = [name for name in fixed if name not in frame.roles]
    if unknown:
        raise ValueError(f"params has the key {unknown[0]!r}; use one of {sorted(frame.roles)}")
    params, schedule = {}, {}
    for name, slot in slots.items():
        # A vector as long as both the batch and the entries could be meant either way.
        reading: Reading = "signal" if name in ("tau", "noise_var") else "entry"
        if name in fixed:
            value = slot.role.domain.checked(fixed[name], name)
            reading = "refuse" if reading == "entry" and name != "weights" else reading
        else:
            value, reading = slot(), "entry" if isinstance(slot, Learned) else reading
            if isinstance(slot, Learned) and slot.layers is not None:
                schedule[name] = [frame.inward(slot.role, each, reading) for each in value]
                value = value[-1]
        if value is not None:
            params[name] = frame.inward(slot.role, value, reading)
    return params, schedule
